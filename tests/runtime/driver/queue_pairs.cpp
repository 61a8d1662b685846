// RDMA paths on their own, without an engine.
#include <cstdio>

#include "scenarios.hpp"

namespace driver {
namespace {

struct Counter final : Sink {
  std::byte* landing(const Header&) override { return nullptr; }
  void deliver(const Header&, const std::byte*) override { ++frames; }
  int frames = 0;
};

struct Pair {
  Pair(const RdmaSettings& sending, const RdmaSettings& receiving)
      : from(open_rdma(sending)), to(open_rdma(receiving)) {
    Ends ends = loopback_connection();
    outlet = from->outlet(pollers[0], std::move(ends.sending), 0);
    inlet = to->inlet(pollers[1], std::move(ends.receiving), 0);
  }

  void open() {
    const auto step = [&] {
      for (Poller& poller : pollers) poller.wait({}), poller.dispatch();
      outlet->poll();
      inlet->poll(sink);
      return outlet->is_open();
    };
    await(step, "the path opens or breaks");
    step();
  }

  std::shared_ptr<Rdma> from, to;
  Poller pollers[2];
  std::unique_ptr<Outlet> outlet;
  std::unique_ptr<Inlet> inlet;
  Counter sink;
};

}  // namespace

void ports(Transport, const Cases&) {
  const RdmaSettings all[] = {{}, {{"rxe1:1"}, 0}, {{"rxe0", "mlx5_0"}}, {{"rxe0:2"}}, {{"rxe0"}, 200}};
  for (const RdmaSettings& settings : all) {
    std::printf("ports");
    try {
      for (const RdmaPort& port : open_rdma(settings)->ports()) {
        std::printf(" %s:%d/%d", port.device.c_str(), port.port, port.gid_index);
      }
    } catch (const std::runtime_error& error) {
      std::printf(" %s", error.what());
    }
    std::printf("\n");
  }
}

// An engine wakes now and then anyway, which would hide it if a completion did not wake it.
void waking(Transport, const Cases&) {
  Pair pair({}, {});
  pair.open();
  End* ends[] = {pair.outlet.get(), pair.inlet.get()};
  for (int frames = 1; frames <= 3; ++frames) {
    for (End* end : ends) end->arm();
    pair.outlet->put({}, nullptr, nullptr);
    for (Poller& poller : pair.pollers) poller.wait(std::chrono::hours(1)), poller.dispatch();
    for (End* end : ends) end->disarm();
    check(pair.outlet->poll() && pair.inlet->poll(pair.sink), "both ends wake for a reason");
    check(pair.sink.frames == frames && pair.outlet->delivered == uint64_t(frames), "the frame arrives");
  }
}

// The socket connects, but the packets of one device never get to the other.
void no_route(Transport, const Cases&) {
  Pair pair({.devices = {"rxe0"}}, {.devices = {"rxe1"}});
  try {
    pair.open();
    check(false, "the path never opens");
  } catch (const Broken&) {
  }
}

}  // namespace driver
