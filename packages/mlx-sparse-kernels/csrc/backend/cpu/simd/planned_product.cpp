// Sparse times sparse without reading a column of the right factor or of the product.
#include "backend/cpu/runtime/planned_product_kernels.h"
#include "backend/cpu/simd/vector.h"

namespace sparse::cpu {
namespace {

#if defined(__AVX512VL__)
constexpr int kMostVectors = 8;

// Adds the factor times the next values to the lanes that are hit. Masked loads are slow on some
// processors, so they are left to the values' `end`; the empty statement keeps the compiler to
// that.
ALWAYS_INLINE void add_terms(
    Vec<double, 8>& sums, double factor, const double* from, const double* end, __mmask8 hits) {
  auto next = end - from >= 8 ? _mm512_loadu_pd(from)
                              : _mm512_maskz_loadu_pd((1 << (end - from)) - 1, from);
  asm("" : "+v"(next));
  const auto terms = _mm512_maskz_expand_pd(hits, next);
  sums = _mm512_mask3_fmadd_pd(_mm512_set1_pd(factor), terms, sums, hits);
}

ALWAYS_INLINE void add_terms(
    Vec<float, 8>& sums, float factor, const float* from, const float* end, __mmask8 hits) {
  auto next = end - from >= 8 ? _mm256_loadu_ps(from)
                              : _mm256_maskz_loadu_ps((1 << (end - from)) - 1, from);
  asm("" : "+v"(next));
  const auto terms = _mm256_maskz_expand_ps(hits, next);
  sums = _mm256_mask3_fmadd_ps(_mm256_set1_ps(factor), terms, sums, hits);
}

ALWAYS_INLINE void store_lanes(double* to, __mmask8 used, Vec<double, 8> sums) {
  _mm512_mask_storeu_pd(to, used, sums);
}

ALWAYS_INLINE void store_lanes(float* to, __mmask8 used, Vec<float, 8> sums) {
  _mm256_mask_storeu_ps(to, used, sums);
}

template <class T>
void multiply(const PlannedProductPiece& piece) {
  const Compressed product = piece.product, left = piece.left, right = piece.right;
  const auto* const left_values = static_cast<const T*>(piece.left_values);
  const auto* const right_values = static_cast<const T*>(piece.right_values);
  const uint8_t* row_hits = piece.hits;
  for (int32_t row = 0; row < product.rows; ++row) {
    const int64_t length = product.indptr[row + 1] - product.indptr[row], bytes = (length + 7) / 8;
    const int64_t begin = left.indptr[row], end = left.indptr[row + 1];
    T* const out = static_cast<T*>(piece.out) + product.indptr[row];
    // N vectors of the row, which follow `done` others.
    const auto sum_vectors = [&]<int N>(Count<N>, int64_t done) __attribute__((always_inline)) {
      Vec<T, 8> sums[N] = {};
      const uint8_t* hits = row_hits;
      for (int64_t p = begin; p < end; ++p, hits += bytes) {
        const T* from = right_values + right.indptr[left.indices[p]];
        for (int64_t i = 0; i < done; i += 8) {
          uint64_t word;
          std::memcpy(&word, hits + i, 8);
          from += __builtin_popcountll(word);
        }
        UNROLLED
        for (int i = 0; i < N; ++i) {
          add_terms(sums[i], left_values[p], from, right_values + right.size, hits[done + i]);
          from += __builtin_popcount(hits[done + i]);
        }
      }
      UNROLLED
      for (int i = 0; i < N; ++i) {
        const int64_t first = 8 * (done + i), count = length - first;
        store_lanes(out + first, i < N - 1 || count >= 8 ? 0xff : (1 << count) - 1, sums[i]);
      }
    };
    if (bytes == 1) {
      sum_vectors(Count<1>{}, 0);
    } else if (bytes == 2) {
      sum_vectors(Count<2>{}, 0);
    } else {
      for (int64_t done = 0; done < bytes; done += kMostVectors) {
        with_count<kMostVectors>(
            bytes - done < kMostVectors ? bytes - done : kMostVectors,
            [&](auto count) { sum_vectors(count, done); });
      }
    }
    row_hits += bytes * (end - begin);
  }
}

constexpr PlannedProductKernels kFloat32{multiply<float>}, kFloat64{multiply<double>};
#else
constexpr PlannedProductKernels kFloat32{}, kFloat64{};
#endif

}  // namespace

template <>
const PlannedProductKernels&
compiled_kernels<PlannedProductKernels, InstructionSet::INSTRUCTION_SET>(ValueType type) {
  return type == ValueType::float64 ? kFloat64 : kFloat32;
}

}  // namespace sparse::cpu
