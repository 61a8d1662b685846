// What ranks say to each other, on any kind of path. All ranks of a job have one byte order.
#pragma once

#include <array>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <span>

namespace railwright::transport {

using Clock = std::chrono::steady_clock;
using Time = Clock::time_point;
using Seconds = std::chrono::duration<double>;
using Bytes = std::span<const std::byte>;

constexpr size_t kKiB = 1024, kMiB = kKiB * kKiB;
// Ranks of different versions refuse each other when they meet.
constexpr uint8_t kWireVersion = 1;
constexpr size_t kMaxSegmentBytes = 512 * kKiB;
// Segments begin at multiples of this, so no number is ever cut in two.
constexpr size_t kGrainBytes = 64;
constexpr size_t kMaxRails = 16;

constexpr size_t round_up(size_t bytes, size_t unit) { return (bytes + unit - 1) / unit * unit; }

// What all ranks must agree on in a call. The numbers mean something to Python alone.
struct Signature {
  uint64_t count = 0;
  uint32_t root = 0;
  uint8_t collective = 0, type = 0, reduction = 0, algorithm = 0;

  bool operator==(const Signature&) const = default;
};

enum class Kind : uint8_t {
  kData,     // a segment of a message, at `offset`
  kGrant,    // the message may be sent up to `offset`; the payload, if any, is a Window
  kAsk,      // the message, which is `offset` bytes long, needs a grant
  kRefund,   // `offset` bytes of the allowance are free again
  kProbe,    // the sender has waited long in this call, and wants a status
  kStatus,   // the sender has begun `sequence` collectives; the payload is the Failure that it suspects
  kGoodbye,  // the sender is about to close its paths, which is then no fault of theirs
  kAbort,    // the payload is the Failure that ended the group
};

enum Flag : uint8_t {
  kLast = 1,    // the segment ends its message
  kEager = 2,   // it is paid from the allowance, not granted
  kPlaced = 4,  // its payload does not follow, but was written straight into a Window
  kFenced = 8,  // it is sent again, and its first copy may yet be written into a Window by `lost_lane`
};

struct Header {
  Kind kind = Kind::kData;
  uint8_t flags = 0;
  uint8_t version = kWireVersion;
  uint8_t lost_lane = 0;
  uint32_t length = 0;    // of the payload
  uint32_t channel = 0;   // 0 for collectives, or else one more than the tag of a send
  uint32_t message = 0;   // counts a call's messages from one rank to another
  uint64_t sequence = 0;  // counts a channel's calls, from 1
  uint64_t offset = 0;
  uint64_t number = 0;  // counts the frames from one rank to another, over all paths
  Signature call = {};

  bool is_well_formed() const {
    return version == kWireVersion && kind <= Kind::kAbort && length <= kMaxSegmentBytes;
  }
};
static_assert(sizeof(Header) == 56);

// Where a message ends up. Its first `ready_bytes` may be put there without the receiver's help.
struct Window {
  uint64_t address = 0;
  uint64_t ready_bytes = 0;
  std::array<uint32_t, kMaxRails> keys = {};  // the remote key on each RDMA device
};

enum class Cause : uint32_t {
  kNone,
  kDead,       // the ranks' connections closed
  kSilent,     // they do not answer
  kAbsent,     // they answer, but have not made the call
  kStalled,    // they have made it, and yet nothing arrives
  kMismatch,   // they made the call `theirs`, and the witness `ours`
  kLength,     // their message is not of the length that the witness expects
  kMalformed,  // they broke the protocol
  kAborted,    // they gave up
};

struct Failure {
  Cause cause = Cause::kNone;
  int32_t witness = 0;
  uint32_t hops = 0;  // how many ranks a suspicion has passed through
  uint32_t channel = 0;
  uint64_t sequence = 0;
  uint64_t count = 0;  // of culprits, of whom the first few are named
  std::array<int32_t, 8> ranks = {};
  Signature ours = {}, theirs = {};

  void blame(int32_t rank) {
    if (count < ranks.size()) ranks[count] = rank;
    ++count;
  }
};

template <typename T>
Bytes bytes_of(const T& record) {
  return std::as_bytes(std::span(&record, 1));
}

}  // namespace railwright::transport
