// Vector types for the instruction set of this translation unit, and loads and stores that convert
// to and from the type that sums are kept in.
//
// Everything under simd/ is in an anonymous namespace and calls no function template of the
// standard library: the linker could otherwise give the baseline an AVX copy of a shared symbol.
#pragma once

#include <cstring>
#include <type_traits>
#include <utility>

#if defined(__F16C__)
#include <immintrin.h>
#elif defined(__aarch64__)
#include <arm_neon.h>
#endif

#include "backend/cpu/runtime/kernels.h"

#define ALWAYS_INLINE inline __attribute__((always_inline))
#define UNROLLED _Pragma("GCC unroll 16")

namespace sparse::cpu {
namespace {

#if defined(__AVX512F__)
constexpr int kVectorBytes = 64, kRegisters = 32;
#elif defined(__AVX2__)
constexpr int kVectorBytes = 32, kRegisters = 16;
#elif defined(__aarch64__)
constexpr int kVectorBytes = 16, kRegisters = 32;
#else
constexpr int kVectorBytes = 16, kRegisters = 16;
#endif

struct Half {
  uint16_t bits;
};
struct BFloat {
  uint16_t bits;
};
struct Complex {
  float re, im;
};

template <class T>
constexpr bool kIsComplex = std::is_same_v<T, Complex>;
template <class T>
constexpr bool kIsHalf = sizeof(T) == 2;
template <class T>
constexpr int kParts = kIsComplex<T> ? 2 : 1;

// What sums are kept in, and what one real is stored as.
template <class T>
using Real = std::conditional_t<std::is_same_v<T, double>, double, float>;
template <class T>
using Part = std::conditional_t<kIsComplex<T>, float, T>;

template <class T>
constexpr int kLanes = kVectorBytes / sizeof(Real<T>);

template <class S, int N>
struct VectorOf {
  typedef S type __attribute__((vector_size(N * sizeof(S))));
};
template <class S>
struct VectorOf<S, 1> {
  using type = S;
};
template <class S, int N>
using Vec = typename VectorOf<S, N>::type;

template <class A>
constexpr A lesser(A a, A b) {
  return b < a ? b : a;
}

template <class To, class From>
ALWAYS_INLINE To bits_as(From from) {
  To to{};
  std::memcpy(&to, &from, lesser(sizeof(To), sizeof(From)));
  return to;
}

template <class S, int N, class From>
ALWAYS_INLINE Vec<S, N> convert(From from) {
  if constexpr (N == 1) {
    return static_cast<S>(from);
  } else {
    return __builtin_convertvector(from, Vec<S, N>);
  }
}

template <int N>
ALWAYS_INLINE Vec<float, N> widen_half(Vec<uint16_t, N> half) {
  using Floats = Vec<float, N>;
#if defined(__F16C__)
#if defined(__AVX512F__)
  if constexpr (N == 16) return _mm512_maskz_cvtph_ps(0xffff, bits_as<__m256i>(half));
#endif
  if constexpr (N == 8) return _mm256_cvtph_ps(bits_as<__m128i>(half));
  if constexpr (N <= 4) return bits_as<Floats>(_mm_cvtph_ps(bits_as<__m128i>(half)));
#elif defined(__aarch64__)
  return bits_as<Floats>(vcvt_f32_f16(bits_as<float16x4_t>(half)));
#else
  using Words = Vec<uint32_t, N>;
  const Words word = convert<uint32_t, N>(half);
  const Words shifted = (word & 0x7fff) << 13;
  // Multiplying by 2^112 moves the exponent's bias from 15 to 127 and normalizes subnormals.
  const Words finite = bits_as<Words>(bits_as<Floats>(shifted) * 0x1p112f);
  const Words magnitude = shifted >= 0x0f800000 ? shifted | 0x7f800000 : finite;
  return bits_as<Floats>(magnitude | (word & 0x8000) << 16);
#endif
}

// Rounds to nearest, ties to even.
template <int N>
ALWAYS_INLINE Vec<uint16_t, N> narrow_half(Vec<float, N> value) {
  using Halves = Vec<uint16_t, N>;
#if defined(__F16C__)
#if defined(__AVX512F__)
  if constexpr (N == 16) return bits_as<Halves>(_mm512_maskz_cvtps_ph(0xffff, value, 0));
#endif
  if constexpr (N == 8) return bits_as<Halves>(_mm256_cvtps_ph(value, 0));
  if constexpr (N <= 4) return bits_as<Halves>(_mm_cvtps_ph(bits_as<__m128>(value), 0));
#elif defined(__aarch64__)
  return bits_as<Halves>(vcvt_f16_f32(bits_as<float32x4_t>(value)));
#else
  using Words = Vec<uint32_t, N>;
  const Words word = bits_as<Words>(value), size = word & 0x7fffffff;
  // Floats near 0.5 are as far apart as subnormal halves, so the addition does the rounding.
  const Words subnormal = bits_as<Words>(bits_as<Vec<float, N>>(size) + 0.5f) - 0x3f000000;
  const Words normal = (size - 0x38000000 + 0xfff + (size >> 13 & 1)) >> 13;
  Words half = size < 0x38800000 ? subnormal : normal;
  half = size >= 0x47800000 ? Words{} + 0x7c00 : half;
  half = size > 0x7f800000 ? Words{} + 0x7e00 : half;
  return bits_as<Halves>(convert<uint16_t, N>(half | (word >> 16 & 0x8000)));
#endif
}

template <int N, class S>
ALWAYS_INLINE Vec<Real<S>, N> load(const S* from) {
  Vec<std::conditional_t<kIsHalf<S>, uint16_t, S>, N> raw;
  std::memcpy(&raw, from, sizeof(raw));
  if constexpr (std::is_same_v<S, Half>) {
    return widen_half<N>(raw);
  } else if constexpr (std::is_same_v<S, BFloat>) {
    return bits_as<Vec<float, N>>(convert<uint32_t, N>(raw) << 16);
  } else {
    return raw;
  }
}

template <int N, class S>
ALWAYS_INLINE void store(S* to, Vec<Real<S>, N> value) {
  if constexpr (std::is_same_v<S, Half>) {
    const auto half = narrow_half<N>(value);
    std::memcpy(to, &half, sizeof(half));
  } else if constexpr (std::is_same_v<S, BFloat>) {
    const auto word = bits_as<Vec<uint32_t, N>>(value);
    const auto rounded = value != value ? word | 0x400000 : word + 0x7fff + (word >> 16 & 1);
    const auto half = convert<uint16_t, N>(rounded >> 16);
    std::memcpy(to, &half, sizeof(half));
  } else {
    std::memcpy(to, &value, sizeof(value));
  }
}

// Stores sums at element `at` of `out`, which holds values or else reals that are not yet rounded.
template <int N, class T>
ALWAYS_INLINE void store_sums(void* out, bool out_is_real, int64_t at, Vec<Real<T>, N> sums) {
  if (kIsHalf<T> && out_is_real) return store<N>(static_cast<Real<T>*>(out) + at, sums);
  store<N>(static_cast<Part<T>*>(out) + at, sums);
}

template <int N>
using Count = std::integral_constant<int, N>;

// Calls body(Count<count>) for 1 <= count <= Max.
template <int Max, class Body>
ALWAYS_INLINE void with_count(int count, Body body) {
  if constexpr (Max > 1) {
    if (count < Max) return with_count<Max - 1>(count, body);
  }
  body(Count<Max>{});
}

// Calls body(Count<N>) for the widest vector, from Max lanes down to Min, that fits in `width`.
// A row then needs no scalar tail: its last vector steps back to overlap the one before.
template <int Max, int Min = 1, class Body>
ALWAYS_INLINE void with_lanes(int64_t width, Body body) {
  if constexpr (Max > Min) {
    if (width < Max) return with_lanes<Max / 2, Min>(width, body);
  }
  body(Count<Max>{});
}

// Copies `size` reals, widening or rounding them.
template <class From, class To>
ALWAYS_INLINE void copy_reals(const From* from, int64_t size, To* to) {
  constexpr int N = kLanes<From>;
  if (size < N) {
    for (int64_t i = 0; i < size; ++i) store<1>(to + i, load<1>(from + i));
    return;
  }
  for (int64_t i = 0; i < size; i += N) {
    const int64_t at = lesser(i, size - N);
    store<N>(to + at, load<N>(from + at));
  }
}

template <class S, int N>
ALWAYS_INLINE auto fold_halves(Vec<S, N> vector) {
  if constexpr (N == 2) {
    return vector[0] + vector[1];
  } else {
    return [&]<int... I>(std::integer_sequence<int, I...>) {
      return __builtin_shufflevector(vector, vector, I...) +
             __builtin_shufflevector(vector, vector, (I + N / 2)...);
    }(std::make_integer_sequence<int, N / 2>{});
  }
}

// Adds lanes together until `Keep` are left; lane i of the result sums those that are i mod Keep.
template <class S, int N, int Keep = 1>
ALWAYS_INLINE Vec<S, Keep> fold(Vec<S, N> vector) {
  if constexpr (N == Keep) {
    return vector;
  } else {
    return fold<S, N / 2, Keep>(fold_halves<S, N>(vector));
  }
}

// Multiplies interleaved complex numbers by i: (re, im) becomes (-im, re).
template <int N>
ALWAYS_INLINE Vec<float, N> times_i(Vec<float, N> vector) {
  return [&]<int... I>(std::integer_sequence<int, I...>) {
    return __builtin_shufflevector(vector, vector, (I ^ 1)...) *
           Vec<float, N>{(I % 2 ? 1.0f : -1.0f)...};
  }(std::make_integer_sequence<int, N>{});
}

// Keeps the compiler from loading a vector again for each instruction that uses it.
template <class Vector>
ALWAYS_INLINE void keep_in_register([[maybe_unused]] Vector& vector) {
#if defined(__x86_64__)
  asm("" : "+v"(vector));
#endif
}

// The rows of a matrix of T, read as reals.
template <class T>
struct RealRows {
  explicit RealRows(Rows rows)
      : data(static_cast<const Part<T>*>(rows.data)), stride(rows.stride * kParts<T>) {}
  const Part<T>* operator[](int64_t row) const { return data + row * stride; }

  const Part<T>* data;
  int64_t stride;
};

// Asks for every cache line of a row, which need not start on one.
template <class S>
ALWAYS_INLINE void prefetch_row(const S* row, int64_t size) {
  for (int64_t i = 0; i < size; i += kCacheLine / sizeof(S)) __builtin_prefetch(row + i);
  __builtin_prefetch(row + size - 1);
}

// A long sum is a sum of sums of this many terms.
constexpr int64_t kSegmentTerms = kLongSum / 4;

// How many entries ahead a row is asked for.
constexpr int kPrefetchDistance = 12;

}  // namespace
}  // namespace sparse::cpu
