#include "world.hpp"

#include <arpa/inet.h>
#include <netinet/tcp.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cstdio>

namespace driver {
namespace {

class TappedOutlet final : public Outlet {
 public:
  TappedOutlet(std::unique_ptr<Outlet> real, Route route, const Wiring& wiring)
      : real_(std::move(real)), route_(route), wiring_(wiring) {}

  bool is_open() const override { return real_ && real_->is_open(); }
  std::optional<size_t> room() override { return real_ ? real_->room() : std::nullopt; }
  void put(const Header& header, const std::byte* payload, const Window* window) override {
    Header changed = header;
    const bool goes_on = wiring_.tap(route_, changed);
    real_->put(changed, payload, window);
    if (goes_on) return;
    try {
      real_->poll();
    } catch (const Broken&) {
    }
    real_.reset();
  }
  bool poll() override {
    if (!real_) throw Broken("cut by the test");
    const bool has_moved = real_->poll();
    delivered = real_->delivered;
    return has_moved;
  }
  void let_go() override {
    if (real_) real_->let_go();
  }
  void arm() override {
    if (real_) real_->arm();
  }
  void disarm() override {
    if (real_) real_->disarm();
  }

 private:
  std::unique_ptr<Outlet> real_;
  Route route_;
  const Wiring& wiring_;
};

}  // namespace

void check(bool holds, const std::string& claim) {
  if (holds) return;
  std::fprintf(stderr, "FAILED: %s\n", claim.c_str());
  _exit(1);
}

void await(const std::function<bool()>& has_happened, const std::string& claim) {
  for (const Time start = Clock::now(); !has_happened(); usleep(1000)) {
    check(Clock::now() - start < Seconds(60), claim);
  }
}

Ends loopback_connection() {
  const Descriptor listener(socket(AF_INET, SOCK_STREAM, 0));
  Descriptor sending(socket(AF_INET, SOCK_STREAM, 0));
  sockaddr_in address{AF_INET, 0, {htonl(INADDR_LOOPBACK)}, {}};
  auto* name = reinterpret_cast<sockaddr*>(&address);
  socklen_t size = sizeof address;
  check(bind(listener.fd(), name, size) == 0 && listen(listener.fd(), 1) == 0 &&
            getsockname(listener.fd(), name, &size) == 0 && connect(sending.fd(), name, size) == 0,
        "loopback connects");
  Ends ends{std::move(sending), Descriptor(accept(listener.fd(), nullptr, nullptr))};
  const int on = 1;
  for (const int fd : {ends.sending.fd(), ends.receiving.fd()}) {
    setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &on, sizeof on);
  }
  return ends;
}

Ends unix_connection() {
  int fds[2];
  check(socketpair(AF_UNIX, SOCK_STREAM, 0, fds) == 0, "a socket pair is made");
  return {Descriptor(fds[0]), Descriptor(fds[1])};
}

Descriptor shared_file() {
  Descriptor file(memfd_create("driver", 0));
  check(ftruncate(file.fd(), kSharedBytes) == 0, "shared memory is made");
  return file;
}

World::World(Transport how, int count, Wiring wiring)
    : transport(how), ranks(count), wiring_(std::move(wiring)), lanes_(how == Transport::kRails ? 3 : 1) {
  const Reach reach = how == Transport::kShm   ? Reach::kSharedMemory
                      : how == Transport::kTcp ? Reach::kOnePath
                                               : Reach::kSeveralPaths;
  for (int rank = 0; rank < ranks; ++rank) {
    rdmas_.push_back(how == Transport::kRdma ? open_rdma({.traffic_class = 104}) : nullptr);
    const Settings settings{
        rank, std::vector(ranks, reach), Seconds(60), {.patience = wiring_.patience}, true};
    engines_.push_back(std::make_unique<Engine>(settings, rdmas_.back()));
  }
  if (how == Transport::kRdma) lanes_ = 2 * int(rdma(0).ports().size()) + 1;
  if (!wiring_.is_joined) return;
  std::vector<Route> routes;
  for (int pair = 0; pair < ranks * ranks; ++pair) {
    for (int lane = 0; lane < lanes_ && pair / ranks != pair % ranks; ++lane) {
      join(routes.emplace_back(Route{pair / ranks, pair % ranks, lane}));
    }
  }
  for (const Route route : routes) await([&] { return counters(route).is_up; }, "every lane comes up");
}

LaneCounters World::counters(Route route) {
  for (const LaneReport& report : engines_[route.from]->lanes()) {
    if (report.peer == route.to && report.lane == route.lane) return report.counters;
  }
  return {};
}

void World::join(Route route) {
  Ends ends = transport == Transport::kShm ? unix_connection() : loopback_connection();
  const Descriptor memory = shared_file();
  attach_outlet(route, std::move(ends.sending), &memory);
  attach_inlet(route, std::move(ends.receiving), &memory);
}

void World::attach_outlet(Route route, Descriptor socket, const Descriptor* memory) {
  const auto make = [&](Poller& poller) {
    if (transport == Transport::kShm)
      return shm_outlet(poller, std::move(socket), Descriptor(dup(memory->fd())));
    if (transport == Transport::kRdma && !is_standby(route.lane)) {
      return rdma(route.from).outlet(poller, std::move(socket), route.lane / 2);
    }
    return tcp_outlet(poller, std::move(socket), lanes_ > 1);
  };
  engines_[route.from]->attach_outlet(route.to, route.lane, is_standby(route.lane), [&](Poller& poller) {
    return wiring_.tap ? std::make_unique<TappedOutlet>(make(poller), route, wiring_) : make(poller);
  });
}

void World::attach_inlet(Route route, Descriptor socket, const Descriptor* memory) {
  engines_[route.to]->attach_inlet(route.from, route.lane, [&](Poller& poller) {
    if (transport == Transport::kShm) {
      return shm_inlet(poller, std::move(socket), Descriptor(dup(memory->fd())), getpid());
    }
    if (transport == Transport::kRdma && !is_standby(route.lane)) {
      return rdma(route.to).inlet(poller, std::move(socket), route.lane / 2);
    }
    return tcp_inlet(poller, std::move(socket), lanes_ > 1);
  });
}

void World::each_rank(const std::function<void(int)>& body) {
  std::vector<std::jthread> threads;
  for (int rank = 0; rank < ranks; ++rank) threads.emplace_back(body, rank);
}

}  // namespace driver
