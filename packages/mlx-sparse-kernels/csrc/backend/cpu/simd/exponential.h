// Powers of two, for attention and the activations.
#pragma once

#include "backend/cpu/simd/vector.h"

namespace sparse::cpu {
namespace {

template <class R>
using Full = Vec<R, kLanes<R>>;

template <class R>
ALWAYS_INLINE Full<R> splat(R value) {
  return value - Full<R>{};
}

// b if either is NaN.
template <class V>
ALWAYS_INLINE V greater(V a, V b) {
  return a > b ? a : b;
}

template <class R>
constexpr R kLowest = std::is_same_v<R, float> ? -__FLT_MAX__ : -__DBL_MAX__;

// 2^f for f in [-1/2, 1/2]: a minimax fit with a relative error of 1e-7, or Taylor's series.
template <class R>
ALWAYS_INLINE Full<R> exp2_fraction(Full<R> f) {
  if constexpr (std::is_same_v<R, float>) {
    auto p = f * 0.00132647499f + 0.00967152062f;
    p = p * f + 0.0555073376f;
    p = p * f + 0.24022242f;
    p = p * f + 0.693146978f;
    return p * f + 1.0f;
  } else {
    auto p = splat(1.0);
    UNROLLED
    for (int n = 13; n > 0; --n) p = p * (f * (0.6931471805599453 / n)) + 1.0;
    return p;
  }
}

// 2^x for x that is at most about zero. Subnormal results are zero, and NaN stays NaN.
template <class R>
ALWAYS_INLINE Full<R> exp2_negative(Full<R> x) {
  constexpr bool kSingle = std::is_same_v<R, float>;
  constexpr R kLeast = kSingle ? -126 : -1022;
#if defined(__AVX512F__)
  if constexpr (kSingle) {
    // scalef rounds x down by itself, so this fit, which is as close, is for f in [0, 1).
    const Full<R> f = _mm512_maskz_reduce_ps(0xffff, x, _MM_FROUND_TO_NEG_INF | _MM_FROUND_NO_EXC);
    auto p = f * 0.00186715135f + 0.00901698507f;
    p = p * f + 0.0557999462f;
    p = p * f + 0.240164444f;
    p = p * f + 0.693151295f;
    const __mmask16 normal = _mm512_cmp_ps_mask(x, splat(kLeast), _CMP_NLT_UQ);
    return _mm512_maskz_scalef_ps(normal, p * f + 1.0f, x);
  }
#endif
  // Adding this rounds x, and leaves the biased exponent of its power in the lowest bits.
  constexpr R kRound = (kSingle ? 0x1.8p23 : 0x1.8p52) + 1 - kLeast;
  using Words = Vec<std::conditional_t<kSingle, uint32_t, uint64_t>, kLanes<R>>;
  const Full<R> shifted = x + kRound;
  const auto power = bits_as<Full<R>>(bits_as<Words>(shifted) << (kSingle ? 23 : 52));
  return x < kLeast ? Full<R>{} : exp2_fraction<R>(x - (shifted - kRound)) * power;
}

}  // namespace
}  // namespace sparse::cpu
