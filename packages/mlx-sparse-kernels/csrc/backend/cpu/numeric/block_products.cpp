#include "backend/cpu/numeric/block_products.h"

#include <cstring>

#include "backend/cpu/runtime/block_kernels.h"
#include "backend/cpu/runtime/partition.h"
#include "backend/cpu/runtime/thread_pool.h"

namespace sparse::cpu {
namespace {

// The average number of neighbouring rows with the same columns. Empty rows do not count.
double rows_in_a_group(const Compressed& pattern) {
  if (pattern.reuse == nullptr) return 1;
  const int64_t same = std::count(pattern.reuse, pattern.reuse + pattern.rows, RowReuse::same);
  if (same == 0) return 1;
  int64_t used = 0;
  for (int32_t row = 0; row < pattern.rows; ++row) {
    used += pattern.indptr[row + 1] > pattern.indptr[row];
  }
  return 1.0 * used / (used - same);
}

bool rows_are_short(const Compressed& pattern) {
  const auto is_long = [](int32_t start, int32_t stop) { return stop - start > kLongSum; };
  const int32_t* end = pattern.indptr + pattern.rows + 1;
  return std::adjacent_find(pattern.indptr, end, is_long) == end;
}

}  // namespace

Task block_spgemm(
    const Compressed& mask, const SparseFactor& a, const SparseFactor& b, const Result& result,
    Scratch& scratch) {
  const Compressed left = a.pattern, right = b.pattern;
  const int size = result.kernels.value_size;
  if (!right.reuse || right.order) return {};
  // Indices with `reuse` can be read already.
  const double group = rows_in_a_group(left);
  if (group < 1.75 || (size < 8 && !rows_are_short(left))) return {};
  const int lanes = group <= 4 ? 4 : kBlockLanes;
  // The line must not outweigh the factors.
  if (1.0 * right.columns * lanes > 1.0 * left.size + right.size) return {};
  const double work = 1.0 * left.size * right.size / right.rows;
  const int64_t line_bytes = int64_t{right.columns} * lanes * size;
  const int threads = threads_for(work / group);

  const Pieces lines = scratch.take_pieces(line_bytes, threads);
  const auto kernel =
      vector_kernels<BlockKernels>(size == 8 ? ValueType::float64 : ValueType::float32)
          .masked_spgemm;
  return [=] {
    parallel_for(threads, threads, [&](int64_t i, int) { std::memset(lines[i], 0, line_bytes); });
    const RowRuns runs(left, RowRuns::units(left) / (16 * threads));
    const int64_t used = mask.indptr[mask.rows];
    for (int64_t member = 0; member < count_of(result.batch); ++member) {
      char* out = result.data + member * mask.size * size;
      std::memset(out + used * size, 0, (mask.size - used) * size);
      parallel_for(runs.size(), threads, [&](int64_t run, int worker) {
        const auto [begin, end] = runs[run];
        kernel(
            {slice_rows(mask, begin, end), slice_rows(left, begin, end), right,
             a.values.member(result.batch, member), b.values.member(result.batch, member), lanes,
             lines[worker], out});
      });
    }
  };
}

}  // namespace sparse::cpu
