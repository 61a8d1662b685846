// Frames in a ring of shared memory. Each begins with a flag, in the cache line of its header, so a small
// message costs the receiver no look at any counter. The receiver reduces straight out of the ring.
// A large segment that is only to be copied stays where it is, and the receiver pulls it from there.
// The socket carries no data. It wakes a sleeper, and its end shows that the peer is gone.
#include <sys/socket.h>
#include <sys/uio.h>

#include <atomic>
#include <cstring>
#include <deque>

#include "transport/copier.hpp"
#include "transport/path.hpp"

namespace railwright::transport {
namespace {

constexpr size_t kLineBytes = 64, kControlBytes = 4 * kKiB, kRingBytes = kSharedBytes - kControlBytes;
// A few of these, with their sources and targets, fit in a core's own cache.
constexpr size_t kSegmentBytes = 128 * kKiB;
constexpr size_t kLeastPulledBytes = 64 * kKiB;

enum Mark : uint64_t { kEmpty, kInline, kPulled, kWrap };

struct alignas(kLineBytes) Cell {
  std::atomic<uint64_t> mark;
  Header header;
};
static_assert(sizeof(Cell) == kLineBytes && std::atomic<uint64_t>::is_always_lock_free);

struct Control {
  alignas(kLineBytes) std::atomic<uint64_t> consumed_bytes;
  alignas(kLineBytes) std::atomic<bool> inlet_sleeps;
  alignas(kLineBytes) std::atomic<bool> outlet_sleeps;
  // The outlet's own address of this record. An inlet that can read it there sets `can_pull`.
  alignas(kLineBytes) std::atomic<uint64_t> home;
  std::atomic<bool> can_pull;
  // The outlet has given its buffers back, so what is pulled from them now may be anything.
  std::atomic<bool> is_withdrawn;
};

class Ring {
 public:
  Ring(Poller& poller, Descriptor socket, const Descriptor& memory)
      : socket_(poller, std::move(socket)), memory_(memory, kSharedBytes) {}

  Control& control() { return *reinterpret_cast<Control*>(memory_.data()); }
  Cell& cell(uint64_t position) {
    return *reinterpret_cast<Cell*>(memory_.data() + kControlBytes + position % kRingBytes);
  }
  std::byte* payload(uint64_t position) { return reinterpret_cast<std::byte*>(&cell(position) + 1); }

  // After a sequentially consistent store: either the sleeper sees that, or this sees the sleeper.
  void wake(std::atomic<bool>& sleeps) {
    if (sleeps.load() && sleeps.exchange(false)) send(socket_.fd(), "", 1, MSG_NOSIGNAL);
  }

  bool has_peer_gone() {
    for (char rings[64]; socket_.seen.readable;) {
      const ssize_t got = recv(socket_.fd(), rings, sizeof rings, 0);
      if (got == 0 || (got < 0 && errno != EAGAIN && errno != EINTR)) return true;
      if (got < 0 && errno == EAGAIN) socket_.seen.readable = false;
    }
    return false;
  }

 private:
  Socket socket_;
  Mapping memory_;
};

size_t until_the_end(uint64_t position) { return kRingBytes - position % kRingBytes; }

size_t footprint(Mark mark, const Header& header) {
  return sizeof(Cell) + round_up(mark == kPulled ? sizeof(void*) : header.length, kLineBytes);
}

class ShmOutlet final : public Outlet {
 public:
  ShmOutlet(Poller& poller, Descriptor socket, const Descriptor& memory)
      : ring_(poller, std::move(socket), memory) {
    ring_.control().home = reinterpret_cast<uint64_t>(&ring_.control());
  }
  ~ShmOutlet() override { let_go(); }

  std::optional<size_t> room() override {
    // A segment, what a wrap may waste before it, and the empty cell after it.
    constexpr size_t kNeededBytes = kSegmentBytes + 2 * sizeof(Cell);
    const auto fits = [&] {
      const size_t wasted = until_the_end(written_) < kNeededBytes ? until_the_end(written_) : 0;
      return written_ + wasted + kNeededBytes <= consumed_ + kRingBytes;
    };
    if (!fits()) consumed_ = ring_.control().consumed_bytes.load();
    is_full_ = !fits();
    return is_full_ ? std::nullopt : std::optional(kSegmentBytes);
  }

  void put(const Header& header, const std::byte* payload, const Window* window) override {
    const bool is_pulled =
        window && header.length >= kLeastPulledBytes && ring_.control().can_pull && !copier_.streams();
    const Mark mark = is_pulled ? kPulled : kInline;
    const size_t bytes = footprint(mark, header);
    if (bytes > until_the_end(written_)) publish(kWrap, until_the_end(written_));
    if (is_pulled)
      std::memcpy(ring_.payload(written_), &payload, sizeof payload);
    else if (header.length)
      copier_.copy(ring_.payload(written_), payload, header.length);
    ring_.cell(written_).header = header;
    publish(mark, bytes);
    ring_.wake(ring_.control().inlet_sleeps);
    if (is_pulled) pulls_.push_back({frames_, written_});
    ++frames_;
  }

