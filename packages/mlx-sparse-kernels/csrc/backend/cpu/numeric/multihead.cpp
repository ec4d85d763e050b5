#include "backend/cpu/numeric/multihead.h"

#include <cstring>

#include "backend/cpu/runtime/multihead_kernels.h"
#include "backend/cpu/runtime/partition.h"
#include "backend/cpu/runtime/thread_pool.h"

namespace sparse::cpu {
namespace {

Heads heads_of(const Operand& x) {
  return {x.extent(-2), x.extent(-1)};
}

Rows rows_of_heads(const Operand& x, const Result& result, int64_t member) {
  return {x.member(result.batch, member), x.stride(-3)};
}

// Calls body(member, first row, rows) on runs of rows. An entry costs `width` multiply-adds.
template <class Body>
void for_runs(const Compressed& pattern, int64_t width, const Result& result, Body body) {
  const RowRuns runs(pattern, std::clamp<int64_t>(262144 / width, 16, 4096));
  const int64_t members = count_of(result.batch), count = runs.size();
  const int threads = threads_for(1.0 * members * RowRuns::units(pattern) * width);
  parallel_for(members * count, threads, [&](int64_t task, int) {
    const auto [begin, end] = runs[task % count];
    body(task / count, begin, slice_rows(pattern, begin, end));
  });
}

// For a result with a row for each entry. Calls body(member, rows, the member's result).
template <class Body>
void fill_entries(const Compressed& pattern, int64_t heads, const Result& result, Body body) {
  const int64_t bytes = heads * result.kernels.value_size, member_bytes = pattern.size * bytes;
  // Entries that belong to no row are zero.
  if (pattern.indptr[pattern.rows] < pattern.size)
    std::memset(result.data, 0, count_of(result.batch) * member_bytes);
  for_runs(pattern, 4 * heads, result, [&](int64_t member, int32_t, const Compressed& rows) {
    body(member, rows, result.data + member * member_bytes);
  });
}

}  // namespace

Task multihead_spmm(
    const Compressed& pattern, const Operand& x, const Operand& weights, const Result& result) {
  return [=, kernel = vector_kernels<MultiheadKernels>(result.type).spmm] {
    const Heads heads = heads_of(x);
    const int64_t width = heads.count * heads.channels;
    for_runs(pattern, width, result, [&](int64_t member, int32_t first, const Compressed& rows) {
      kernel(
          rows, weights.member(result.batch, member), rows_of_heads(x, result, member), heads,
          result.data + (member * pattern.rows + first) * width * x.value_size);
    });
  };
}

Task multihead_sddmm(
    const Entries& entries, const Operand& a, const Operand& b, const Result& result) {
  return [=, kernel = vector_kernels<MultiheadKernels>(result.type).sddmm] {
    const Heads heads = heads_of(a);
    const int64_t used = heads.channels == 0 ? 0 : used_entries(entries);
    const int64_t bytes = heads.count * a.value_size;
    for (int64_t member = 0; member < count_of(result.batch); ++member) {
      char* const out = result.data + member * entries.size * bytes;
      std::memset(out + used * bytes, 0, (entries.size - used) * bytes);
      const auto block = [&](int64_t first, int32_t count, const int32_t* rows,
                             const int32_t* columns) {
        kernel(
            rows, columns, count, rows_of_heads(a, result, member),
            rows_of_heads(b, result, member), heads, out + first * bytes);
      };
      parallel_ranges(used, heads.count * heads.channels, [&](int64_t begin, int64_t end) {
        for_entry_blocks(entries, begin, end, block);
      });
    }
  };
}

Task segment_softmax(
    const Compressed& pattern, const Operand& scores, bool safe, const Result& result) {
  return [=, kernel = vector_kernels<MultiheadKernels>(result.type).softmax] {
    const int64_t heads = scores.extent(-1);
    fill_entries(pattern, heads, result, [&](int64_t member, const Compressed& rows, char* out) {
      kernel(rows, scores.member(result.batch, member), heads, safe, out);
    });
  };
}

Task segment_softmax_derivative(
    const Compressed& pattern, const Operand& y, const Operand& g, const Result& result) {
  return [=, kernel = vector_kernels<MultiheadKernels>(result.type).softmax_derivative] {
    const int64_t heads = y.extent(-1);
    fill_entries(pattern, heads, result, [&](int64_t member, const Compressed& rows, char* out) {
      kernel(rows, y.member(result.batch, member), g.member(result.batch, member), heads, out);
    });
  };
}

}  // namespace sparse::cpu
