// Sparse times sparse, where neighbouring rows have the same columns. The lanes of a vector take a
// group of such rows of the left factor, and a group of the right factor's is added in one pass.
#include "backend/cpu/runtime/block_kernels.h"
#include "backend/cpu/simd/row_groups.h"

namespace sparse::cpu {
namespace {

constexpr int kMostRightRows = 6;

// For each of K rows, line[column] += factor * value, where the line and each factor have N lanes.
// `factor(k, lane)` gives the latter.
template <int K, int N, class T, class Factor>
ALWAYS_INLINE void add_rows(
    Factor factor, const int32_t* columns, const T* values, int64_t length, int32_t used, T* line) {
  constexpr int W = lesser(N, kLanes<T>);
  for (int first = 0; first < used; first += W) {
    Vec<T, W> factors[K];
    UNROLLED
    for (int k = 0; k < K; ++k) {
      factors[k] = [&]<int... I>(std::integer_sequence<int, I...>) {
        return Vec<T, W>{factor(k, first + I)...};
      }(std::make_integer_sequence<int, W>{});
    }
    for (int64_t q = 0; q < length; ++q) {
      T* const slot = line + int64_t{columns[q]} * N + first;
      Vec<T, W> sum = load<W>(slot);
      UNROLLED
      for (int k = 0; k < K; ++k) sum += factors[k] * values[k * length + q];
      store<W>(slot, sum);
    }
  }
}

template <int N, class T>
void block_rows(const BlockProductPiece& piece) {
  const Compressed mask = piece.mask, left = piece.left, right = piece.right;
  const T* const left_values = static_cast<const T*>(piece.left_values);
  const T* const right_values = static_cast<const T*>(piece.right_values);
  T *const line = static_cast<T*>(piece.line), *const out = static_cast<T*>(piece.out);
  const auto position = [](const Compressed& pattern, int64_t p) {
    return pattern.order ? pattern.order[p] : p;
  };

  for (int32_t row = 0, rows; row < mask.rows; row += rows) {
    rows = group_size(left, row, RowReuse::same, N);
    // What lands outside the mask is never read.
    for (int64_t p = mask.indptr[row]; p < mask.indptr[row + rows]; ++p) {
      std::memset(line + int64_t{mask.indices[p]} * N, 0, N * sizeof(T));
    }
    const int64_t begin = left.indptr[row], end = left.indptr[row + 1];
    // Spare lanes repeat the last row.
    int64_t offsets[N];
    for (int lane = 0; lane < N; ++lane) offsets[lane] = lesser(lane, rows - 1) * (end - begin);
    for (int64_t p = begin, count; p < end; p += count) {
      const int32_t k = left.indices[p];
      const int64_t most = lesser<int64_t>(kMostRightRows, end - p);
      for (count = 1; count < most; ++count) {
        if (left.indices[p + count] != k + count || right.reuse[k + count] != RowReuse::same) break;
      }
      const auto factor = [&](int i, int lane) {
        return left_values[position(left, p + i + offsets[lane])];
      };
      const int32_t first = right.indptr[k], length = right.indptr[k + 1] - first;
      with_count<kMostRightRows>(count, [&]<int K>(Count<K>) {
        add_rows<K, N>(factor, right.indices + first, right_values + first, length, rows, line);
      });
    }
    for (int lane = 0; lane < rows; ++lane) {
      for (int64_t p = mask.indptr[row + lane]; p < mask.indptr[row + lane + 1]; ++p) {
        out[position(mask, p)] = line[int64_t{mask.indices[p]} * N + lane];
      }
    }
  }
}

template <class T>
void block_spgemm(const BlockProductPiece& piece) {
  piece.lanes == 4 ? block_rows<4, T>(piece) : block_rows<kBlockLanes, T>(piece);
}

constexpr BlockKernels kFloat{block_spgemm<float>}, kDouble{block_spgemm<double>};

}  // namespace

template <>
const BlockKernels& compiled_kernels<BlockKernels, InstructionSet::INSTRUCTION_SET>(
    ValueType type) {
  return type == ValueType::float64 ? kDouble : kFloat;
}

}  // namespace sparse::cpu
