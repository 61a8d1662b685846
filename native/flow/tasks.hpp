// Tasks that run in a fixed order on each worker, and wait for a task of another.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

namespace railwright {

// Every worker has `per_worker` consecutive tasks. Task i starts once its worker is free, `earliest[i]` has
// come, and `delay[i]` has passed since task `after[i]` (if not -1) ended. Returns each task's start.
std::vector<double> start_times(std::span<const double> duration, std::span<const int32_t> after,
                                std::span<const double> delay, std::span<const double> earliest,
                                size_t per_worker);

}  // namespace railwright
