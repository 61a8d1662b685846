#if __has_include(<infiniband/verbs.h>)
#include "transport/rdma/verbs.hpp"

#include <dlfcn.h>

#include <cstdlib>
#include <system_error>

namespace railwright::transport::rdma {
namespace {

Verbs load() {
  void* library = dlopen("libibverbs.so.1", RTLD_NOW | RTLD_LOCAL);
  if (!library) {
    throw std::runtime_error(std::string("libibverbs cannot be loaded (") + dlerror() +
                             "); install rdma-core and its providers");
  }
  const auto find = [&]<typename Function>(Function& function, const char* name) {
    function = reinterpret_cast<Function>(dlvsym(library, name, "IBVERBS_1.1"));
    if (!function) function = reinterpret_cast<Function>(dlsym(library, name));
    if (!function) throw std::runtime_error(std::string("this libibverbs has no ") + name);
  };
  Verbs all;
  find(all.get_device_list, "ibv_get_device_list");
  find(all.free_device_list, "ibv_free_device_list");
  find(all.open_device, "ibv_open_device");
  find(all.close_device, "ibv_close_device");
  find(all.query_device, "ibv_query_device");
  find(all.query_port, "ibv_query_port");
  find(all.query_gid, "ibv_query_gid");
  find(all.alloc_pd, "ibv_alloc_pd");
  find(all.dealloc_pd, "ibv_dealloc_pd");
  find(all.reg_mr, "ibv_reg_mr");
  find(all.dereg_mr, "ibv_dereg_mr");
  find(all.create_comp_channel, "ibv_create_comp_channel");
  find(all.destroy_comp_channel, "ibv_destroy_comp_channel");
  find(all.create_cq, "ibv_create_cq");
  find(all.destroy_cq, "ibv_destroy_cq");
  find(all.get_cq_event, "ibv_get_cq_event");
  find(all.ack_cq_events, "ibv_ack_cq_events");
  find(all.create_qp, "ibv_create_qp");
  find(all.modify_qp, "ibv_modify_qp");
  find(all.destroy_qp, "ibv_destroy_qp");
  find(all.wc_status_str, "ibv_wc_status_str");
  // ibv_fork_init is left to the user: it takes whole pages from a child, with whatever else lies in them.
  const auto fork_status = reinterpret_cast<int (*)()>(dlsym(library, "ibv_is_fork_initialized"));
  all.survives_fork =
      std::getenv("RDMAV_FORK_SAFE") || std::getenv("IBV_FORK_SAFE") || (fork_status && fork_status() != 0);
  return all;
}

}  // namespace

const Verbs& verbs() {
  static const Verbs all = load();
  return all;
}

std::runtime_error cannot(const char* action, int error) {
  return std::runtime_error(std::string("cannot ") + action + ": " + std::generic_category().message(error) +
                            (error == ENOMEM ? " (raise `ulimit -l`)" : ""));
}

}  // namespace railwright::transport::rdma
#endif
