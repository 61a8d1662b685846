// Runs jobs over links. It has no thread and never blocks; the engine calls it under a lock.
//
// The receiver grants credit message by message, and always takes what arrives. So no message can hold up
// another, and a schedule without a cycle cannot deadlock. Small messages skip the wait for a grant, and are
// paid from an allowance that each peer has.
//
// executor.cpp runs the tasks, matching.cpp finds the task for a frame, and watchdog.cpp names the ranks
// that a job waits for.
#pragma once

#include <compare>

#include "transport/job.hpp"
#include "transport/link.hpp"
#include "transport/record.hpp"

namespace railwright::transport {

enum class Reach : uint8_t { kSharedMemory, kOnePath, kSeveralPaths };

struct Settings {
  int32_t rank = 0;
  std::vector<Reach> reach;  // of each rank
  // A job that does not move for this long fails.
  Seconds timeout{300};
  LinkSettings links = {};
  // There are more ranks than cores, so a rank that waits must not spin.
  bool is_crowded = false;
};

struct Break {
  int32_t peer;
  int lane;
};

class Executor final : private Link::Owner {
 public:
  Executor(Settings settings, Pins* pins)
      : settings_(std::move(settings)), pins_(pins), peers_(settings_.reach.size()) {}

  // Collectives, on channel 0, run one at a time and in order. Sends and receives run beside them.
  std::shared_ptr<Job> submit(std::shared_ptr<const Plan> plan, Buffer input, Buffer output,
                              uint32_t channel);
  // Does a bounded amount of work, and returns whether there was any.
  bool pump(Time now);
  // Only writes out what the links hold.
  void flush(Time now);
  // Ends every job, now and for good, and tells the peers why.
  void fail(const Failure& failure);
  void abort();

  Link& link(int32_t rank) { return peer(rank).link; }
  void each_link(auto&& visit) {
    for (Peer* known : known_) visit(known->link);
  }
  bool has_jobs() const { return !active_.empty(); }
  const Settings& settings() const { return settings_; }
  const std::optional<Failure>& failure() const { return failure_; }
  std::vector<Entry> record() const;

  // For the engine to take.
  std::vector<Break> breaks;
  bool has_ended_job = false, has_news = false;

 private:
  static constexpr size_t kEagerBytes = 256 * kKiB, kAllowanceBytes = 4 * kMiB;
  // So that empty messages cannot pile up without end.
  static size_t cost_of(const Header& header) { return header.length + 256; }

  struct Peer {
    Peer(int32_t rank, LinkSettings settings, Link::Owner& owner) : link(rank, settings, owner) {}
    Link link;
    std::deque<Ticket> sendable;
    size_t allowance_bytes = kAllowanceBytes;  // what this rank may still send unasked
    size_t owed_bytes = 0, freed_bytes = 0;    // of what the peer has sent so: not refunded; of that, used
    std::map<std::pair<uint32_t, bool>, uint64_t> sequences;  // by channel, and whether this rank sends
    std::optional<Time> probed_at;                            // if it has not answered yet
    Time answered_at = {};
    uint64_t begun = 0;  // its collectives, when it last answered
    Failure suspicion;
  };

  struct Key {
    uint32_t channel;
    int32_t peer;  // this and `sends` are for sends and receives alone
    bool sends;
    uint64_t sequence;
    auto operator<=>(const Key&) const = default;
  };

  Peer& peer(int32_t rank);
  static Key key_of(const Job& job);
  static Key key_of(int32_t peer, const Header& header);
  static Header header_for(Kind kind, const Job& job, uint32_t index);

  // executor.cpp
  void start(std::shared_ptr<Job> job);
  void end(Job& job, Outcome outcome);
  void guarded(Peer& peer, const auto& work);
  void settle();
  bool reap();
  void advance(Ticket ticket, bool is_hot);
  void grant(Ticket ticket);
  void apply(Ticket ticket, const Header& header, const std::byte* payload);
  void complete(Ticket ticket, uint64_t offset, uint64_t bytes);
  static uint64_t waiting_bytes(const Peer& peer);
  bool feed(Peer& peer);
  bool send_segment(Peer& peer, Ticket ticket, size_t most_bytes);
  void ask(Ticket ticket);
  bool compute();
  void release(Ticket ticket, const Header& header) override;
  void report_break(Link& link, int lane) override;

  // matching.cpp
  std::byte* landing(Link& link, const Header& header) override;
  void deliver(Link& link, const Header& header, const std::byte* payload) override;
  void match(int32_t rank, const Header& header, const std::byte* payload);
  void take(Job& job, int32_t rank, const Header& header, const std::byte* payload);
  void take_data(Ticket ticket, int32_t rank, const Header& header, const std::byte* payload);
  void take_early_frames(Job& job);
  void require_same_call(int32_t rank, const Header& header, const Signature& ours) const;
  bool has_begun(const Key& key);
  Failure blaming(Cause cause, int32_t rank, uint32_t channel = 0, uint64_t sequence = 0) const;

  // watchdog.cpp
  void watch();
  void probe(Job& job);
  void answer(Peer& peer, const Header& probe);
  Failure suspect(const Job& job) const;
  Seconds probe_interval() const;

  Settings settings_;
  Pins* pins_;
  std::vector<std::unique_ptr<Peer>> peers_;  // by rank, made on first use
  std::vector<Peer*> known_;
  std::map<Key, std::shared_ptr<Job>> active_;
  std::deque<std::shared_ptr<Job>> queued_;  // collectives behind the one that runs
  bool runs_collective_ = false;
  std::multimap<Key, Held> early_;
  std::vector<Ticket> stirred_;  // tasks that may be able to go further
  std::deque<Ticket> local_;
  std::vector<Job*> finished_;
  std::shared_ptr<Mapping> scratch_;
  Record collectives_, messages_;
  std::optional<Failure> failure_;
  Time now_ = Clock::now(), next_watch_ = {}, last_watch_ = now_;
};

}  // namespace railwright::transport
