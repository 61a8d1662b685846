// What RDMA does with the callers' memory.
#include <signal.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include "scenarios.hpp"

namespace driver {
namespace {

// The least that is granted, and so placed, is just over 256 KiB.
constexpr size_t kPagesBytes = 320 * kKiB;

struct Pages : Mapping {
  explicit Pages(size_t bytes = kPagesBytes) : Mapping(bytes) {}
  operator std::span<uint32_t>() const { return {reinterpret_cast<uint32_t*>(data()), size() / 4}; }
  Bytes bytes() const { return {data(), size()}; }
  // Other memory at the same address, as after free and malloc.
  void replace() const {
    check(mmap(data(), size(), PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0) ==
              data(),
          "the pages are replaced");
  }
};

// Keeps back its first segment and breaks, but leaves the real queue pair open.
class Straggler final : public Outlet {
 public:
  struct Held {
    std::unique_ptr<Outlet> real;
    Header header;
    std::optional<Window> window;

    void let_through(const std::byte* payload) {
      real->put(header, payload, &*window);
      try {
        // Soft-RoCE may try for ever to reach a queue pair that has been stopped.
        const Time enough = Clock::now() + std::chrono::seconds(3);
        await([&] { return (real->poll() && real->delivered > 0) || Clock::now() > enough; },
              "the write ends");
      } catch (const Broken&) {
      }
      real.reset();
    }
  };

  explicit Straggler(Held& held) : held_(held) {}
  bool is_open() const override { return held_.real->is_open(); }
  std::optional<size_t> room() override { return held_.window ? std::nullopt : held_.real->room(); }
  void put(const Header& header, const std::byte*, const Window* window) override {
    check(window, "the first frame is to be placed");
    held_.header = header;
    held_.window = *window;
  }
  bool poll() override { return held_.window ? throw Broken("held up by the test") : held_.real->poll(); }
  void let_go() override {}

