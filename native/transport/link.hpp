// All paths between this rank and one peer. Frames are numbered and spread over the paths, each of which may
// have only so much in flight, so a slow one carries less. This is the scheme of Meta's DQPLB.
// When a path breaks, what it had in flight goes by the others, and the receiver drops what comes twice.
#pragma once

#include <deque>
#include <map>
#include <set>
#include <vector>

#include "transport/path.hpp"

namespace railwright::transport {

struct Job;

// Names the task whose buffer a segment lies in.
struct Ticket {
  Job* job = nullptr;
  uint32_t task = 0;
};

// A lane is a place for a path each way. It outlives the connections that fill it.
struct LaneCounters {
  uint64_t sent_bytes = 0, received_bytes = 0, segments = 0, resent_segments = 0, breaks = 0;
  // The time for which it has had data in flight.
  double busy_s = 0;
  bool is_up = false;
};

struct LinkSettings {
  // Links of several paths learn what has arrived. One path alone is left to the kernel.
  bool has_several_paths = false;
  size_t most_in_flight_bytes = 64 * kMiB;
  // A path that delivers nothing for this long is given up, if there is another.
  Seconds patience{1.0};
};

class Link final : private Sink {
 public:
  class Owner {
   public:
    virtual std::byte* landing(Link& link, const Header& header) = 0;
    virtual void deliver(Link& link, const Header& header, const std::byte* payload) = 0;
    // The segment's bytes will not be read again.
    virtual void release(Ticket ticket, const Header& header) = 0;
    virtual void report_break(Link& link, int lane) = 0;

   protected:
    ~Owner() = default;
  };

  Link(int32_t peer_rank, LinkSettings settings, Owner& owner)
      : peer(peer_rank), settings_(settings), owner_(owner) {}

  // A standby path is used only while no other is up.
  void attach(int lane, std::unique_ptr<Outlet> outlet, bool is_standby);
  void attach(int lane, std::unique_ptr<Inlet> inlet);

  // The longest segment that `send` takes now, if it takes one, when this much is waiting to be sent.
  std::optional<size_t> room(uint64_t waiting_bytes);
  void send(Header header, const std::byte* payload, Ticket ticket, const Window* window);
  // Any other frame. It is copied, and waits here if it must.
  void tell(Header header, Bytes payload = {});

  // Each returns whether anything happened, and throws Malformed.
  bool receive(Time now);
  bool flush(Time now);

  void give_up_stalled_paths(Time now);
  // Nothing more will be read from the buffers of any job.
  void let_go();
  void say_goodbye();
  void hang_up();
  void arm();
  void disarm();

  // No connection to the peer can be made any more.
  void lose(Time now) { lost_at_ = lost_at_.value_or(now); }
  // Lost, and what it had sent before has had time to arrive.
  bool is_gone(Time now) const;
  // On a lone path a sender leaves as soon as its kernel has the data, which may then take any time.
  bool may_still_deliver() const { return !settings_.has_several_paths && !doors_.empty(); }
  bool has_backlog() const { return !lost_at_ && !backlog_.empty(); }
  bool is_drained() const;
  Time last_heard() const { return last_heard_; }
  const std::map<int, LaneCounters>& counters() const { return counters_; }

  const int32_t peer;

 private:
  struct Frame {
    Header header;
    const std::byte* payload;
    Ticket ticket;                // without a job if nobody waits for it
    std::vector<std::byte> copy;  // holds the payload, if that is not a job's
    Time sent_at = {};
    size_t bytes_ahead = 0;  // in flight on its path when it left, itself included
    bool has_window = false;
  };

  struct Way {
    int lane;
    std::unique_ptr<Outlet> outlet;
    bool is_standby;
    LaneCounters* counters;
    std::deque<Frame> flying = {};
    uint64_t retired = 0;
    size_t flying_bytes = 0;
    double bytes_per_s = 0;
    Seconds least_delay = Seconds::max();
    Time last_moved = {};

    // When it would be done if it took one more segment; or at once, if its rate is not known.
    double end_s(size_t more_bytes) const {
      return bytes_per_s > 0 ? double(flying_bytes + more_bytes) / bytes_per_s : 0;
    }
  };

  struct Door {
    int lane;
    std::unique_ptr<Inlet> inlet;
    LaneCounters* counters;
    bool is_replaced = false;
  };

  std::byte* landing(const Header& header) override;
  void deliver(const Header& header, const std::byte* payload) override;
  bool has_seen(uint64_t number) const { return number < next_expected_ || seen_ahead_.contains(number); }

  size_t cap_bytes(const Way& way) const;
  size_t segment_bytes(const Way& way) const;
  bool may_use(const Way& way) const;
  double latest_end_s(uint64_t waiting_bytes) const;
  Way* least_loaded(size_t length, const auto& is_fit);
  void put(Way& way, Frame frame, const Window* window);
  bool send_backlog();
  void retire(Way& way);
  void give_up(size_t index, bool is_sure);

  LinkSettings settings_;
  Owner& owner_;
  std::vector<std::unique_ptr<Way>> ways_;
  std::vector<Door> doors_;
  std::map<int, LaneCounters> counters_;
  std::deque<Frame> backlog_;
  std::vector<std::pair<LaneCounters*, Time>> doubts_;  // paths that stalled, and may have broken
  Way* chosen_ = nullptr;                               // by `room`, for `send`
  const Door* reading_ = nullptr;                       // whose inlet is being polled
  uint64_t next_number_ = 0, next_expected_ = 0;
  std::set<uint64_t> seen_ahead_;
  Time now_ = Clock::now(), last_heard_ = {}, last_alone_ = {};
  std::optional<Time> lost_at_;
  bool has_had_inlet_ = false, has_left_ = false;
};

}  // namespace railwright::transport
