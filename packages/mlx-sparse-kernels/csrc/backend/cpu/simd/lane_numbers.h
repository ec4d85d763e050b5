// Real and complex numbers with an independent value in each of kCircuitLanes lanes.
#pragma once

#include "backend/cpu/runtime/circuit_kernels.h"
#include "backend/cpu/simd/vector.h"

namespace sparse::cpu {
namespace {
namespace circuit {

constexpr int kWidth = kLanes<double>, kVectors = kCircuitLanes / kWidth;
using Doubles = Vec<double, kWidth>;
using Bits = Vec<uint64_t, kWidth>;

struct Reals {
  Doubles vectors[kVectors];

  ALWAYS_INLINE double operator[](int lane) const { return vectors[lane / kWidth][lane % kWidth]; }
};

#define EACH_VECTOR(expression)                                      \
  Reals result;                                                      \
  UNROLLED                                                           \
  for (int i = 0; i < kVectors; ++i) result.vectors[i] = expression; \
  return result

ALWAYS_INLINE Reals all(double a) {
  EACH_VECTOR(a - Doubles{});
}
ALWAYS_INLINE Reals operator+(const Reals& a, const Reals& b) {
  EACH_VECTOR(a.vectors[i] + b.vectors[i]);
}
ALWAYS_INLINE Reals operator-(const Reals& a, const Reals& b) {
  EACH_VECTOR(a.vectors[i] - b.vectors[i]);
}
ALWAYS_INLINE Reals operator*(const Reals& a, const Reals& b) {
  EACH_VECTOR(a.vectors[i] * b.vectors[i]);
}
ALWAYS_INLINE Reals operator/(const Reals& a, const Reals& b) {
  EACH_VECTOR(a.vectors[i] / b.vectors[i]);
}
// Gives `a` if `b` is NaN.
ALWAYS_INLINE Reals larger(const Reals& a, const Reals& b) {
#if defined(__AVX512F__)
  // GCC would make a slower comparison and blend of the expression below.
  return {_mm512_maskz_max_pd(0xff, b.vectors[0], a.vectors[0])};
#else
  EACH_VECTOR(b.vectors[i] > a.vectors[i] ? b.vectors[i] : a.vectors[i]);
#endif
}
ALWAYS_INLINE Reals keep_bits(const Reals& a, uint64_t mask) {
  EACH_VECTOR(Doubles(Bits(a.vectors[i]) & mask));
}

template <int... Lane>
ALWAYS_INLINE Doubles
gather_vector(const double* const* from, int64_t at, std::integer_sequence<int, Lane...>) {
  return Doubles{from[Lane][at]...};
}
ALWAYS_INLINE Reals gather_reals(const double* const* from, int64_t at) {
  EACH_VECTOR(gather_vector(from + i * kWidth, at, std::make_integer_sequence<int, kWidth>()));
}

#undef EACH_VECTOR

ALWAYS_INLINE Reals magnitude(const Reals& a) {
  return keep_bits(a, ~uint64_t{0} >> 1);
}
ALWAYS_INLINE Reals conjugate(const Reals& a) {
  return a;
}
ALWAYS_INLINE Reals reciprocal(const Reals& a) {
  return all(1) / a;
}
// The power of two that brings a size between one and two, or as near as a double can.
ALWAYS_INLINE Reals unit_scale(const Reals& size) {
  return reciprocal(larger(keep_bits(size, uint64_t{0x7ff} << 52), all(0x1p-1022)));
}
// Zero, or NaN where `a` is not finite. Adding it keeps the NaN that a maximum loses.
ALWAYS_INLINE Reals nan_unless_finite(const Reals& a) {
  return a * all(0);
}

struct Complexes {
  Reals re, im;
};

ALWAYS_INLINE Complexes operator+(const Complexes& a, const Complexes& b) {
  return {a.re + b.re, a.im + b.im};
}
ALWAYS_INLINE Complexes operator-(const Complexes& a, const Complexes& b) {
  return {a.re - b.re, a.im - b.im};
}
ALWAYS_INLINE Complexes operator*(const Complexes& a, const Reals& b) {
  return {a.re * b, a.im * b};
}
ALWAYS_INLINE Complexes operator*(const Complexes& a, const Complexes& b) {
  return {a.re * b.re - a.im * b.im, a.re * b.im + a.im * b.re};
}
// Within a factor of 1.5 of the modulus.
ALWAYS_INLINE Reals magnitude(const Complexes& a) {
  return magnitude(a.re) + magnitude(a.im);
}
ALWAYS_INLINE Complexes conjugate(const Complexes& a) {
  return {a.re, all(0) - a.im};
}
// Scaled, so that the square neither overflows nor underflows.
ALWAYS_INLINE Complexes reciprocal(const Complexes& a) {
  const Reals scale = unit_scale(magnitude(a));
  const Complexes unit = conjugate(a) * scale;
  return unit * (scale / (unit.re * unit.re + unit.im * unit.im));
}

// Element `at` of an array for each lane, where complex numbers are pairs of doubles.
template <class Number>
ALWAYS_INLINE Number gather(const double* const* from, int64_t at) {
  if constexpr (std::is_same_v<Number, Reals>) {
    return gather_reals(from, at);
  } else {
    return {gather_reals(from, 2 * at), gather_reals(from, 2 * at + 1)};
  }
}

ALWAYS_INLINE void store_lane(double* to, int64_t at, const Reals& a, int lane) {
  to[at] = a[lane];
}
ALWAYS_INLINE void store_lane(double* to, int64_t at, const Complexes& a, int lane) {
  to[2 * at] = a.re[lane];
  to[2 * at + 1] = a.im[lane];
}
ALWAYS_INLINE void store_lanes(PerLane to, const Reals& a) {
  std::memcpy(to, &a, sizeof(a));
}

}  // namespace circuit
}  // namespace
}  // namespace sparse::cpu
