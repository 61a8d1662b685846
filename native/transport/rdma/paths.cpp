#if __has_include(<infiniband/verbs.h>)
#include "transport/rdma/paths.hpp"

#include <arpa/inet.h>

#include <cstdio>
#include <cstring>
#include <deque>

namespace railwright::transport::rdma {
namespace {

// With less room than this the outlet waits, rather than cut its segments small.
constexpr size_t kLeastRoomBytes = 64 * kKiB;
// Smaller payloads are copied even from a pinned buffer, which spares the device a second read.
constexpr size_t kLeastBorrowedBytes = 8 * kKiB;
// Space is returned a quarter at a time, so an idle ring still has room for the longest frame.
static_assert(kRingBytes - kRingBytes / 4 >= kMostFrameBytes);

ibv_sge part(const std::byte* data, size_t bytes, const Owned<ibv_mr>& region) {
  return {reinterpret_cast<uint64_t>(data), uint32_t(bytes), region->lkey};
}

// What both ends do. The queue pair is absent once the path has failed.
template <typename Base>
class Path : public Base {
 public:
  Path(Poller& poller, Descriptor socket, Host& host, size_t rail) : host_(host), rail_(rail) {
    const Port& port = host.ports.at(rail);
    attempt([&] { pair_.emplace(poller, std::move(socket), port); });
    if (!pair_) host.registry.shed();  // the next try may then fit under the limit on locked memory
  }

  void arm() override {
    if (pair_) pair_->arm();
  }
  void disarm() override {
    if (pair_) pair_->disarm();
  }

 protected:
  void attempt(const auto& work) {
    try {
      work();
    } catch (const Malformed&) {
      throw;
    } catch (const Broken&) {
      pair_.reset();
    } catch (const std::runtime_error& error) {
      pair_.reset();
      // The job goes on by other paths, so nothing else would tell the user why it is slow.
      if (!has_worked_ && !std::exchange(host_.has_warned[rail_], true)) {
        std::fprintf(stderr, "railwright cannot make an RDMA path on %s, and uses its other paths: %s.\n",
                     host_.ports[rail_].name().c_str(), error.what());
      }
    }
  }

  Host& host_;
  size_t rail_;
  std::optional<QueuePair> pair_;
  bool has_worked_ = false;
};

class RdmaOutlet final : public Path<Outlet> {
 public:
  RdmaOutlet(Poller& poller, Descriptor socket, Host& host, size_t rail)
      : Path(poller, std::move(socket), host, rail) {
    if (pair_) attempt([&] { pair_->introduce(); });
  }

  bool is_open() const override { return pair_ && has_worked_; }

  std::optional<size_t> room() override {
    const size_t free = kRingBytes - (written_ - (starts_.empty() ? written_ : starts_.front()));
    if (!is_open() || starts_.size() == kMostFrames || free < kLeastRoomBytes) return std::nullopt;
    return std::min(free, kMostFrameBytes) - kGrainBytes;
  }

  // The local ring mirrors the inlet's. It holds the header, and any payload that must be copied.
  void put(const Header& header, const std::byte* payload, const Window* window) override {
    const Ring& ring = pair_->ring();
    std::byte* slot = ring.at(written_);
    const Registration* pinned =
        header.length >= kLeastBorrowedBytes ? host_.registry.find({payload, header.length}) : nullptr;
    const bool is_placed = window && header.length;
    Header sent = header;
    if (is_placed) sent.flags |= kPlaced;
    std::memcpy(slot, &sent, sizeof sent);
    if (!pinned && header.length) std::memcpy(slot + sizeof sent, payload, header.length);

    ibv_sge parts[] = {part(slot, sizeof sent, ring.region),
                       pinned ? part(payload, header.length, pinned->regions[rail_])
                              : part(slot + sizeof sent, header.length, ring.region)};
    const size_t bytes = round_up(sizeof sent + (pinned && is_placed ? 0 : header.length), kGrainBytes);
    const size_t ring_parts = header.length && !is_placed ? 2 : 1;
    ibv_send_wr frame = pair_->write_to(written_, {parts, ring_parts}, uint32_t(bytes));
    ibv_send_wr placing = pair_->write_to(0, {parts + 1, 1}, std::nullopt);
    if (is_placed) {
      placing.wr.rdma = {window->address + header.offset, window->keys[rail_]};
      placing.send_flags = 0;
      placing.next = &frame;
      host_.counters.placed_bytes += header.length;
    }
    (pinned ? host_.counters.borrowed_bytes : host_.counters.copied_bytes) += header.length;
    starts_.push_back(written_);
    written_ += bytes;
    ++frames_;
    if (pinned) borrows_until_ = frames_;
    attempt([&] { pair_->post(is_placed ? placing : frame); });
  }

  bool poll() override {
    bool has_moved = false;
    if (pair_) attempt([&] { has_moved = take_news(); });
    if (!pair_) throw Broken("the queue pair has failed");
    return has_moved;
  }

