// Ranks as threads of one process, each with an engine, joined by real sockets.
#pragma once

#include <string>

#include "transport/engine.hpp"
#include "transport/rdma.hpp"

namespace driver {

using namespace railwright::transport;

// Ends the program unless it holds.
void check(bool holds, const std::string& claim);
// For what another thread brings about. Ends the program if that takes a minute.
void await(const std::function<bool()>& has_happened, const std::string& claim);

// kRails is three TCP lanes. kRdma is two queue pairs on each port, and then a standby TCP lane.
enum class Transport { kShm, kTcp, kRails, kRdma };

struct Route {
  int from, to, lane;
};

struct Ends {
  Descriptor sending, receiving;
};
Ends loopback_connection();
Ends unix_connection();
Descriptor shared_file();

struct Wiring {
  // Sees each frame as it leaves, and may change it. False destroys the outlet with that frame under way.
  std::function<bool(Route, Header&)> tap = {};
  Seconds patience{60};
  bool is_joined = true;
};

class World {
 public:
  World(Transport transport, int ranks, Wiring wiring = {});

  Engine& operator[](int rank) { return *engines_[rank]; }
  Rdma& rdma(int rank) { return *rdmas_[rank]; }
  int lanes() const { return lanes_; }
  bool is_standby(int lane) const { return transport == Transport::kRdma && lane == lanes_ - 1; }
  LaneCounters counters(Route route);

  void join(Route route);
  void attach_outlet(Route route, Descriptor socket, const Descriptor* memory = nullptr);
  void attach_inlet(Route route, Descriptor socket, const Descriptor* memory = nullptr);
  // On a thread for each.
  void each_rank(const std::function<void(int)>& body);

  const Transport transport;
  const int ranks;

 private:
  Wiring wiring_;
  int lanes_;
  std::vector<std::shared_ptr<Rdma>> rdmas_;
  std::vector<std::unique_ptr<Engine>> engines_;
};

}  // namespace driver