  bool poll() override {
    const bool is_gone = ring_.has_peer_gone();
    if (!pulls_.empty()) consumed_ = ring_.control().consumed_bytes.load();
    while (!pulls_.empty() && pulls_.front().end <= consumed_) pulls_.pop_front();
    const uint64_t before = std::exchange(delivered, pulls_.empty() ? frames_ : pulls_.front().frame);
    if (is_gone) throw Broken("closed by the peer");
    return delivered != before;
  }

  void let_go() override {
    if (!pulls_.empty()) ring_.control().is_withdrawn = true;
    pulls_.clear();
  }

  void arm() override { ring_.control().outlet_sleeps = is_full_ || !pulls_.empty(); }
  void disarm() override { ring_.control().outlet_sleeps.store(false, std::memory_order_relaxed); }

 private:
  struct Pull {
    uint64_t frame, end;
  };

  // The next cell may lie in an old payload, so it is emptied before the inlet can get there.
  void publish(Mark mark, size_t bytes) {
    ring_.cell(written_ + bytes).mark.store(kEmpty, std::memory_order_relaxed);
    ring_.cell(written_).mark.store(mark);
    written_ += bytes;
  }

  Ring ring_;
  uint64_t written_ = 0, consumed_ = 0, frames_ = 0;
  bool is_full_ = false;
  Copier copier_;
  std::deque<Pull> pulls_;
};

class ShmInlet final : public Inlet {
 public:
  ShmInlet(Poller& poller, Descriptor socket, const Descriptor& memory, int pid)
      : ring_(poller, std::move(socket), memory), pid_(pid) {}

  bool poll(Sink& sink) override {
    const bool is_gone = ring_.has_peer_gone();
    const uint64_t before = consumed_;
    // No more than a segment's worth, so that it is passed on while it is in the cache.
    for (size_t bytes = 0; bytes < kSegmentBytes;) {
      const auto mark = Mark(ring_.cell(consumed_).mark.load());
      if (mark == kEmpty) break;
      if (consumed_ == 0) try_pulling();
      bytes += sizeof(Cell) + consume(mark, sink);
    }
    if (consumed_ == before) {
      if (is_gone) throw Broken("closed by the peer");
      return false;
    }
    ring_.control().consumed_bytes.store(consumed_);
    ring_.wake(ring_.control().outlet_sleeps);
    return true;
  }

  void arm() override { ring_.control().inlet_sleeps = true; }
  void disarm() override { ring_.control().inlet_sleeps.store(false, std::memory_order_relaxed); }

 private:
  // Returns the length of the payload.
  size_t consume(Mark mark, Sink& sink) {
    if (mark == kWrap) {
      consumed_ += until_the_end(consumed_);
      return 0;
    }
    const Header header = ring_.cell(consumed_).header;
    if (mark > kWrap || !header.is_well_formed() || (header.flags & kPlaced) ||
        footprint(mark, header) > until_the_end(consumed_)) {
      throw Malformed("a bad header");
    }
    if (mark == kInline) {
      sink.deliver(header, ring_.payload(consumed_));
    } else if (std::byte* place = sink.landing(header)) {
      uint64_t address;
      std::memcpy(&address, ring_.payload(consumed_), sizeof address);
      const bool is_whole = pull(place, address, header.length);
      // A sender that has withdrawn says why in a later frame.
      if (!ring_.control().is_withdrawn) {
        if (!is_whole) throw Broken("the peer's memory cannot be read");
        sink.deliver(header, place);
      }
    } else {
      // It has no place. The sink drops it if its job has failed, and else refuses it.
      Header unpulled = header;
      unpulled.flags |= kPlaced;
      sink.deliver(unpulled, nullptr);
    }
    consumed_ += footprint(mark, header);
    return header.length;
  }

  bool pull(void* place, uint64_t address, size_t bytes) const {
    const iovec here{place, bytes}, there{reinterpret_cast<void*>(address), bytes};
    return process_vm_readv(pid_, &here, 1, &there, 1, 0) == ssize_t(bytes);
  }

  // Yama or a container may forbid it.
  void try_pulling() {
    uint64_t seen = 0;
    const uint64_t home = ring_.control().home;
    ring_.control().can_pull =
        pid_ > 0 && pull(&seen, home + offsetof(Control, home), sizeof seen) && seen == home;
  }

  Ring ring_;
  int pid_;
  uint64_t consumed_ = 0;
};

}  // namespace

std::unique_ptr<Outlet> shm_outlet(Poller& poller, Descriptor socket, Descriptor memory) {
  return std::make_unique<ShmOutlet>(poller, std::move(socket), memory);
}

std::unique_ptr<Inlet> shm_inlet(Poller& poller, Descriptor socket, Descriptor memory, int pid) {
  return std::make_unique<ShmInlet>(poller, std::move(socket), memory, pid);
}

}  // namespace railwright::transport