  // A write that has been posted cannot be taken back, except with its queue pair.
  void let_go() override {
    if (delivered < borrows_until_) pair_.reset();
  }

 private:
  bool take_news() {
    if (pair_->meet(host_.unreachable[rail_])) {
      // The socket may well go where RDMA cannot, so an empty write tries the way first.
      ibv_send_wr trial = pair_->write_to(0, {}, std::nullopt);
      pair_->post(trial);
      return true;
    }
    const auto completions = pair_->completions(kMostFrames);
    for (const ibv_wc& completion : completions) take(completion);
    while (frames_ - starts_.size() < std::min(delivered, returned_)) starts_.pop_front();
    if (completions.empty() && pair_->has_peer_gone()) throw Broken("closed by the peer");
    return !completions.empty();
  }

  void take(const ibv_wc& completion) {
    if (completion.status != IBV_WC_SUCCESS) {
      if (pair_->has_peer_gone()) throw Broken("closed by the peer");
      throw no_answer(verbs().wc_status_str(completion.status));
    }
    if (completion.opcode == IBV_WC_RDMA_WRITE) {
      if (std::exchange(has_worked_, true)) ++delivered;
      return;
    }
    returned_ += ntohl(completion.imm_data);
    if (completion.opcode != IBV_WC_RECV_RDMA_WITH_IMM || returned_ > frames_)
      throw Malformed("false credit");
    pair_->expect_immediates(1);
  }

  uint64_t written_ = 0, frames_ = 0, returned_ = 0, borrows_until_ = 0;
  std::deque<uint64_t> starts_;  // of the frames that still take space in either ring
};

class RdmaInlet final : public Path<Inlet> {
 public:
  using Path::Path;

  bool poll(Sink& sink) override {
    bool has_moved = false;
    if (pair_) attempt([&] { has_moved = take_news(sink); });
    if (!pair_) throw Broken("the queue pair has failed");
    return has_moved;
  }

  // The outlet counts as delivered all that the device has taken. So it is stopped first, and then emptied.
  void fence() override {
    if (pair_ && !std::exchange(is_halted_, true)) pair_->halt();
  }

 private:
  bool take_news(Sink& sink) {
    if (!is_halted_ && pair_->meet(host_.unreachable[rail_])) {
      pair_->introduce();
      return has_worked_ = true;
    }
    if (pair_->has_peer_gone()) fence();
    const bool was_halted = is_halted_;
    // A few at a time, so that they are passed on while they are in the cache.
    const auto completions = pair_->completions(8);
    for (const ibv_wc& completion : completions) {
      if (completion.status != IBV_WC_SUCCESS)
        fence();
      else if (completion.opcode == IBV_WC_RDMA_WRITE)
        --returns_under_way_;
      else
        pass_on(completion, sink);
    }
    if (was_halted && completions.empty()) throw Broken("closed by the peer");
    if (!is_halted_) return_space();
    return !completions.empty();
  }

  void pass_on(const ibv_wc& completion, Sink& sink) {
    const std::byte* slot = pair_->ring().at(consumed_);
    const size_t bytes = ntohl(completion.imm_data);
    Header header;
    std::memcpy(&header, slot, sizeof header);
    const bool is_placed = header.flags & kPlaced;
    const size_t written = sizeof header + (is_placed ? 0 : header.length);
    if (completion.opcode != IBV_WC_RECV_RDMA_WITH_IMM || !header.is_well_formed() || bytes < written ||
        bytes > kMostFrameBytes || bytes % kGrainBytes) {
      throw Malformed("a bad header");
    }
    consumed_ += bytes;
    ++unreturned_frames_;
    sink.deliver(header, is_placed ? nullptr : slot + sizeof header);
  }

  void return_space() {
    const bool is_due = consumed_ - returned_ >= kRingBytes / 4 || unreturned_frames_ >= kMostFrames / 4;
    if (!is_due || returns_under_way_ == kMostFrames) return;
    try {
      pair_->expect_immediates(unreturned_frames_);
      ibv_send_wr credit = pair_->write_to(0, {}, std::exchange(unreturned_frames_, 0));
      pair_->post(credit);
    } catch (const std::runtime_error&) {
      return fence();
    }
    returned_ = consumed_;
    ++returns_under_way_;
  }

  uint64_t consumed_ = 0, returned_ = 0;
  uint32_t unreturned_frames_ = 0, returns_under_way_ = 0;
  bool is_halted_ = false;
};

}  // namespace

std::unique_ptr<Outlet> make_outlet(Poller& poller, Descriptor socket, Host& host, size_t rail) {
  return std::make_unique<RdmaOutlet>(poller, std::move(socket), host, rail);
}

std::unique_ptr<Inlet> make_inlet(Poller& poller, Descriptor socket, Host& host, size_t rail) {
  return std::make_unique<RdmaInlet>(poller, std::move(socket), host, rail);
}

}  // namespace railwright::transport::rdma
#endif