 private:
  Held& held_;
};

void transfer(World& world, std::span<uint32_t> from, std::span<uint32_t> to, bool is_lasting) {
  const auto receiving = start_message(world[1], Action::kReceive, 0, to, 1, is_lasting);
  finish(world[0], *start_message(world[0], Action::kSend, 1, from, 1, is_lasting));
  finish(world[1], *receiving);
}

void checked_transfer(World& world, std::span<uint32_t> from, std::span<uint32_t> to, bool is_lasting) {
  static uint32_t seed = 0;
  fill(from, ++seed, 0);
  transfer(world, from, to, is_lasting);
  check(is_filled(to, seed, 0), "message " + std::to_string(seed) + " arrives");
}

}  // namespace

void placement(Transport transport, const Cases&) {
  World world(transport, 2);
  const RdmaCounters &sender = world.rdma(0).counters(), &receiver = world.rdma(1).counters();
  const Pages small_from(32 * kKiB), small_to(32 * kKiB), from(kMiB), to(kMiB);
  checked_transfer(world, small_from, small_to, true);
  check(sender.registrations + receiver.registrations == 0, "small buffers are not registered");
  check(sender.copied_bytes == small_from.size() && sender.placed_bytes == 0, "they go through the rings");

  // The last segment may be so short that the link copies it.
  constexpr size_t kMostBytes = kMiB - 16 * kKiB;
  checked_transfer(world, from, to, false);
  check(sender.placed_bytes >= kMostBytes, "a large message is written straight to its place");
  check(sender.borrowed_bytes >= kMostBytes, "it is read straight from its buffer");

  fill(from, 77, 0);
  mprotect(from.data(), from.size(), PROT_READ);
  transfer(world, from, to, false);
  check(is_filled(to, 77, 0), "a read-only message arrives");
  check(sender.borrowed_bytes >= 2 * kMostBytes, "it is not copied either");

  // More frames than a ring has places, and more bytes than it holds, while nothing waits for them.
  for (const size_t items : {1, 4000}) {
    std::vector<Items> messages(items == 1 ? 700 : 300, Items(items));
    std::vector<std::shared_ptr<Job>> jobs;
    for (Items& each : messages) {
      fill(each, uint32_t(jobs.size()), 0);
      jobs.push_back(start_message(world[0], Action::kSend, 1, each));
    }
    for (uint32_t seed = 0; seed < jobs.size(); ++seed) {
      Items received(items);
      finish(world[1], *start_message(world[1], Action::kReceive, 0, received));
      finish(world[0], *jobs[seed]);
      check(is_filled(received, seed, 0), "a flood of messages arrives in order");
    }
  }
  check(world.counters({0, 1, world.lanes() - 1}).sent_bytes == 0, "nothing goes by TCP");
}

void cache(Transport transport, const Cases&) {
  World world(transport, 2);
  const Pages from, to;
  const auto expect = [&](uint64_t registrations, uint64_t hits, uint64_t cached, const char* claim) {
    for (const int rank : {0, 1}) {
      const RdmaCounters& counters = world.rdma(rank).counters();
      check(counters.registrations == registrations && counters.hits == hits && counters.cached == cached,
            claim);
    }
  };
  for (int round = 0; round < 2; ++round) {
    checked_transfer(world, from, to, false);
    from.replace(), to.replace();
  }
  expect(2, 0, 0, "a buffer that does not last is registered for each call");

  checked_transfer(world, from, to, true);
  checked_transfer(world, std::span<uint32_t>(from).subspan(16), std::span<uint32_t>(to).subspan(16), true);
  expect(3, 1, 1, "a lasting buffer is registered once, for any part of it");

  const pid_t child = fork();
  while (child == 0) pause();
  check(child > 0, "a child is forked");
  checked_transfer(world, from, to, true);
  kill(child, SIGKILL);
  waitpid(child, nullptr, 0);
  expect(3, 2, 1, "a registration outlives a fork");

  world[0].forget(from.bytes()), world[1].forget(to.bytes());
  expect(3, 2, 0, "a buffer is forgotten");
  from.replace(), to.replace();
  checked_transfer(world, from, to, true);
  expect(4, 2, 1, "new memory at its address is registered anew");

  // Ranges that overlap, of which none holds another.
  const std::shared_ptr<Rdma> alone = open_rdma({.devices = {"rxe0"}});
  for (size_t shift = 0; shift < 300; ++shift) {
    const Bytes part = from.bytes().subspan(shift, 128 * kKiB);
    alone->pin(part, true);
    check(alone->window(part).has_value(), "a pinned buffer has a window");
    alone->unpin(part);
  }
  check(alone->counters().registrations == 300 && alone->counters().cached == 256, "the cache is bounded");
}

// The sender has a window, and does not hear that the receiver's job has failed.
void revocation(Transport transport, const Cases&) {
  const Pages from, to;
  World world(transport, 2, {.tap = [](Route, Header& header) {
                if (header.kind == Kind::kAbort) header = {.kind = Kind::kRefund, .number = header.number};
                return true;
              }});
  const auto receiving = start_message(world[1], Action::kReceive, 0, to, 1, true);
  world[1].abort();
  check(outcome_of(world[1], *receiving) == Outcome::kFailed, "the receive fails");
  fill(from, 1, 0);
  fill(to, 2, 0);
  outcome_of(world[0], *start_message(world[0], Action::kSend, 1, from));
  check(world.rdma(0).counters().placed_bytes > 0, "the sender writes into the window");
  check(!world[0].take_breaks().empty(), "the device refuses the key");
  check(is_filled(to, 2, 0), "the buffer is left alone");
}

// A write is held up on its way, until its segment has come by another lane and the buffer is in other use.
void late_write(Transport transport, const Cases&) {
  const Pages from, to;
  Straggler::Held held;
  std::atomic<bool> is_time = false;
  World world(transport, 2,
              {.tap =
                   [&](Route route, Header&) {
                     if (route.from == 0 && is_time && held.real) held.let_through(from.data());
                     return true;
                   },
               .is_joined = false});
  const int standby = world.lanes() - 1;
  world.join({0, 1, standby});
  world.join({1, 0, standby});
  Ends ends = loopback_connection();
  world.attach_inlet({0, 1, 0}, std::move(ends.receiving));
  world[0].attach_outlet(1, 0, false, [&](Poller& poller) {
    held.real = world.rdma(0).outlet(poller, std::move(ends.sending), 0);
    return std::make_unique<Straggler>(held);
  });
  await([&] { return world.counters({0, 1, 0}).is_up; }, "the lane comes up");
  checked_transfer(world, from, to, true);

  fill(to, 2, 1);
  is_time = true;
  Items one(1), other(1);
  checked_transfer(world, one, other, false);
  check(world.rdma(0).counters().placed_bytes > 0, "the late write is sent");
  check(is_filled(to, 2, 1), "it never lands");
}

// It gives up root, to whom the limit does not apply, so it must be the last scenario.
void locked_memory(Transport transport, const Cases& cases) {
  const auto limit_to = [](size_t bytes) {
    const rlimit limit{bytes, bytes};
    check(setrlimit(RLIMIT_MEMLOCK, &limit) == 0, "the limit is set");
  };
  limit_to(256 * kMiB);
  check(setuid(65534) == 0, "root is given up");
  World world(transport, 2);
  limit_to(64 * kKiB);
  run(world, cases.largest(2), 1);
  const RdmaCounters& counters = world.rdma(0).counters();
  check(counters.refusals > 0 && counters.registrations == 0, "buffers cannot be registered");
  check(counters.copied_bytes >= cases.largest(2).items * 4, "they are copied through the rings");

  world[0].take_breaks();
  world.join({0, 1, 0});
  await([&] { return !world[0].take_breaks().empty(); }, "a path that gets no ring breaks");
  run(world, cases.largest(2), 2);
}

}  // namespace driver
