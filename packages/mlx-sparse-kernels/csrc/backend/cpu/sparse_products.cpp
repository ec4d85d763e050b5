#include <cstdlib>
#include <cstring>
#include <mutex>

#include "backend/cpu/products.h"
#include "backend/cpu/runtime/partition.h"
#include "backend/cpu/runtime/scratch.h"
#include "backend/cpu/runtime/thread_pool.h"

namespace sparse::cpu {
namespace {

// A longer row is summed in segments of this length, which can run in parallel and lose less to
// rounding than one long sum.
constexpr int32_t kLongRow = kMaxPiece / 2;

// About as many entries as a last-level cache keeps from one call to the next.
constexpr int32_t kCachedEntries = 1 << 20;

// Tasks of a few microseconds: small enough to balance, large enough to hide their set-up.
int64_t grain_for(int64_t width, int64_t most) {
  return std::clamp<int64_t>(131072 / std::max<int64_t>(width, 1), 16, most);
}

// The processor foresees reads that stay in cache or that advance with the rows, as a stencil's and
// a well-numbered mesh's do. For the rest it pays to ask ahead. A few pairs of neighbouring rows
// tell which kind this is.
bool reads_at_random(
    const int32_t* indptr, const int32_t* indices, int32_t rows, const Operand& dense) {
  constexpr int64_t kCacheBytes = 1 << 20, kSamples = 16;
  const int64_t row_bytes = std::abs(dense.stride(-2)) * dense.value_size;
  if (dense.extent(-2) * row_bytes <= kCacheBytes) return false;
  const int64_t nearby = std::max<int64_t>(8, kCacheBytes / 16 / row_bytes);
  if (indptr == nullptr || rows < 2) return true;
  int jumps = 0;
  for (int64_t sample = 0; sample < kSamples; ++sample) {
    const int32_t* at = indptr + (2 * sample + 1) * (rows - 1) / (2 * kSamples);
    const bool comparable = at[0] < at[1] && at[1] < at[2];
    jumps += !comparable || std::abs(indices[at[2] - 1] - indices[at[1] - 1]) > nearby;
  }
  return jumps > kSamples / 2;
}

struct LongRow {
  int64_t member;
  int32_t row;
  int64_t first_segment;
};

template <class MakePiece>
void sum_long_rows(
    const Compressed& pattern, std::vector<LongRow>& rows, int64_t width, const Result& result,
    MakePiece make_piece) {
  const auto segments_of = [&](const LongRow& row) {
    return ceil_div(pattern.indptr[row.row + 1] - pattern.indptr[row.row], kLongRow);
  };
  int64_t segments = 0;
  for (LongRow& row : rows)
    row.first_segment = std::exchange(segments, segments + segments_of(row));

  const Kernels& kernels = result.kernels;
  const int64_t reals = width * kernels.parts, bytes = reals * kernels.real_size;
  const auto partials = allocate(segments * bytes);
  parallel_for(segments, threads_for(1.0 * segments * kLongRow * width), [&](int64_t segment, int) {
    const LongRow& row = std::ranges::upper_bound(rows, segment, {}, &LongRow::first_segment)[-1];
    const int32_t begin = pattern.indptr[row.row] + (segment - row.first_segment) * kLongRow;
    const int32_t span[] = {begin, begin + std::min(kLongRow, pattern.indptr[row.row + 1] - begin)};
    SpmmPiece piece = make_piece(row.member, row.row, row.row + 1);
    piece.pattern.indptr = span;
    piece.out = partials.get() + segment * bytes;
    piece.out_is_real = true;
    kernels.spmm(piece);
  });
  for (const LongRow& row : rows) {
    kernels.sum_partials(
        partials.get() + row.first_segment * bytes, segments_of(row), reals, reals,
        make_piece(row.member, row.row, row.row + 1).out);
  }
}

// Calls body(member, begin, end) on runs of rows.
template <class Body>
void for_row_runs(const Compressed& pattern, int64_t width, const Result& result, Body body) {
  const RowRuns runs(pattern, grain_for(width, kMaxPiece - kLongRow));
  const int64_t members = count_of(result.batch);
  const int threads = threads_for(1.0 * members * RowRuns::units(pattern) * width);
  // Finding a run from nothing costs a tenth of a narrow product, so a task takes several in a row.
  const int64_t span = std::clamp<int64_t>(runs.size() / (32 * threads), 1, 32);
  const int64_t spans = ceil_div(runs.size(), span);
  parallel_for(members * spans, threads, [&](int64_t task, int) {
    const int64_t first = task % spans * span, last = std::min(runs.size(), first + span);
    int32_t begin = runs.begin_of(first);
    for (int64_t run = first; run < last; ++run) {
      const int32_t end = runs.end_of(run, begin);
      if (begin < end) body(task / spans, begin, end);
      begin = end;
    }
  });
}

}  // namespace

void spmm(
    const Compressed& pattern, const Operand& x, const Operand& values, const Result& result) {
  const int32_t width = x.extent(-1);
  const bool prefetch = reads_at_random(pattern.indptr, pattern.indices, pattern.rows, x);
  const auto make_piece = [&](int64_t member, int32_t begin, int32_t end) {
    return SpmmPiece{
        .pattern = slice_rows(pattern, begin, end),
        .values = values.member(result.batch, member),
        .x = x.rows(result.batch, member),
        .width = width,
        .out = result.data + (member * pattern.rows + begin) * width * x.value_size,
        .out_is_real = false,
        .prefetch = prefetch,
        .streamed = pattern.indptr[pattern.rows] > kCachedEntries};
  };

  std::mutex mutex;
  std::vector<LongRow> long_rows;
  for_row_runs(pattern, width, result, [&](int64_t member, int32_t begin, int32_t end) {
    if (pattern.indptr[end] - pattern.indptr[end - 1] > kLongRow) {
      std::lock_guard lock(mutex);
      long_rows.push_back({member, --end});
    }
    result.kernels.spmm(make_piece(member, begin, end));
  });
  if (!long_rows.empty()) sum_long_rows(pattern, long_rows, width, result, make_piece);
}

void scatter_spmm(
    const Entries& entries, bool transposed, const Operand& x, const Operand& values,
    const Result& result) {
  const int64_t width = x.extent(-1), members = count_of(result.batch),
                used = used_entries(entries);
  const int64_t bytes = (transposed ? entries.columns : entries.rows) * width * x.value_size;
  parallel_for(members, threads_for(1.0 * members * used * width), [&](int64_t member, int) {
    char* out = result.data + member * bytes;
    std::memset(out, 0, bytes);
    const char* first_value = values.member(result.batch, member);
    int32_t buffer[kMaxPiece];
    for (int64_t first = 0; first < used; first += kMaxPiece) {
      const int64_t count = std::min<int64_t>(kMaxPiece, used - first);
      const int32_t* targets = rows_of(entries, first, count, buffer);
      const int32_t* sources = entries.column + first;
      if (transposed) std::swap(targets, sources);
      result.kernels.scatter(
          targets, sources, count, first_value ? first_value + first * x.value_size : nullptr,
          x.rows(result.batch, member), width, out);
    }
  });
}

void sddmm(const Entries& entries, const Operand& a, const Operand& b, const Result& result) {
  const int64_t width = a.extent(-1), members = count_of(result.batch);
  const int64_t used = width == 0 ? 0 : used_entries(entries);
  const int64_t grain = grain_for(width, kMaxPiece), pieces = ceil_div(entries.size, grain);
  const bool prefetch = width * b.value_size >= kCacheLine &&
                        reads_at_random(entries.indptr, entries.column, entries.rows, b);
  parallel_for(members * pieces, threads_for(1.0 * members * used * width), [&](int64_t task, int) {
    const int64_t member = task / pieces, first = task % pieces * grain;
    const int64_t size = std::min(grain, entries.size - first);
    const int64_t count = std::clamp<int64_t>(used - first, 0, size);
    char* out = result.data + (member * entries.size + first) * a.value_size;
    std::memset(out + count * a.value_size, 0, (size - count) * a.value_size);
    if (count == 0) return;
    int32_t buffer[kMaxPiece];
    result.kernels.sddmm(
        rows_of(entries, first, count, buffer), entries.column + first, count,
        a.rows(result.batch, member), b.rows(result.batch, member), width, prefetch, out);
  });
}

void masked_spgemm(
    const Compressed& mask, int32_t size, const Compressed& left, const Operand& a,
    const Compressed& right, const Operand& b, bool by_dots, const Result& result) {
  const Kernels& kernels = result.kernels;
  const int64_t number_size = kernels.parts * kernels.real_size, used = mask.indptr[mask.rows];
  const int64_t right_size = right.indptr[right.rows];
  const Compressed& paired = by_dots ? mask : left;
  const int threads = threads_for(
      RowRuns::units(mask) + RowRuns::units(paired) * (right_size / (right.rows + 1.0)));
  const RowRuns runs(mask, std::min<int64_t>(kMaxPiece, RowRuns::units(mask) / (16 * threads)));

  const int64_t line_bytes = round_up(right.columns * number_size, 2 * kCacheLine);
  const auto lines = allocate(threads * line_bytes);
  std::memset(lines.get(), 0, threads * line_bytes);
  // The inner loop reads each of these many times, so they are put in order and widened once.
  const bool ready = right.order == nullptr && number_size == kernels.value_size;
  const auto reals = allocate(ready ? 0 : right_size * number_size);

  for (int64_t member = 0; member < count_of(result.batch); ++member) {
    const char* values = b.member(result.batch, member);
    parallel_ranges(ready ? 0 : right_size, 1, [&](int64_t begin, int64_t end) {
      kernels.gather_values(values, right.order, begin, end, reals.get());
    });
    char* out = result.data + member * size * kernels.value_size;
    std::memset(out + used * kernels.value_size, 0, (size - used) * kernels.value_size);
    parallel_for(runs.size(), threads, [&](int64_t run, int worker) {
      const auto [begin, end] = runs[run];
      kernels.masked_spgemm(
          {slice_rows(mask, begin, end), slice_rows(left, begin, end), right,
           a.member(result.batch, member), ready ? values : reals.get(), by_dots,
           lines.get() + worker * line_bytes, out});
    });
  }
}

void segment_argmax(
    const Compressed& pattern, const Operand& x, const Operand& values, bool give_columns,
    const Result& result) {
  const int64_t width = x.extent(-1);
  for_row_runs(pattern, width, result, [&](int64_t member, int32_t begin, int32_t end) {
    result.kernels.argmax(
        slice_rows(pattern, begin, end), values.member(result.batch, member),
        x.rows(result.batch, member), width, give_columns,
        reinterpret_cast<int32_t*>(result.data) + (member * pattern.rows + begin) * width);
  });
}

double spmm_scratch_bytes(int32_t entries, int32_t width, const Result& result) {
  const double segments = 2.0 * (entries / kLongRow) * count_of(result.batch);
  return segments * width * result.kernels.parts * result.kernels.real_size;
}

double masked_spgemm_scratch_bytes(
    int32_t right_columns, int32_t right_entries, double work, const Result& result) {
  const double numbers = 1.0 * threads_for(work) * right_columns + right_entries;
  return numbers * result.kernels.parts * result.kernels.real_size;
}

}  // namespace sparse::cpu
