// Usage: driver PLANS shm|tcp|rails|rdma SCENARIO...
#include <cstdio>

#include "scenarios.hpp"

using namespace driver;

int main(int count, char** words) try {
  const std::map<std::string, Transport> transports = {{"shm", Transport::kShm},
                                                       {"tcp", Transport::kTcp},
                                                       {"rails", Transport::kRails},
                                                       {"rdma", Transport::kRdma}};
  const std::map<std::string, Scenario*> scenarios = {{"collectives", collectives},
                                                      {"threads", threads},
                                                      {"aborts", aborts},
                                                      {"cut_paths", cut_paths},
                                                      {"stalled_path", stalled_path},
                                                      {"dead_peer", dead_peer},
                                                      {"garbage", garbage},
                                                      {"damaged_frames", damaged_frames},
                                                      {"random_damage", random_damage},
                                                      {"ports", ports},
                                                      {"waking", waking},
                                                      {"no_route", no_route},
                                                      {"placement", placement},
                                                      {"cache", cache},
                                                      {"revocation", revocation},
                                                      {"late_write", late_write},
                                                      {"locked_memory", locked_memory}};
  check(count > 3 && transports.contains(words[2]), "the arguments are PLANS shm|tcp|rails|rdma SCENARIO...");
  const Cases cases(words[1]);
  for (const std::string name : std::span(words + 3, words + count)) {
    check(scenarios.contains(name), name + " is a scenario");
    scenarios.at(name)(transports.at(words[2]), cases);
    std::printf("passed %s\n", name.c_str());
    std::fflush(stdout);
  }
} catch (const std::exception& error) {
  check(false, error.what());
}
