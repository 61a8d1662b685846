// Bytes per link, for traffic that moves in step.
//
// When all flows must advance at one pace, as in a pipeline or in a step of equal transfers, max-min sharing
// ends when the most loaded link has drained. Adding up loads gives that time with no events and no stored
// paths.
#pragma once

#include <vector>

#include "flow/router.hpp"

namespace railwright {

struct Peak {
  double busiest_s = 0;   // time for the most loaded link of this kind to drain at line rate
  double balanced_s = 0;  // the same if each pool's load were spread in proportion to capacity
  double bytes = 0;       // over all links of the kind
  LinkId link = -1;
};

class Loads {
 public:
  Loads(Router& router, Policy policy);

  const Route& add(int32_t src, int32_t dst, double bytes, uint64_t label, int64_t pin,
                   const Reducers& reducers);
  // Seconds per byte of a route when nothing else runs.
  double alone_s(const Route& route) const;
  // Adds to each resource's element the time that its load takes at line rate.
  void add_times(std::span<float> times_s) const;
  // One peak per kind of link. Forgets the loads.
  std::vector<Peak> drain(size_t kinds);

 private:
  Router& router_;
  Policy policy_;
  std::vector<double> bytes_;
  std::vector<int32_t> loaded_;
};

}  // namespace railwright
