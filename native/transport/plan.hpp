// One rank's part in one call: tasks on ranges of bytes, and which must come before which.
// runtime/program.py derives it from a schedule.
#pragma once

#include <array>
#include <optional>
#include <unordered_map>
#include <vector>

#include "transport/reduce.hpp"
#include "transport/wire.hpp"

namespace railwright::transport {

enum Region : uint8_t { kInput, kOutput, kScratch, kRegions };

struct Place {
  Region region;
  uint64_t offset;
};

enum class Action : uint8_t {
  kSend,           // source, to the peer
  kReceive,        // target = the peer's
  kReceiveReduce,  // target = operand and the peer's
  kCopy,           // target = source
  kReduce,         // target = operand and source
  kDivide,         // target = source / ranks
};

struct Task {
  Action action;
  int32_t peer;
  uint64_t bytes;
  Place source, operand, target;
  uint32_t message = 0;
  // A task may work on its first n bytes once those that it follows have done their first n. That is all
  // there is to pipelining. Those that it awaits must have finished.
  std::vector<uint32_t> follows = {}, awaits = {}, followers = {};

  bool receives() const { return action == Action::kReceive || action == Action::kReceiveReduce; }
  bool is_local() const { return action >= Action::kCopy; }
};

struct Plan {
  // Action, peer, bytes, and then the region and offset of source, operand and target.
  static constexpr size_t kTaskColumns = 9;
  // The later task, the earlier one, and whether that must have finished.
  static constexpr size_t kOrderColumns = 3;

  Plan(std::span<const int64_t> task_rows, std::span<const int64_t> order_rows, Signature signature,
       Kernels arithmetic);

  // The task that sends or receives a message, if there is one.
  std::optional<uint32_t> find(int32_t peer, bool sends, uint32_t message) const;

  std::vector<Task> tasks;
  std::array<uint64_t, kRegions> region_bytes = {};
  // By peer, the tasks that receive and those that send, each in the order of their messages.
  std::unordered_map<int32_t, std::array<std::vector<uint32_t>, 2>> messages;
  Signature call;
  Kernels kernels;
};

}  // namespace railwright::transport
