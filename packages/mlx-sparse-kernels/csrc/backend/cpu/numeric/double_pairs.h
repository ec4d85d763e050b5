// Products in double precision with stored entries, two at a time. Gathers set their pace, so wider
// vectors would gain nothing.
#pragma once

#include <cstdint>
#include <cstring>

#if defined(__SSE2__)
#include <emmintrin.h>
#endif

namespace sparse::cpu {

using DoublePair = double __attribute__((vector_size(16)));

inline DoublePair pair_at(const double* from) {
  DoublePair pair;
  std::memcpy(&pair, from, sizeof(pair));
  return pair;
}

inline DoublePair pair_at(const float* from) {
#if defined(__SSE2__)
  // GCC would convert them one by one.
  return _mm_cvtps_pd(_mm_castsi128_ps(_mm_loadl_epi64(reinterpret_cast<const __m128i*>(from))));
#else
  return DoublePair{from[0], from[1]};
#endif
}

// Adds four terms values[i] x[indices[i]] to two pairs. Loads are the limit, so several indices are
// read at once.
template <class Index, class Value>
inline void add_four_terms(
    const Index* indices, const Value* values, const double* x, DoublePair* sums) {
  constexpr int kBits = 8 * sizeof(Index), kPacked = 64 / kBits;
  const auto at = [=](int i) {
    uint64_t packed;
    std::memcpy(&packed, indices + i / kPacked * kPacked, sizeof(packed));
    return x[packed >> i % kPacked * kBits & ((uint64_t{1} << kBits) - 1)];
  };
  sums[0] += pair_at(values) * DoublePair{at(0), at(1)};
  sums[1] += pair_at(values + 2) * DoublePair{at(2), at(3)};
}

// The sum of the terms from p to end.
template <class Index, class Value>
inline double row_times(
    const Index* indices, const Value* values, int64_t p, int64_t end, const double* x) {
  DoublePair sums[2] = {};
  for (; p + 4 <= end; p += 4) add_four_terms(indices + p, values + p, x, sums);
  const DoublePair halves = sums[0] + sums[1];
  double sum = halves[0] + halves[1];
  for (; p < end; ++p) sum += values[p] * x[indices[p]];
  return sum;
}

}  // namespace sparse::cpu
