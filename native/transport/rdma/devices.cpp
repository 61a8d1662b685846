#include "transport/rdma.hpp"

#if __has_include(<infiniband/verbs.h>)
#include "transport/rdma/paths.hpp"

namespace railwright::transport {
namespace {

class Devices final : public Rdma {
 public:
  explicit Devices(const RdmaSettings& settings) : host_(settings) {
    // A limit on locked memory that allows no path at all is best found now, while TCP can still be chosen.
    const rdma::Ring there(host_.ports[0]), back(host_.ports[0]);
  }

  std::vector<RdmaPort> ports() const override {
    std::vector<RdmaPort> all;
    for (const rdma::Port& port : host_.ports) all.push_back(port.id);
    return all;
  }
  const RdmaCounters& counters() const override { return host_.counters; }

  std::unique_ptr<Outlet> outlet(Poller& poller, Descriptor socket, size_t rail) override {
    return rdma::make_outlet(poller, std::move(socket), host_, rail);
  }
  std::unique_ptr<Inlet> inlet(Poller& poller, Descriptor socket, size_t rail) override {
    return rdma::make_inlet(poller, std::move(socket), host_, rail);
  }

  void pin(Bytes buffer, bool lasting) override { host_.registry.pin(buffer, lasting); }
  void unpin(Bytes buffer) override { host_.registry.unpin(buffer); }
  void forget(Bytes buffer) override { host_.registry.forget(buffer); }
  void forget_all() override { host_.registry.forget_all(); }

  std::optional<Window> window(Bytes part) override {
    const rdma::Registration* found = host_.registry.find(part);
    if (!found || !found->is_writable) return std::nullopt;
    Window made{.address = reinterpret_cast<uint64_t>(part.data())};
    for (size_t rail = 0; rail < found->regions.size(); ++rail) made.keys[rail] = found->regions[rail]->rkey;
    return made;
  }

 private:
  rdma::Host host_;
};

}  // namespace

std::shared_ptr<Rdma> open_rdma(const RdmaSettings& settings) { return std::make_shared<Devices>(settings); }

}  // namespace railwright::transport
#else
namespace railwright::transport {

std::shared_ptr<Rdma> open_rdma(const RdmaSettings&) {
  throw std::runtime_error(
      "it was built without infiniband/verbs.h; install libibverbs-dev or rdma-core-devel, and then install "
      "railwright again");
}

}  // namespace railwright::transport
#endif
