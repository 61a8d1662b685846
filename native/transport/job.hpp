// A plan at work on particular buffers.
#pragma once

#include <algorithm>
#include <atomic>
#include <memory>

#include "transport/plan.hpp"
#include "transport/system.hpp"

namespace railwright::transport {

// A frame that came before its time.
struct Held {
  int32_t peer;
  Header header;
  std::unique_ptr<std::byte[]> payload;
};

struct Progress {
  uint64_t done_bytes = 0;     // from the task's start, without a gap
  uint64_t issued_bytes = 0;   // of a send: handed to the link. Of a receive: arrived
  uint64_t granted_bytes = 0;  // of the message
  bool is_finished = false, is_queued = false, is_asked = false, is_issued = false, has_arrived = false;
  std::vector<std::pair<uint64_t, uint64_t>> done_ahead;  // ranges beyond a gap
  std::vector<Held> held;
  std::unique_ptr<Window> window;
};

// A buffer is lasting if it stays the same memory until the engine is told to forget it.
struct Buffer {
  std::byte* data = nullptr;
  bool is_lasting = false;
};

enum class Outcome : uint8_t { kPending, kDone, kFailed };

struct Job {
  std::shared_ptr<const Plan> plan;
  std::array<Buffer, kRegions> buffers;
  uint32_t channel = 0;
  uint64_t sequence = 0;
  uint64_t entry = 0;  // in the flight record
  std::shared_ptr<Mapping> scratch;
  std::vector<Progress> tasks;
  size_t unfinished = 0;
  bool is_pinned = false;
  Time last_moved;
  std::atomic<Outcome> outcome = Outcome::kPending;

  std::byte* at(Place place, uint64_t offset) const {
    return buffers[place.region].data + place.offset + offset;
  }
  Bytes region(Region which) const { return {buffers[which].data, plan->region_bytes[which]}; }

  // How far a task may go now. Nothing if it may not begin, which differs from 0 for an empty task.
  std::optional<uint64_t> ready_bytes(uint32_t index) const {
    const Task& task = plan->tasks[index];
    for (const uint32_t earlier : task.awaits) {
      if (!tasks[earlier].is_finished) return std::nullopt;
    }
    uint64_t ready = task.bytes;
    for (const uint32_t earlier : task.follows) {
      if (tasks[earlier].is_finished) continue;
      ready = std::min(ready, tasks[earlier].done_bytes);
      if (ready == 0) return std::nullopt;
    }
    return ready;
  }

  // A message that has arrived needs its sender no more, even while it waits for its turn.
  bool needs(int32_t peer, bool sends) const {
    const auto found = plan->messages.find(peer);
    const auto is_open = [&](uint32_t index) {
      return !tasks[index].is_finished && !tasks[index].has_arrived;
    };
    return found != plan->messages.end() && std::ranges::any_of(found->second[sends], is_open);
  }
  bool waits_for(int32_t peer) const { return needs(peer, true) || needs(peer, false); }
};

}  // namespace railwright::transport
