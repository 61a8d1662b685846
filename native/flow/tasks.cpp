#include "flow/tasks.hpp"

#include <algorithm>
#include <numeric>
#include <stdexcept>

namespace railwright {

std::vector<double> start_times(std::span<const double> duration, std::span<const int32_t> after,
                                std::span<const double> delay, std::span<const double> earliest,
                                size_t per_worker) {
  const size_t count = duration.size();
  if (per_worker == 0 || count % per_worker) throw std::invalid_argument("workers have unequal tasks");
  std::vector<double> start(count);
  std::vector<int32_t> waiting(count, -1);  // per task, the first worker that is held up by it
  std::vector<int32_t> ready(count / per_worker), also_waiting(ready.size());
  std::vector<size_t> done(ready.size());
  std::iota(ready.begin(), ready.end(), 0);
  size_t started = 0;
  while (!ready.empty()) {
    const int32_t worker = ready.back();
    ready.pop_back();
    for (size_t& k = done[worker]; k < per_worker; ++k, ++started) {
      const size_t i = worker * per_worker + k;
      double at = std::max(earliest[i], k ? start[i - 1] + duration[i - 1] : 0);
      if (after[i] >= 0) {
        const auto j = static_cast<size_t>(after[i]);
        if (done.at(j / per_worker) <= j % per_worker) {
          also_waiting[worker] = waiting[j];
          waiting[j] = worker;
          break;
        }
        at = std::max(at, start[j] + duration[j] + delay[i]);
      }
      start[i] = at;
      for (int32_t woken = waiting[i]; woken >= 0; woken = also_waiting[woken]) ready.push_back(woken);
    }
  }
  if (started < count) throw std::invalid_argument("tasks wait for one another");
  return start;
}

}  // namespace railwright
