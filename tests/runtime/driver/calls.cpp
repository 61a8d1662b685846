#include "calls.hpp"

#include <fstream>

namespace driver {
namespace {

// The sanitizers would spend most of their time in these loops, which are not under test.
#define UNWATCHED __attribute__((no_sanitize("address", "thread", "undefined")))

constexpr uint32_t kPlaceStep = 0x9e3779b1;
uint32_t first_value(uint32_t seed, int rank) { return (seed * 64 + uint32_t(rank) + 1) * 0x85ebca6b; }
uint32_t step_of(int rank) { return kPlaceStep * uint32_t(2 * rank + 1); }

UNWATCHED bool is_series(const uint32_t* items, size_t count, uint32_t value, uint32_t step) {
  for (size_t i = 0; i < count; ++i, value += step) {
    if (items[i] != value) return false;
  }
  return true;
}

UNWATCHED void write_series(uint32_t* items, size_t count, uint32_t value, uint32_t step) {
  for (size_t i = 0; i < count; ++i, value += step) items[i] = value;
}

std::vector<int64_t> read_numbers(std::istream& file) {
  size_t count = 0;
  file >> count;
  std::vector<int64_t> numbers(count);
  for (int64_t& number : numbers) file >> number;
  return numbers;
}

const Case& extreme(const Cases& cases, int ranks, bool is_largest) {
  const Case* best = nullptr;
  for (const Case& each : cases) {
    if (each.collective != "all_reduce" || each.ranks != ranks || each.in_place || !each.items) continue;
    if (!best || (is_largest ? each.items > best->items : each.items < best->items)) best = &each;
  }
  check(best, "the file has an all_reduce on " + std::to_string(ranks) + " ranks");
  return *best;
}

}  // namespace

Cases::Cases(const std::string& path) {
  std::ifstream file(path);
  for (Case next;
       file >> next.collective >> next.algorithm >> next.ranks >> next.root >> next.items >> next.in_place;) {
    const Signature call{.count = next.items, .root = uint32_t(next.root), .algorithm = uint8_t(size())};
    for (int rank = 0; rank < next.ranks; ++rank) {
      const auto tasks = read_numbers(file), order = read_numbers(file);
      next.plans.push_back(
          std::make_shared<Plan>(tasks, order, call, kernels_for(Type::kU32, Reduction::kSum)));
    }
    push_back(std::exchange(next, {}));
  }
  check(file.eof() && !empty(), "the plans are read");
}

const Case& Cases::largest(int ranks) const { return extreme(*this, ranks, true); }
const Case& Cases::smallest(int ranks) const { return extreme(*this, ranks, false); }

void fill(std::span<uint32_t> items, uint32_t seed, int rank) {
  write_series(items.data(), items.size(), first_value(seed, rank), step_of(rank));
}

bool is_filled(std::span<uint32_t> items, uint32_t seed, int rank) {
  return is_series(items.data(), items.size(), first_value(seed, rank), step_of(rank));
}

Call::Call(const Case& which, int own_rank, uint32_t own_seed) : what(which), rank(own_rank), seed(own_seed) {
  const auto size = [&](const char* with_blocks) {
    return what.items * (what.collective == with_blocks || what.collective == "all_to_all" ? what.ranks : 1);
  };
  input.resize(size("reduce_scatter"));
  if (!what.in_place) output.resize(size("all_gather"));
  fill(input, seed, rank);
}

void Call::start(Engine& engine, bool will_wait, bool is_lasting) {
  job = engine.submit(what.plans[rank], buffer_of(input, is_lasting),
                      buffer_of(what.in_place ? input : output, is_lasting), 0, will_wait);
}

void Call::check_result() {
  const std::string& name = what.collective;
  const Items& result = what.in_place ? input : output;
  // Whether a block of the result is the sum of the inputs of ranks `first` to `last`, from their `block`.
  const auto is_sum = [&](size_t at, int first, int last, size_t block) {
    uint32_t value = 0, step = 0;
    for (int each = first; each <= last; ++each) {
      value += first_value(seed, each);
      step += step_of(each);
    }
    const auto skipped = uint32_t(block * what.items);
    return is_series(result.data() + at * what.items, what.items, value + skipped * step, step);
  };
  bool is_right = true;
  if (name == "all_gather" || name == "all_to_all") {
    for (int from = 0; from < what.ranks; ++from) {
      is_right &= is_sum(from, from, from, name == "all_gather" ? 0 : rank);
    }
  } else if (name == "broadcast") {
    is_right = is_sum(0, what.root, what.root, 0);
  } else if (name == "send_recv") {
    const int from = (rank + what.ranks - 1) % what.ranks;
    is_right = is_sum(0, from, from, 0);
  } else if (name != "reduce" || rank == what.root) {
    is_right = is_sum(0, 0, what.ranks - 1, name == "reduce_scatter" ? rank : 0);
  }
  const std::string call = name + " by " + what.algorithm + " of " + std::to_string(what.items) +
                           " on rank " + std::to_string(rank) + " of " + std::to_string(what.ranks);
  check(is_right, call + " is right");
  check(what.in_place || is_filled(input, seed, rank), call + " leaves its input alone");
}

Outcome outcome_of(Engine& engine, const Job& job) {
  const Outcome outcome = engine.wait(job, Seconds(60));
  check(outcome != Outcome::kPending, "the job ends");
  return outcome;
}

void finish(Engine& engine, const Job& job) {
  if (outcome_of(engine, job) == Outcome::kDone) return;
  check(false, "the job is done, but it failed with cause " + std::to_string(int(engine.failure()->cause)));
}

void run(World& world, const Case& what, uint32_t seed) {
  world.each_rank([&](int rank) {
    Call call(what, rank, seed);
    call.start(world[rank], true);
    finish(world[rank], *call.job);
    call.check_result();
  });
}

std::shared_ptr<Job> start_message(Engine& engine, Action action, int peer, std::span<uint32_t> items,
                                   uint32_t channel, bool is_lasting) {
  const int64_t row[] = {int64_t(action), peer, int64_t(items.size_bytes()), kInput, 0, kInput, 0,
                         kOutput,         0};
  const auto plan = std::make_shared<Plan>(row, std::span<const int64_t>(), Signature{.count = items.size()},
                                           kernels_for(Type::kU32, Reduction::kSum));
  const Buffer buffer = buffer_of(items, is_lasting);
  return engine.submit(plan, buffer, buffer, channel, false);
}

}  // namespace driver
