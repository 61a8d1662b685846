// Paths over RDMA, through libibverbs. The library is loaded when first asked for, so it may be absent.
#pragma once

#include <atomic>
#include <string>
#include <vector>

#include "transport/path.hpp"

namespace railwright::transport {

struct RdmaSettings {
  std::vector<std::string> devices = {};  // as "mlx5_0" or "mlx5_0:1"; none means every active port
  int gid_index = -1;                     // chosen for each port if negative
  int traffic_class = 0;
};

struct RdmaPort {
  std::string device;
  int port, gid_index;
};

struct RdmaCounters {
  // Payloads that were sent: from the caller's buffer, or from a copy; and of both, straight into a Window.
  std::atomic<uint64_t> borrowed_bytes = 0, copied_bytes = 0, placed_bytes = 0;
  // Callers' buffers: registered, refused by the system, found in the cache, and in it now.
  std::atomic<uint64_t> registrations = 0, refusals = 0, hits = 0, cached = 0;
};

// The open ports of this host, which are its rails. It serves one engine, and must outlive its paths.
class Rdma : public Pins {
 public:
  virtual std::vector<RdmaPort> ports() const = 0;
  virtual const RdmaCounters& counters() const = 0;
  // The two ends of a queue pair introduce themselves over the socket, whose end shows that the peer is gone.
  virtual std::unique_ptr<Outlet> outlet(Poller& poller, Descriptor socket, size_t rail) = 0;
  virtual std::unique_ptr<Inlet> inlet(Poller& poller, Descriptor socket, size_t rail) = 0;
};

// Throws std::runtime_error, saying what is missing, unless at least one port can be used.
std::shared_ptr<Rdma> open_rdma(const RdmaSettings& settings);

}  // namespace railwright::transport
