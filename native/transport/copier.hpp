// Copies into memory that another core will read, in whichever of two ways is faster here and now.
//
// If the cores share a cache, ordinary stores are. If they do not, as on two sockets or chiplets, each such
// store must first take its line back from the reader, and stores that bypass the cache are twice as fast. A
// virtual machine's cores move without notice, so the two ways are timed as they are used.
#pragma once

#include <algorithm>
#include <cstring>

#include "transport/wire.hpp"

#ifdef __x86_64__
#include <emmintrin.h>
#endif

namespace railwright::transport {

class Copier {
 public:
  bool streams() const { return cost_s_[kCached] > kMargin * cost_s_[kStreamed] && cost_s_[kStreamed] > 0; }

  // `target` is aligned to a cache line.
  void copy(std::byte* target, const std::byte* source, size_t bytes) {
    if (!kCanStream || bytes < kLeastTimedBytes) return void(std::memcpy(target, source, bytes));
    const bool tries_other = ++copies_ % kCopiesPerTrial == 0;
    const Way way = streams() != tries_other ? kStreamed : kCached;
    const Time began = Clock::now();
    if (way == kStreamed)
      stream(target, source, bytes);
    else
      std::memcpy(target, source, bytes);
    // One copy that was interrupted must not turn the choice.
    const double cost_s = Seconds(Clock::now() - began).count() / double(bytes);
    cost_s_[way] = cost_s_[way] > 0 ? std::clamp(cost_s, cost_s_[way] / 2, cost_s_[way] * 1.25) : cost_s;
  }

 private:
  enum Way { kCached, kStreamed };
  static constexpr size_t kLeastTimedBytes = 32 * kKiB, kCopiesPerTrial = 61;
  // The reader pays for streaming too, by reading from memory, and that is not timed.
  static constexpr double kMargin = 1.5;

#ifdef __x86_64__
  static constexpr bool kCanStream = true;
  static void stream(std::byte* target, const std::byte* source, size_t bytes) {
    size_t at = 0;
    for (; at + sizeof(__m128i) <= bytes; at += sizeof(__m128i)) {
      _mm_stream_si128(reinterpret_cast<__m128i*>(target + at),
                       _mm_loadu_si128(reinterpret_cast<const __m128i*>(source + at)));
    }
    std::memcpy(target + at, source + at, bytes - at);
    _mm_sfence();
  }
#else
  static constexpr bool kCanStream = false;
  static void stream(std::byte*, const std::byte*, size_t) {}
#endif

  std::array<double, 2> cost_s_ = {};  // of a byte
  uint64_t copies_ = 0;
};

}  // namespace railwright::transport
