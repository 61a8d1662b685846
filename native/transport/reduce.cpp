#include "transport/reduce.hpp"

#include <algorithm>
#include <bit>
#include <limits>
#include <stdexcept>
#include <type_traits>

#ifdef __x86_64__
#include <immintrin.h>
#endif

// Inlined into its caller, a loop is vectorised for the caller's instruction set.
#define INLINED [[gnu::always_inline]] inline

namespace railwright::transport {
namespace {

// A format says how numbers are stored, and widens them to a type that the processor computes with.
template <typename T>
struct Plain {
  using Stored = T;
  INLINED static T load(T value) { return value; }
  INLINED static T store(T value) { return value; }
};

struct BrainFloat {
  using Stored = uint16_t;
  INLINED static float load(uint16_t bits) { return std::bit_cast<float>(uint32_t{bits} << 16); }
  // To the nearest, and to even on a tie. The one NaN that reaches here stays itself.
  INLINED static uint16_t store(float value) {
    const auto bits = std::bit_cast<uint32_t>(value);
    return static_cast<uint16_t>((bits + 0x7fff + (bits >> 16 & 1)) >> 16);
  }
};

#ifdef __aarch64__
using Half = __fp16;
#else
using Half = _Float16;
#endif

struct HalfFloat {
  using Stored = Half;
  INLINED static float load(Half value) { return value; }
  INLINED static Half store(float value) { return static_cast<Half>(value); }
};

// Which operand's NaN survives is up to the processor and the compiler, so none does.
template <typename T>
INLINED T with_one_nan(T value) {
  return value == value ? value : std::numeric_limits<T>::quiet_NaN();
}

template <Reduction how, std::integral T>
INLINED T combine(T a, T b) {
  // Unsigned and no narrower than int, so that overflow wraps round.
  using Wrapping = std::common_type_t<unsigned, std::make_unsigned_t<T>>;
  if constexpr (how == Reduction::kSum) return static_cast<T>(Wrapping(a) + Wrapping(b));
  if constexpr (how == Reduction::kProduct) return static_cast<T>(Wrapping(a) * Wrapping(b));
  return how == Reduction::kMin ? std::min(a, b) : std::max(a, b);
}

template <Reduction how, std::floating_point T>
INLINED T combine(T a, T b) {
  if constexpr (how == Reduction::kSum) return with_one_nan(a + b);
  if constexpr (how == Reduction::kProduct) return with_one_nan(a * b);
  // Picked from both sides, the two differ only for zeros of unlike sign, and -0 counts as the smaller.
  using Bits = std::conditional_t<sizeof(T) == 4, uint32_t, uint64_t>;
  constexpr bool least = how == Reduction::kMin;
  const auto one = std::bit_cast<Bits>((least ? a < b : a > b) ? a : b);
  const auto other = std::bit_cast<Bits>((least ? b < a : b > a) ? b : a);
  const T picked = std::bit_cast<T>(least ? one | other : one & other);
  return __builtin_isunordered(a, b) ? std::numeric_limits<T>::quiet_NaN() : picked;
}

template <typename Format, Reduction how>
INLINED void reduce_each(std::byte* out, const std::byte* a, const std::byte* b, size_t bytes) {
  using Stored = typename Format::Stored;
  auto* result = reinterpret_cast<Stored*>(out);
  const auto *x = reinterpret_cast<const Stored*>(a), *y = reinterpret_cast<const Stored*>(b);
  const size_t count = bytes / sizeof(Stored);
#pragma omp simd
  for (size_t i = 0; i < count; ++i) {
    result[i] = Format::store(combine<how>(Format::load(x[i]), Format::load(y[i])));
  }
}

// Integers are cut towards zero, as in NCCL.
template <typename Format>
INLINED void divide_each(std::byte* out, const std::byte* a, int32_t divisor, size_t bytes) {
  using Stored = typename Format::Stored;
  using Value = decltype(Format::load({}));
  auto* result = reinterpret_cast<Stored*>(out);
  const auto* x = reinterpret_cast<const Stored*>(a);
  const size_t count = bytes / sizeof(Stored);
#pragma omp simd
  for (size_t i = 0; i < count; ++i) {
    if constexpr (std::is_integral_v<Value>) {
      using Wide = std::common_type_t<Value, int32_t>;
      result[i] = static_cast<Stored>(x[i] / static_cast<Wide>(divisor));
    } else {
      result[i] = Format::store(with_one_nan(Format::load(x[i]) / static_cast<Value>(divisor)));
    }
  }
}

template <typename Format, Reduction how>
struct Baseline {
  static void reduce(std::byte* out, const std::byte* a, const std::byte* b, size_t bytes) {
    reduce_each<Format, how>(out, a, b, bytes);
  }
  static void divide(std::byte* out, const std::byte* a, int32_t divisor, size_t bytes) {
    divide_each<Format>(out, a, divisor, bytes);
  }
};

#ifdef __x86_64__
// Memory is the limit from here on, so AVX-512 has no kernels of its own.
#define AVX2 [[gnu::target("avx2,f16c")]]

template <typename Format, Reduction how>
struct Avx2 {
  AVX2 static void reduce(std::byte* out, const std::byte* a, const std::byte* b, size_t bytes) {
    reduce_each<Format, how>(out, a, b, bytes);
  }
  AVX2 static void divide(std::byte* out, const std::byte* a, int32_t divisor, size_t bytes) {
    divide_each<Format>(out, a, divisor, bytes);
  }
};

// Compilers convert halves one at a time, so blocks of them are widened by hand.
template <Reduction how>
struct Avx2<HalfFloat, how> {
  static constexpr size_t kBlock = 64, kBlockBytes = kBlock * sizeof(Half);
  struct Floats {
    alignas(32) float values[kBlock];
    std::byte* data() { return reinterpret_cast<std::byte*>(values); }
  };

