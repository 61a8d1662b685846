// Each ends the program if the transport does not do as it should.
#pragma once

#include "calls.hpp"

namespace driver {

using Scenario = void(Transport transport, const Cases& cases);

Scenario collectives, threads, aborts;            // ordinary.cpp
Scenario cut_paths, stalled_path, dead_peer;      // breaks.cpp
Scenario garbage, damaged_frames, random_damage;  // hostile.cpp
// For RDMA alone.
Scenario ports, waking, no_route;                                  // queue_pairs.cpp
Scenario placement, cache, revocation, late_write, locked_memory;  // registrations.cpp

}  // namespace driver
