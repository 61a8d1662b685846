// A path carries frames one way, in order: from an outlet on one rank to an inlet on another.
// Each begins as a connected socket whose far end has proved that it belongs to the job.
#pragma once

#include <memory>
#include <optional>

#include "transport/system.hpp"

namespace railwright::transport {

// The path is of no more use.
struct Broken : std::runtime_error {
  using std::runtime_error::runtime_error;
};

// The far end broke the protocol.
struct Malformed : std::runtime_error {
  using std::runtime_error::runtime_error;
};

class Sink {
 public:
  // Where a payload may be put straight away, or null if it must be offered to `deliver`. The answer holds
  // only until the inlet's `poll` returns. Null after an address means that the frame is no longer wanted.
  virtual std::byte* landing(const Header& header) = 0;
  // The payload is aligned to 8 bytes. It is null if the header says kPlaced.
  virtual void deliver(const Header& header, const std::byte* payload) = 0;

 protected:
  ~Sink() = default;
};

class End {
 public:
  virtual ~End() = default;
  // The thread is about to sleep in the poller, after one more poll. What happens from now on must wake it.
  virtual void arm() {}
  virtual void disarm() {}
};

class Outlet : public End {
 public:
  // False while it has yet to find that it can reach its inlet.
  virtual bool is_open() const { return true; }
  // The longest payload that `put` takes now, or nothing if it takes no frame at all.
  virtual std::optional<size_t> room() = 0;
  // The payload stays valid until the frame counts as delivered, or until `let_go`. With a window, whose
  // address is that of the message's first byte, the receiver is ready for this segment in its final place.
  virtual void put(const Header& header, const std::byte* payload, const Window* window) = 0;
  // Moves frames along and updates `delivered`. Returns whether anything happened.
  virtual bool poll() = 0;
  // Stops reading from the payloads that it was given. Frames that are put later should still arrive.
  virtual void let_go() = 0;

  // How many frames, from the first, the outlet is done with. If the link has other paths, this must mean
  // that they have reached the inlet, since the rest are sent again when this path breaks.
  uint64_t delivered = 0;
};

class Inlet : public End {
 public:
  // Returns whether anything happened. Delivers all that has arrived before it throws Broken.
  virtual bool poll(Sink& sink) = 0;
  // The peer has given the path up. What is still on its way must never be written into a Window.
  virtual void fence() {}
};

// Keeps buffers registered with the RDMA devices.
class Pins {
 public:
  virtual ~Pins() = default;
  // For the length of a call. If `lasting`, the memory stays the same until `forget`, so it may be cached.
  virtual void pin(Bytes buffer, bool lasting) = 0;
  virtual void unpin(Bytes buffer) = 0;
  virtual void forget(Bytes buffer) = 0;
  // Peers may still be writing into the windows of a job that has failed. This makes their keys void.
  virtual void forget_all() = 0;
  // The address and keys under which peers can write to part of a pinned buffer, if they can.
  virtual std::optional<Window> window(Bytes part) = 0;
};

// `is_acknowledged` must be the same at both ends. Without it a frame is delivered once the kernel has it.
std::unique_ptr<Outlet> tcp_outlet(Poller& poller, Descriptor socket, bool is_acknowledged);
std::unique_ptr<Inlet> tcp_inlet(Poller& poller, Descriptor socket, bool is_acknowledged);

// The socket is a Unix one, and `memory` a zeroed file of kSharedBytes. With a `pid`, the inlet tries to copy
// large segments straight out of that process.
constexpr size_t kSharedBytes = 4 * kKiB + 1 * kMiB;
std::unique_ptr<Outlet> shm_outlet(Poller& poller, Descriptor socket, Descriptor memory);
std::unique_ptr<Inlet> shm_inlet(Poller& poller, Descriptor socket, Descriptor memory, int pid);

}  // namespace railwright::transport
