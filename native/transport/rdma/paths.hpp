// Frames on a queue pair. The outlet writes each into the inlet's ring, with its size there as the immediate,
// and the inlet hands it on from the ring. With a Window, the payload goes to its final place and only the
// header to the ring. The inlet returns space with an empty write, whose immediate counts frames.
#pragma once

#include "transport/rdma/queue_pair.hpp"
#include "transport/rdma/registry.hpp"

namespace railwright::transport::rdma {

// What the paths of one engine share.
struct Host {
  explicit Host(const RdmaSettings& settings) : ports(open_ports(settings)) {}

  const std::vector<Port> ports;
  RdmaCounters counters;
  Registry registry{ports, counters};
  std::array<bool, kMaxRails> has_warned = {};
  std::array<Unreachable, kMaxRails> unreachable;
};

// A path that cannot be made breaks on its first poll, so the link's other paths carry its share.
std::unique_ptr<Outlet> make_outlet(Poller& poller, Descriptor socket, Host& host, size_t rail);
std::unique_ptr<Inlet> make_inlet(Poller& poller, Descriptor socket, Host& host, size_t rail);

}  // namespace railwright::transport::rdma
