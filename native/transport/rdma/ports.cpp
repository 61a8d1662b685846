#if __has_include(<infiniband/verbs.h>)
#include "transport/rdma/ports.hpp"

#include <glob.h>

#include <algorithm>
#include <cstring>
#include <fstream>

namespace railwright::transport::rdma {
namespace {

// Far cheaper than loading the library and all its providers.
bool has_any_device() {
  glob_t found{};
  const bool has_any = glob("/sys/class/infiniband/*", GLOB_NOSORT, nullptr, &found) == 0;
  globfree(&found);
  return has_any;
}

// Higher is better, and 0 is an empty entry. Only RoCE v2 crosses a router, and no link-local address does.
int merit(const Port& port, int index, const ibv_gid& gid) {
  const auto is_zero = [&](int bytes) {
    return std::all_of(gid.raw, gid.raw + bytes, [](uint8_t byte) { return byte == 0; });
  };
  if (is_zero(16)) return 0;
  std::ifstream file(std::string(port.context->device->ibdev_path) + "/ports/" +
                     std::to_string(port.id.port) + "/gid_attrs/types/" + std::to_string(index));
  std::string type;
  std::getline(file, type);
  const bool is_ipv4 = is_zero(10) && gid.raw[10] == 0xff && gid.raw[11] == 0xff;
  const bool is_link_local =
      is_ipv4 ? gid.raw[12] == 169 && gid.raw[13] == 254 : gid.raw[0] == 0xfe && (gid.raw[1] & 0xc0) == 0x80;
  return 1 + (type == "RoCE v2" ? 4 : 0) + (is_link_local ? 0 : 2) + (is_ipv4 ? 1 : 0);
}

void choose_gid(Port& port, int wanted) {
  int best = 0;
  for (int index = 0; index < port.attributes.gid_tbl_len; ++index) {
    ibv_gid gid;
    if (wanted >= 0 && index != wanted) continue;
    if (verbs().query_gid(port.context.get(), uint8_t(port.id.port), index, &gid) != 0) continue;
    if (const int found = merit(port, index, gid); found > best) {
      best = found;
      port.gid = gid;
      port.id.gid_index = index;
    }
  }
  if (best > 0) return;
  throw std::runtime_error(wanted < 0 ? "it has no GID; give its interface an address"
                                      : "it has no GID at index " + std::to_string(wanted));
}

Port open_port(const std::shared_ptr<ibv_context>& context, int number, const RdmaSettings& settings) {
  Port port{{context->device->name, number, 0}, context, {}, {}, {}, uint8_t(settings.traffic_class)};
  if (const int error = verbs().query_port(context.get(), uint8_t(number), &port.attributes)) {
    throw cannot("query it", error);
  }
  if (port.attributes.state != IBV_PORT_ACTIVE) throw std::runtime_error("it is not active");
  if (port.is_ethernet()) choose_gid(port, settings.gid_index);
  port.domain = own(verbs().alloc_pd(context.get()), verbs().dealloc_pd, "make a protection domain");
  return port;
}

struct Survey {
  std::vector<Port> ports;
  std::string lacks;

  void note(const std::string& name, const std::string& lack) {
    lacks += (lacks.empty() ? "" : "; ") + name + ": " + lack;
  }

  // `wanted` is the device's name, with or without a port. Returns whether it names anything here.
  bool add(ibv_device* device, const std::string& wanted, const RdmaSettings& settings) {
    const std::string name = device->name;
    if (wanted != name && !wanted.starts_with(name + ":")) return false;
    try {
      if (device->transport_type != IBV_TRANSPORT_IB)
        throw std::runtime_error("it is not InfiniBand or RoCE");
      const std::shared_ptr<ibv_context> context =
          own(verbs().open_device(device), verbs().close_device, "open it");
      ibv_device_attr attributes;
      if (const int error = verbs().query_device(context.get(), &attributes)) throw cannot("query it", error);
      bool is_named = false;
      for (int number = 1; number <= attributes.phys_port_cnt; ++number) {
        const std::string port_name = name + ":" + std::to_string(number);
        if (wanted != name && wanted != port_name) continue;
        is_named = true;
        try {
          ports.push_back(open_port(context, number, settings));
        } catch (const std::runtime_error& error) {
          note(port_name, error.what());
        }
      }
      return is_named;
    } catch (const std::runtime_error& error) {
      note(name, error.what());
      return true;
    }
  }
};

}  // namespace

std::vector<Port> open_ports(const RdmaSettings& settings) {
  if (!has_any_device()) throw std::runtime_error("this host has no RDMA device");
  int count = 0;
  const std::unique_ptr<ibv_device*, void (*)(ibv_device**)> list(verbs().get_device_list(&count),
                                                                  verbs().free_device_list);
  if (!list || count == 0) {
    throw std::runtime_error(
        "libibverbs finds none of this host's devices; it needs their provider, and /dev/infiniband");
  }
  const std::span devices(list.get(), size_t(count));
  std::vector<std::string> names;
  for (const ibv_device* device : devices) names.push_back(device->name);
  std::ranges::sort(names, [](auto& a, auto& b) { return strverscmp(a.c_str(), b.c_str()) < 0; });

  Survey survey;
  for (const std::string& wanted : settings.devices.empty() ? names : settings.devices) {
    if (std::ranges::none_of(devices, [&](ibv_device* each) { return survey.add(each, wanted, settings); })) {
      std::string known;
      for (const std::string& name : names) known += " " + name;
      survey.note(wanted, "there is no such port (the devices are" + known + ")");
    }
  }
  // Hosts pair their ports by place, so leaving out one that was asked for would cross the rails.
  if (survey.ports.empty() || (!settings.devices.empty() && !survey.lacks.empty())) {
    throw std::runtime_error(survey.lacks);
  }
  if (survey.ports.size() > kMaxRails) survey.ports.resize(kMaxRails);
  return std::move(survey.ports);
}

}  // namespace railwright::transport::rdma
#endif
