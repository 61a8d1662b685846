// Rank 1 has been admitted, and then breaks the protocol. The sanitizers' options bound any allocation.
#include <sys/socket.h>
#include <unistd.h>

#include <cstring>
#include <random>

#include "scenarios.hpp"

namespace driver {
namespace {

void expect_refusal(World& world, Cause cause, const std::string& what) {
  await([&] { return world[0].failure().has_value(); }, what + " is noticed");
  const Failure failure = *world[0].failure();
  check(failure.cause == cause && failure.ranks[0] == 1,
        what + " is blamed on its sender, but the cause is " + std::to_string(int(failure.cause)));
}

struct Damage {
  const char* name;
  Kind victim;
  Cause cause;
  void (*apply)(Header&);
  uint32_t message = 0;  // of a ring of two: the first is reduced, and the second placed or pulled
};

constexpr Damage kDamages[] = {
    {"another version", Kind::kData, Cause::kMalformed, [](Header& h) { ++h.version; }},
    {"an unknown kind", Kind::kData, Cause::kMalformed, [](Header& h) { h.kind = Kind(99); }},
    {"data as an abort", Kind::kData, Cause::kMalformed, [](Header& h) { h.kind = Kind::kAbort; }},
    {"pulled data as an abort", Kind::kData, Cause::kMalformed, [](Header& h) { h.kind = Kind::kAbort; }, 1},
    {"data as a grant", Kind::kData, Cause::kMalformed, [](Header& h) { h.kind = Kind::kGrant; }},
    {"data for a later call", Kind::kData, Cause::kMalformed, [](Header& h) { h.sequence += 5; }},
    {"half a number", Kind::kData, Cause::kMalformed, [](Header& h) { h.length -= 2, h.flags &= ~kLast; }},
    {"a false claim of placement", Kind::kData, Cause::kMalformed, [](Header& h) { h.flags |= kPlaced; }},
    {"an offset that wraps", Kind::kData, Cause::kLength, [](Header& h) { h.offset = -uint64_t(h.length); }},
    {"an unknown message", Kind::kData, Cause::kLength, [](Header& h) { h.message = 1 << 30; }},
    {"another call", Kind::kData, Cause::kMismatch, [](Header& h) { ++h.call.count; }},
    {"a false refund", Kind::kGrant, Cause::kMalformed, [](Header& h) { h.kind = Kind::kRefund; }},
    {"a grant beyond the end", Kind::kGrant, Cause::kLength, [](Header& h) { h.offset = uint64_t(1) << 62; }},
};

}  // namespace

// Random bytes in place of frames, of acknowledgements, and of an RDMA introduction.
void garbage(Transport transport, const Cases&) {
  for (uint32_t seed = 0; seed < 8; ++seed) {
    std::mt19937 random(seed);
    Items noise(1024);
    for (uint32_t& item : noise) item = uint32_t(random());
    const bool is_to_outlet = seed % 4 == 1 && transport != Transport::kShm;
    if (seed % 4 == 2) {
      const Header huge{.length = 0xfffffff0};
      std::memcpy(noise.data() + (transport == Transport::kShm ? 2 : 0), &huge, sizeof huge);
    }
    World world(transport, 2, {.is_joined = false});
    Ends ends = transport == Transport::kShm ? unix_connection() : loopback_connection();
    const Descriptor memory = shared_file();
    const size_t bytes = noise.size() * sizeof noise[0];
    if (transport == Transport::kShm) {
      noise[0] = 1 + seed / 4, noise[1] = 0;  // the mark of a frame, so that the header after it is read
      check(pwrite(memory.fd(), noise.data(), bytes, 4 * kKiB) > 0, "the noise is written");
    } else {
      check(send(ends.sending.fd(), noise.data(), bytes, 0) > 0, "the noise is sent");
    }
    if (is_to_outlet)
      world.attach_outlet({0, 1, 0}, std::move(ends.receiving));
    else
      world.attach_inlet({1, 0, 0}, std::move(ends.receiving), &memory);
    expect_refusal(world, Cause::kMalformed, "garbage of seed " + std::to_string(seed));
  }
}

// One field is wrong in the first frame of a kind.
void damaged_frames(Transport transport, const Cases& cases) {
  for (const Damage& damage : kDamages) {
    Call victim(cases.largest(2), 0, 1), culprit(cases.largest(2), 1, 1);
    bool is_done = false;
    World world(transport, 2, {.tap = [&](Route route, Header& header) {
                  if (route.from == 1 && header.kind == damage.victim && header.message == damage.message &&
                      !std::exchange(is_done, true)) {
                    damage.apply(header);
                  }
                  return true;
                }});
    victim.start(world[0], false);
    culprit.start(world[1], false);
    expect_refusal(world, damage.cause, damage.name);
    check(victim.job->outcome == Outcome::kFailed, "the call fails");
  }
}

// Any bit of any header. Some damage cannot be noticed, and some only by the timeout, which is not awaited.
void random_damage(Transport transport, const Cases& cases) {
  int refusals = 0;
  for (uint32_t seed = 0; seed < 40; ++seed) {
    std::mt19937 random(seed);
    const Case& what = seed % 2 ? cases.smallest(2) : cases.largest(2);
    Call victim(what, 0, seed), culprit(what, 1, seed);
    World world(transport, 2, {.tap = [&](Route route, Header& header) {
                  if (route.from != 1 || random() % 2) return true;
                  const uint32_t length = header.length;
                  reinterpret_cast<uint8_t*>(&header)[random() % offsetof(Header, call)] ^= 1 << random() % 8;
                  header.length = std::min(header.length, length);  // the sender has no more to read
                  return true;
                }});
    victim.start(world[0], false);
    culprit.start(world[1], false);
    if (world[0].wait(*victim.job, Seconds(0.05)) == Outcome::kFailed) ++refusals;
    world[0].abort();
    world[1].abort();
  }
  check(refusals > 0, "some damage is refused");
}

}  // namespace driver
