// Arithmetic on buffers. Each reduction gives the same bits whichever operand comes first, even for NaNs and
// signed zeros, and on any processor. So ranks that swap their data agree on the result.
#pragma once

#include <cstddef>
#include <cstdint>

namespace railwright::transport {

enum class Type : uint8_t { kI8, kU8, kI16, kU16, kI32, kU32, kI64, kU64, kF16, kBF16, kF32, kF64 };
enum class Reduction : uint8_t { kSum, kProduct, kMin, kMax };

// `out` may be the same as an operand, but may not overlap one otherwise.
using Reduce = void (*)(std::byte* out, const std::byte* a, const std::byte* b, size_t bytes);
using Divide = void (*)(std::byte* out, const std::byte* a, int32_t divisor, size_t bytes);

struct Kernels {
  Reduce reduce;
  Divide divide;
};

// With `widest`, the widest vectors that this processor has. Otherwise those that every one of its kind has.
Kernels kernels_for(Type type, Reduction reduction, bool widest = true);

}  // namespace railwright::transport
