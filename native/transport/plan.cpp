#include "transport/plan.hpp"

#include <algorithm>
#include <stdexcept>

namespace railwright::transport {
namespace {

void require(bool holds) {
  if (!holds) throw std::invalid_argument("the plan is malformed");
}

}  // namespace

Plan::Plan(std::span<const int64_t> task_rows, std::span<const int64_t> order_rows, Signature signature,
           Kernels arithmetic)
    : call(signature), kernels(arithmetic) {
  require(task_rows.size() % kTaskColumns == 0 && order_rows.size() % kOrderColumns == 0);
  require(std::ranges::all_of(task_rows, [](int64_t value) { return value >= 0; }));
  for (size_t first = 0; first < task_rows.size(); first += kTaskColumns) {
    const auto row = task_rows.subspan(first, kTaskColumns);
    require(row[0] <= int64_t(Action::kDivide) && std::max({row[3], row[5], row[7]}) < kRegions);
    const auto place = [&](size_t column) { return Place{Region(row[column]), uint64_t(row[column + 1])}; };
    Task task{Action(row[0]), int32_t(row[1]), uint64_t(row[2]), place(3), place(5), place(7)};

    const auto reach = [&](Place used) {
      region_bytes[used.region] = std::max(region_bytes[used.region], used.offset + task.bytes);
    };
    if (!task.receives()) reach(task.source);
    if (task.action != Action::kSend) reach(task.target);
    if (task.action == Action::kReduce || task.action == Action::kReceiveReduce) reach(task.operand);
    if (!task.is_local()) {
      auto& list = messages[task.peer][task.action == Action::kSend];
      task.message = uint32_t(list.size());
      list.push_back(uint32_t(tasks.size()));
    }
    tasks.push_back(std::move(task));
  }
  for (size_t first = 0; first < order_rows.size(); first += kOrderColumns) {
    const int64_t later = order_rows[first], earlier = order_rows[first + 1];
    require(0 <= earlier && earlier < later && later < std::ssize(tasks));
    (order_rows[first + 2] ? tasks[later].awaits : tasks[later].follows).push_back(uint32_t(earlier));
    tasks[earlier].followers.push_back(uint32_t(later));
  }
}

std::optional<uint32_t> Plan::find(int32_t peer, bool sends, uint32_t message) const {
  const auto found = messages.find(peer);
  if (found == messages.end() || message >= found->second[sends].size()) return std::nullopt;
  return found->second[sends][message];
}

}  // namespace railwright::transport
