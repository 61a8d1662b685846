// Paths and peers that fail in the middle of a call.
#include <sys/socket.h>

#include "scenarios.hpp"

namespace driver {

// Rank 0 loses its lanes to rank 1 one by one, each with a segment under way, until only the last is left.
// For RDMA that is the standby. Then the first is made anew.
void cut_paths(Transport transport, const Cases& cases) {
  std::atomic<int> doomed = -1;
  World world(transport, 2, {.tap = [&](Route route, Header& header) {
                return route.from != 0 || route.lane != doomed || header.length < 32 * kKiB;
              }});
  // Its segments are all copied to their place, where those of an all_reduce are first reduced.
  const auto send = [&](uint32_t seed) {
    Items sent(200'003), received(sent.size());
    fill(sent, seed, 0);
    const auto receiving = start_message(world[1], Action::kReceive, 0, received);
    finish(world[0], *start_message(world[0], Action::kSend, 1, sent));
    finish(world[1], *receiving);
    check(received == sent, "the message arrives by the other lanes");
  };
  const int last = world.lanes() - 1;
  for (doomed = 0; doomed < last; ++doomed) {
    const Route route{0, 1, doomed};
    for (uint32_t seed = 0; world.counters(route).breaks == 0; ++seed) {
      check(seed < 20, "a lane that is up gets a segment");
      doomed % 2 ? run(world, cases.largest(2), seed) : send(seed);
    }
    const LaneCounters counters = world.counters(route);
    check(counters.resent_segments > 0 && !counters.is_up, "what the lane had under way is sent again");
    const std::vector<Break> breaks = world[0].take_breaks();
    check(breaks.size() == 1 && breaks[0].peer == 1 && breaks[0].lane == doomed, "the break is reported");
  }
  doomed = -1;
  const auto carries = [&](int lane) {
    const uint64_t before = world.counters({0, 1, lane}).sent_bytes;
    run(world, cases.largest(2), 99);
    return world.counters({0, 1, lane}).sent_bytes > before;
  };
  check(carries(last), "the last lane carries the data");
  world.join({0, 1, 0});
  await([&] { return world.counters({0, 1, 0}).is_up; }, "the lane comes up again");
  check(carries(0), "a lane that is made anew carries data");
  check(!world.is_standby(last) || !carries(last), "the standby rests again");
}

// A TCP lane goes silent in the middle of a frame. The rest comes only after the buffer has been freed.
void stalled_path(Transport transport, const Cases&) {
  World world(transport, 2, {.patience = Seconds(0.2), .is_joined = false});
  Ends near = loopback_connection(), far = loopback_connection();
  world.attach_outlet({0, 1, 0}, std::move(near.sending));
  world.attach_inlet({0, 1, 0}, std::move(far.receiving));
  world.join({1, 0, 0});
  const auto forward = [&](size_t bytes) {
    std::vector<char> held(bytes);
    const ssize_t got = recv(near.receiving.fd(), held.data(), bytes, MSG_WAITALL);
    check(got > 0 && ::send(far.sending.fd(), held.data(), got, 0) == got, "the relay forwards");
  };
  {
    Items sent(200'003), received(sent.size());
    fill(sent, 1, 0);
    const auto receiving = start_message(world[1], Action::kReceive, 0, received);
    const auto sending = start_message(world[0], Action::kSend, 1, sent);
    forward(10'001);
    world.join({0, 1, 1});
    finish(world[0], *sending);
    finish(world[1], *receiving);
    check(received == sent, "the message arrives by the other lane");
  }
  check(world.counters({0, 1, 0}).resent_segments > 0, "the silent lane is given up");
  forward(40'000);
  uint64_t acknowledged = 0;
  check(recv(far.sending.fd(), &acknowledged, sizeof acknowledged, MSG_WAITALL) > 0,
        "the late frame is read");
  check(!world[1].failure(), "the late frame is dropped");
}

// The only path from rank 1 ends in the middle of a call.
void dead_peer(Transport transport, const Cases& cases) {
  World world(transport, 2, {.tap = [](Route route, Header& header) {
                return route.from != 1 || header.kind != Kind::kData;
              }});
  world.each_rank([&](int rank) {
    Call call(cases.largest(2), rank, 1);
    call.start(world[rank], true);
    check(outcome_of(world[rank], *call.job) == Outcome::kFailed, "the call fails");
    check(world[rank].failure()->cause == Cause::kDead, "a rank is called dead");
  });
}

}  // namespace driver
