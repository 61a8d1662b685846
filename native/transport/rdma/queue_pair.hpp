// One end of a reliable connection, with its registered ring and the socket on which the ends meet.
#pragma once

#include <map>

#include "transport/rdma/ports.hpp"

namespace railwright::transport::rdma {

// A frame begins inside the ring and may run on past its end, so none is ever cut in two.
constexpr size_t kRingBytes = 1 * kMiB, kMostFrameBytes = kMaxSegmentBytes + kGrainBytes;
constexpr uint32_t kMostFrames = 128;

struct Ring {
  explicit Ring(const Port& port);  // throws std::runtime_error
  std::byte* at(uint64_t position) const { return memory.data() + position % kRingBytes; }

  Mapping memory{kRingBytes + kMostFrameBytes};
  Owned<ibv_mr> region;
};

using Gid = std::array<uint8_t, 16>;
// When a port last failed to find each address.
using Unreachable = std::map<Gid, Time>;

// `evidence` is what the device or the kernel said.
std::runtime_error no_answer(const std::string& evidence);

struct Introduction {
  uint64_t ring_address;
  uint32_t ring_key, queue_pair, first_packet;
  uint16_t lid;
  uint8_t mtu, is_ethernet;
  Gid gid;
};

// Everything here throws std::runtime_error when the device or the socket fails.
class QueuePair {
 public:
  QueuePair(Poller& poller, Descriptor socket, const Port& port);

  void introduce();
  // Returns true once, when the peer has introduced itself and this end has connected to it.
  bool meet(Unreachable& unreachable);
  bool has_met() const { return heard_bytes_ == sizeof peer_; }
  bool has_peer_gone();

  // Addressed to the peer's ring, and signalled.
  ibv_send_wr write_to(uint64_t position, std::span<ibv_sge> parts, std::optional<uint32_t> immediate) const;
  void post(ibv_send_wr& first);
  void expect_immediates(size_t count);
  // The span holds until the next call.
  std::span<const ibv_wc> completions(int most);
  // The device takes no more packets for it.
  void halt();

  void arm();
  void disarm();

  const Ring& ring() const { return ring_; }

 private:
  void connect(Unreachable& unreachable);
  void modify(ibv_qp_attr attributes, int mask);
  size_t read(void* place, size_t bytes);

  // They go in reverse, so the queue pair is gone before its memory is, and before the peer hears of it.
  const Port& port_;
  Socket socket_;
  Ring ring_;
  Owned<ibv_comp_channel> channel_;
  Watch events_;
  Owned<ibv_cq> queue_;
  Owned<ibv_qp> pair_;
  uint32_t first_packet_;
  Introduction peer_ = {};
  size_t heard_bytes_ = 0;
  std::array<ibv_wc, 32> completions_;
};

}  // namespace railwright::transport::rdma
