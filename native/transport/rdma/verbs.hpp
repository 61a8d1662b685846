// libibverbs, as loaded at run time. Its calls on the data path are inline, and need no symbol.
#pragma once

#include <infiniband/verbs.h>
#include <unistd.h>

#include <memory>
#include <string>

namespace railwright::transport::rdma {

struct Verbs {
  decltype(&::ibv_get_device_list) get_device_list;
  decltype(&::ibv_free_device_list) free_device_list;
  decltype(&::ibv_open_device) open_device;
  decltype(&::ibv_close_device) close_device;
  decltype(&::ibv_query_device) query_device;
  int (*query_port)(ibv_context*, uint8_t, ibv_port_attr*);  // fills only the older fields
  decltype(&::ibv_query_gid) query_gid;
  decltype(&::ibv_alloc_pd) alloc_pd;
  decltype(&::ibv_dealloc_pd) dealloc_pd;
  decltype(&::ibv_reg_mr) reg_mr;
  decltype(&::ibv_dereg_mr) dereg_mr;
  decltype(&::ibv_create_comp_channel) create_comp_channel;
  decltype(&::ibv_destroy_comp_channel) destroy_comp_channel;
  decltype(&::ibv_create_cq) create_cq;
  decltype(&::ibv_destroy_cq) destroy_cq;
  decltype(&::ibv_get_cq_event) get_cq_event;
  decltype(&::ibv_ack_cq_events) ack_cq_events;
  decltype(&::ibv_create_qp) create_qp;
  decltype(&::ibv_modify_qp) modify_qp;
  decltype(&::ibv_destroy_qp) destroy_qp;
  decltype(&::ibv_wc_status_str) wc_status_str;
  // Whether registered memory stays this process's own after a fork. Old kernels may hand it to the child.
  bool survives_fork;
};

// Throws std::runtime_error if the library is missing.
const Verbs& verbs();

// A forked child shares the device's descriptor, so what it destroyed would be lost to its parent.
template <typename T>
struct Destroy {
  int (*destroy)(T*) = nullptr;
  pid_t owner = 0;
  void operator()(T* object) const {
    if (getpid() == owner) destroy(object);
  }
};

template <typename T>
using Owned = std::unique_ptr<T, Destroy<T>>;

// Such as "cannot make a queue pair: Invalid argument".
std::runtime_error cannot(const char* action, int error);

template <typename T>
Owned<T> own(T* object, int (*destroy)(T*), const char* action) {
  if (!object) throw cannot(action, errno);
  return {object, {destroy, getpid()}};
}

constexpr int kWritable = IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE;

}  // namespace railwright::transport::rdma
