#if __has_include(<infiniband/verbs.h>)
#include "transport/rdma/queue_pair.hpp"

#include <arpa/inet.h>
#include <sys/mman.h>
#include <sys/socket.h>

#include <cstring>

namespace railwright::transport::rdma {
namespace {

// A frame takes up to two writes.
constexpr uint32_t kSendDepth = 2 * kMostFrames, kReceiveDepth = kMostFrames;
// A packet is sent again after 4.096 us * 2^16, which is 0.27 s, and up to 7 times.
constexpr uint8_t kAckTimeout = 16, kRetries = 7;
constexpr uint32_t kNumberMask = 0xffffff;
// The kernel takes a second to give up on an address, and the whole engine waits for it.
constexpr Seconds kUnreachableFor{300};

}  // namespace

std::runtime_error no_answer(const std::string& evidence) {
  return std::runtime_error("the peer's port does not answer (" + evidence +
                            "); check RAILWRIGHT_DEVICES, RAILWRIGHT_GID_INDEX and the routes");
}

Ring::Ring(const Port& port) {
  madvise(memory.data(), memory.size(), MADV_DONTFORK);
  region = own(verbs().reg_mr(port.domain.get(), memory.data(), memory.size(), kWritable), verbs().dereg_mr,
               "register memory");
}

QueuePair::QueuePair(Poller& poller, Descriptor socket, const Port& port)
    : port_(port),
      socket_(poller, std::move(socket)),
      ring_(port),
      channel_(own(verbs().create_comp_channel(port.context.get()), verbs().destroy_comp_channel,
                   "make a completion channel")),
      events_(poller, channel_->fd),
      queue_(
          own(verbs().create_cq(port.context.get(), kSendDepth + kReceiveDepth, nullptr, channel_.get(), 0),
              verbs().destroy_cq, "make a completion queue")),
      // Queue pair numbers are used again, and a late packet for an earlier one should not fit.
      first_packet_(uint32_t(Clock::now().time_since_epoch().count()) & kNumberMask) {
  ibv_qp_init_attr wanted{};
  wanted.send_cq = wanted.recv_cq = queue_.get();
  wanted.cap = {kSendDepth, kReceiveDepth, 2, 1, 0};
  wanted.qp_type = IBV_QPT_RC;
  pair_ = own(verbs().create_qp(port.domain.get(), &wanted), verbs().destroy_qp, "make a queue pair");
  ibv_qp_attr first{};
  first.qp_state = IBV_QPS_INIT;
  first.port_num = uint8_t(port.id.port);
  first.qp_access_flags = IBV_ACCESS_REMOTE_WRITE;
  modify(first, IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS);
  expect_immediates(kReceiveDepth);
}

void QueuePair::modify(ibv_qp_attr attributes, int mask) {
  if (const int error = verbs().modify_qp(pair_.get(), &attributes, IBV_QP_STATE | mask)) {
    throw cannot("connect a queue pair", error);
  }
}

void QueuePair::introduce() {
  Introduction ours{reinterpret_cast<uint64_t>(ring_.at(0)),
                    ring_.region->rkey,
                    pair_->qp_num,
                    first_packet_,
                    port_.attributes.lid,
                    uint8_t(port_.attributes.active_mtu),
                    port_.is_ethernet(),
                    {}};
  std::memcpy(ours.gid.data(), port_.gid.raw, ours.gid.size());
  // A new socket has room for this.
  if (send(socket_.fd(), &ours, sizeof ours, MSG_NOSIGNAL) != sizeof ours) throw Broken("closed by the peer");
}

size_t QueuePair::read(void* place, size_t bytes) {
  if (!socket_.seen.readable) return 0;
  const ssize_t got = recv(socket_.fd(), place, bytes, 0);
  if (got > 0) return size_t(got);
  if (got == 0 || (errno != EAGAIN && errno != EINTR)) throw Broken("closed by the peer");
  socket_.seen.readable = errno == EINTR;
  return 0;
}

bool QueuePair::meet(Unreachable& unreachable) {
  if (has_met()) return false;
  heard_bytes_ += read(reinterpret_cast<std::byte*>(&peer_) + heard_bytes_, sizeof peer_ - heard_bytes_);
  if (has_met()) connect(unreachable);
  return has_met();
}

bool QueuePair::has_peer_gone() {
  try {
    if (char more; has_met() && read(&more, 1)) throw Malformed("more than an introduction");
    return false;
  } catch (const Broken&) {
    return true;
  }
}

void QueuePair::connect(Unreachable& unreachable) {
  if (peer_.mtu < IBV_MTU_256 || peer_.mtu > IBV_MTU_4096 || peer_.is_ethernet > 1 ||
      (peer_.queue_pair | peer_.first_packet) > kNumberMask) {
    throw Malformed("a bad introduction");
  }
  if (bool(peer_.is_ethernet) != port_.is_ethernet()) {
    throw std::runtime_error(
        "one end is InfiniBand and the other RoCE; name the ports in RAILWRIGHT_DEVICES");
  }
  ibv_qp_attr to{};
  to.qp_state = IBV_QPS_RTR;
  to.path_mtu = std::min(port_.attributes.active_mtu, ibv_mtu(peer_.mtu));
  to.dest_qp_num = peer_.queue_pair;
  to.rq_psn = peer_.first_packet;
  to.max_dest_rd_atomic = 1;
  to.min_rnr_timer = 12;
  to.ah_attr.port_num = uint8_t(port_.id.port);
  to.ah_attr.dlid = peer_.lid;
  if (port_.is_ethernet()) {
    to.ah_attr.is_global = 1;
    std::memcpy(to.ah_attr.grh.dgid.raw, peer_.gid.data(), peer_.gid.size());
    to.ah_attr.grh.sgid_index = uint8_t(port_.id.gid_index);
    to.ah_attr.grh.hop_limit = 255;
    to.ah_attr.grh.traffic_class = port_.traffic_class;
  }
  const auto failed = unreachable.find(peer_.gid);
  if (failed != unreachable.end() && Clock::now() - failed->second < kUnreachableFor)
    throw Broken("no route");
  try {
    modify(to, IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN | IBV_QP_MAX_DEST_RD_ATOMIC |
                   IBV_QP_MIN_RNR_TIMER);
  } catch (const std::runtime_error& error) {
    if (port_.is_ethernet()) unreachable[peer_.gid] = Clock::now();
    throw no_answer(error.what());
  }
  ibv_qp_attr from{};
  from.qp_state = IBV_QPS_RTS;
  from.timeout = kAckTimeout;
  from.retry_cnt = from.rnr_retry = kRetries;
  from.sq_psn = first_packet_;
  from.max_rd_atomic = 1;
  modify(from,
         IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_SQ_PSN | IBV_QP_MAX_QP_RD_ATOMIC);
}

ibv_send_wr QueuePair::write_to(uint64_t position, std::span<ibv_sge> parts,
                                std::optional<uint32_t> immediate) const {
  ibv_send_wr write{};
  write.sg_list = parts.data();
  write.num_sge = int(parts.size());
  write.opcode = immediate ? IBV_WR_RDMA_WRITE_WITH_IMM : IBV_WR_RDMA_WRITE;
  write.send_flags = IBV_SEND_SIGNALED;
  write.imm_data = htonl(immediate.value_or(0));
  write.wr.rdma.remote_addr = peer_.ring_address + position % kRingBytes;
  write.wr.rdma.rkey = peer_.ring_key;
  return write;
}

void QueuePair::post(ibv_send_wr& first) {
  ibv_send_wr* refused;
  if (const int error = ibv_post_send(pair_.get(), &first, &refused)) throw cannot("post a write", error);
}

void QueuePair::expect_immediates(size_t count) {
  for (ibv_recv_wr empty{}, *refused; count > 0; --count) {
    if (const int error = ibv_post_recv(pair_.get(), &empty, &refused)) throw cannot("post a receive", error);
  }
}

std::span<const ibv_wc> QueuePair::completions(int most) {
  const int count = ibv_poll_cq(queue_.get(), std::min(most, int(completions_.size())), completions_.data());
  if (count < 0) throw std::runtime_error("its completion queue has failed");
  return {completions_.data(), size_t(count)};
}

void QueuePair::halt() {
  ibv_qp_attr halted{};
  halted.qp_state = IBV_QPS_ERR;
  verbs().modify_qp(pair_.get(), &halted, IBV_QP_STATE);  // fails only if the device itself is gone
}

void QueuePair::arm() { ibv_req_notify_cq(queue_.get(), 0); }

void QueuePair::disarm() {
  if (!std::exchange(events_.readable, false)) return;
  ibv_cq* queue;
  for (void* context; verbs().get_cq_event(channel_.get(), &queue, &context) == 0;) {
    verbs().ack_cq_events(queue, 1);
  }
}

}  // namespace railwright::transport::rdma
#endif
