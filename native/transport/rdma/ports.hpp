// Finds this host's RDMA ports, and the address that each should use.
#pragma once

#include "transport/rdma.hpp"
#include "transport/rdma/verbs.hpp"

namespace railwright::transport::rdma {

struct Port {
  RdmaPort id;
  std::shared_ptr<ibv_context> context;
  Owned<ibv_pd> domain;
  ibv_port_attr attributes;
  ibv_gid gid;
  uint8_t traffic_class;

  bool is_ethernet() const { return attributes.link_layer == IBV_LINK_LAYER_ETHERNET; }
  std::string name() const { return id.device + ":" + std::to_string(id.port); }
};

// In the order of the settings, or else of their names. Throws std::runtime_error rather than give none.
std::vector<Port> open_ports(const RdmaSettings& settings);

}  // namespace railwright::transport::rdma
