// The values of one piece of a product.
#pragma once

#include "backend/cpu/simd/vector.h"

namespace sparse::cpu {
namespace {

// The piece's values as contiguous reals, so that the loops below need one form. Gathering them in
// a loop of its own also lets the processor overlap the cache misses.
template <class T>
const Real<T>* piece_values(const SpmmPiece& piece, Real<T>* buffer) {
  const int32_t begin = piece.pattern.indptr[0];
  const int32_t count = piece.pattern.indptr[piece.pattern.rows] - begin;
  const auto* values = static_cast<const Part<T>*>(piece.values);
  constexpr int P = kParts<T>;
  if (values == nullptr) {
    for (int32_t i = 0; i < count * P; ++i) buffer[i] = i % P == 0;
  } else if (const int32_t* order = piece.pattern.order) {
    for (int32_t i = 0; i < count; ++i) {
      store<P>(buffer + i * P, load<P>(values + int64_t{order[begin + i]} * P));
    }
  } else if constexpr (kIsHalf<T>) {
    copy_reals(values + begin, count, buffer);
  } else {
    return values + int64_t{begin} * P;
  }
  return buffer;
}

}  // namespace
}  // namespace sparse::cpu