  AVX2 INLINED static void widen(Floats& block, const std::byte* halves) {
    for (size_t i = 0; i < kBlock; i += 8) {
      const __m128i eight = _mm_loadu_si128(reinterpret_cast<const __m128i*>(halves + i * sizeof(Half)));
      _mm256_store_ps(block.values + i, _mm256_cvtph_ps(eight));
    }
  }
  AVX2 INLINED static void narrow(std::byte* halves, const Floats& block) {
    for (size_t i = 0; i < kBlock; i += 8) {
      const __m128i eight = _mm256_cvtps_ph(_mm256_load_ps(block.values + i), _MM_FROUND_TO_NEAREST_INT);
      _mm_storeu_si128(reinterpret_cast<__m128i*>(halves + i * sizeof(Half)), eight);
    }
  }
  AVX2 static void reduce(std::byte* out, const std::byte* a, const std::byte* b, size_t bytes) {
    size_t at = 0;
    for (Floats x, y; at + kBlockBytes <= bytes; at += kBlockBytes) {
      widen(x, a + at);
      widen(y, b + at);
      reduce_each<Plain<float>, how>(x.data(), x.data(), y.data(), sizeof x);
      narrow(out + at, x);
    }
    reduce_each<HalfFloat, how>(out + at, a + at, b + at, bytes - at);
  }
  AVX2 static void divide(std::byte* out, const std::byte* a, int32_t divisor, size_t bytes) {
    size_t at = 0;
    for (Floats x; at + kBlockBytes <= bytes; at += kBlockBytes) {
      widen(x, a + at);
      divide_each<Plain<float>>(x.data(), x.data(), divisor, sizeof x);
      narrow(out + at, x);
    }
    divide_each<HalfFloat>(out + at, a + at, divisor, bytes - at);
  }
};
#endif

template <typename Format, Reduction how>
Kernels of_width([[maybe_unused]] bool widest) {
#ifdef __x86_64__
  if (widest && __builtin_cpu_supports("avx2") && __builtin_cpu_supports("f16c")) {
    return {Avx2<Format, how>::reduce, Avx2<Format, Reduction::kSum>::divide};
  }
#endif
  return {Baseline<Format, how>::reduce, Baseline<Format, Reduction::kSum>::divide};
}

template <typename Format>
Kernels of_format(Reduction reduction, bool widest) {
  switch (reduction) {
    case Reduction::kSum:
      return of_width<Format, Reduction::kSum>(widest);
    case Reduction::kProduct:
      return of_width<Format, Reduction::kProduct>(widest);
    case Reduction::kMin:
      return of_width<Format, Reduction::kMin>(widest);
    case Reduction::kMax:
      return of_width<Format, Reduction::kMax>(widest);
  }
  throw std::invalid_argument("unknown reduction");
}

}  // namespace

Kernels kernels_for(Type type, Reduction reduction, bool widest) {
  switch (type) {
    case Type::kI8:
      return of_format<Plain<int8_t>>(reduction, widest);
    case Type::kU8:
      return of_format<Plain<uint8_t>>(reduction, widest);
    case Type::kI16:
      return of_format<Plain<int16_t>>(reduction, widest);
    case Type::kU16:
      return of_format<Plain<uint16_t>>(reduction, widest);
    case Type::kI32:
      return of_format<Plain<int32_t>>(reduction, widest);
    case Type::kU32:
      return of_format<Plain<uint32_t>>(reduction, widest);
    case Type::kI64:
      return of_format<Plain<int64_t>>(reduction, widest);
    case Type::kU64:
      return of_format<Plain<uint64_t>>(reduction, widest);
    case Type::kF16:
      return of_format<HalfFloat>(reduction, widest);
    case Type::kBF16:
      return of_format<BrainFloat>(reduction, widest);
    case Type::kF32:
      return of_format<Plain<float>>(reduction, widest);
    case Type::kF64:
      return of_format<Plain<double>>(reduction, widest);
  }
  throw std::invalid_argument("unknown type");
}

}  // namespace railwright::transport
