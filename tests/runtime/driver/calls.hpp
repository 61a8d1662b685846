// Calls on 32-bit integers, whose results are checked against the definition of each collective.
#pragma once

#include "world.hpp"

namespace driver {

using Items = std::vector<uint32_t>;

// As tests/runtime/native.py compiles it from a schedule.
struct Case {
  std::string collective, algorithm;
  int ranks, root;
  size_t items;  // of one rank's block, where there are blocks
  bool in_place;
  std::vector<std::shared_ptr<const Plan>> plans;  // by rank
};

struct Cases : std::vector<Case> {
  explicit Cases(const std::string& path);
  // The all_reduce into a separate output that has the most items, or the fewest above none.
  const Case& largest(int ranks) const;
  const Case& smallest(int ranks) const;
};

// Differs for every seed, rank and place.
void fill(std::span<uint32_t> items, uint32_t seed, int rank);
bool is_filled(std::span<uint32_t> items, uint32_t seed, int rank);

inline Buffer buffer_of(std::span<uint32_t> items, bool is_lasting = false) {
  return {reinterpret_cast<std::byte*>(items.data()), is_lasting};
}

// One rank's part. Its buffers have exactly the size of the call, so the sanitizer sees any overrun.
struct Call {
  Call(const Case& what, int rank, uint32_t seed);
  void start(Engine& engine, bool will_wait, bool is_lasting = false);
  void check_result();

  const Case& what;
  int rank;
  uint32_t seed;
  Items input, output;
  std::shared_ptr<Job> job;
};

// Ends the program if the job takes a minute.
Outcome outcome_of(Engine& engine, const Job& job);
void finish(Engine& engine, const Job& job);
// On every rank, and checks the results.
void run(World& world, const Case& what, uint32_t seed);

std::shared_ptr<Job> start_message(Engine& engine, Action action, int peer, std::span<uint32_t> items,
                                   uint32_t channel = 1, bool is_lasting = false);

}  // namespace driver
