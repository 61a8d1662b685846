#include "transport/rdma.hpp"

namespace railwright::transport {

std::shared_ptr<Rdma> open_rdma(const RdmaSettings&) { throw std::runtime_error("this build has no RDMA"); }

}  // namespace railwright::transport
