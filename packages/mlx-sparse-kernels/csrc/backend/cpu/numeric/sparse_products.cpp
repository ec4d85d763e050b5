#include <cstdlib>
#include <cstring>
#include <mutex>
#include <span>

#include "backend/cpu/numeric/products.h"
#include "backend/cpu/runtime/partition.h"
#include "backend/cpu/runtime/thread_pool.h"
#include "backend/cpu/structure/spmv_plan.h"

namespace sparse::cpu {
namespace {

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

class HeapScratch final : public Scratch {
 public:
  Pieces take_pieces(double bytes, int64_t count) override {
    const int64_t stride = round_up(bytes, kCacheLine);
    char* start = memory_.emplace_back(new char[stride * count + kCacheLine]).get();
    return {start + -reinterpret_cast<uintptr_t>(start) % kCacheLine, stride};
  }

 private:
  std::vector<std::unique_ptr<char[]>> memory_;
};

struct LongRow {
  int64_t member;
  int32_t row;
  int64_t first_segment;
};

template <class MakePiece, class Multiply>
void sum_long_rows(
    const Compressed& pattern, std::vector<LongRow>& rows, int64_t width, const Result& result,
    char* partials, MakePiece make_piece, Multiply multiply) {
  const auto segments_of = [&](const LongRow& row) {
    return ceil_div(pattern.indptr[row.row + 1] - pattern.indptr[row.row], kLongRow);
  };
  int64_t segments = 0;
  for (LongRow& row : rows)
    row.first_segment = std::exchange(segments, segments + segments_of(row));

  const Kernels& kernels = result.kernels;
  const int64_t reals = width * kernels.parts, bytes = reals * kernels.real_size;
  parallel_for(segments, threads_for(1.0 * segments * kLongRow * width), [&](int64_t segment, int) {
    const LongRow& row = std::ranges::upper_bound(rows, segment, {}, &LongRow::first_segment)[-1];
    const int32_t begin = pattern.indptr[row.row] + (segment - row.first_segment) * kLongRow;
    const int32_t span[] = {begin, begin + std::min(kLongRow, pattern.indptr[row.row + 1] - begin)};
    SpmmPiece piece = make_piece(row.member, row.row, row.row + 1);
    piece.pattern.indptr = span;
    piece.out = partials + segment * bytes;
    piece.out_is_real = true;
    multiply(piece, {});
  });
  for (const LongRow& row : rows) {
    kernels.sum_partials(
        partials + row.first_segment * bytes, segments_of(row), reals, reals,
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

// The targets that a sample shows to take more than a few thousand of these entries. One with
// kLongSum entries is missed once in a hundred times, and one with twice as many next to never.
std::vector<int32_t> frequent_targets(const int32_t* targets, int64_t count) {
  constexpr int64_t kStride = kLongSum / 8, kLeastHits = 3;
  std::vector<int32_t> sample, frequent;
  for (int64_t first = 0; count > kLongSum && first + kStride <= count; first += kStride) {
    // At a scrambled offset, so that no period of the pattern can hide a target.
    const uint64_t mixed = (first + 1) * 0x9e3779b97f4a7c15u;
    sample.push_back(
        targets[first + ((mixed ^ mixed >> 29) * 0xbf58476d1ce4e5b9u >> 32) % kStride]);
  }
  std::ranges::sort(sample);
  for (int64_t i = kLeastHits - 1; i < std::ssize(sample); ++i) {
    const bool is_new = frequent.empty() || frequent.back() != sample[i];
    if (is_new && sample[i] == sample[i - kLeastHits + 1]) frequent.push_back(sample[i]);
  }
  return frequent;
}

// Double-precision totals for a few rows of a float32 matrix of sums.
struct CarriedRows {
  const std::vector<int32_t>& rows;
  float* sums;
  int64_t width;
  std::vector<double> totals = std::vector<double>(rows.size() * width);

  // Moves the sums into the totals, and at the end the totals back.
  void carry(bool at_end) {
    double* total = totals.data();
    for (int32_t row : rows) {
      for (float& sum : std::span(sums + row * width, width)) {
        *total += sum;
        sum = at_end ? *total : 0;
        ++total;
      }
    }
  }
};

bool has_long_row(const Compressed& pattern) {
  if (pattern.indptr[pattern.rows] <= kLongSum) return false;
  int32_t any = 0;
  for (int32_t row = 0; row < pattern.rows; ++row) {
    any |= pattern.indptr[row + 1] - pattern.indptr[row] > kLongSum;
  }
  return any;
}

}  // namespace

Task spmm(
    const Compressed& pattern, const Operand& x, const Operand& values,
    std::shared_ptr<const SpmvPlan> plan, const Result& result, Scratch& scratch) {
  const int32_t width = x.extent(-1);
  // A long row has at most twice as many segments as it fills.
  const double segments = 2.0 * (pattern.size / kLongRow) * count_of(result.batch);
  char* const partials =
      scratch.take(segments * width * result.kernels.parts * result.kernels.real_size);
  const SpmvKernels* const spmv = width == 1 && result.type != ValueType::complex64
                                      ? &vector_kernels<SpmvKernels>(result.type)
                                      : nullptr;
  const bool contiguous = spmv && x.stride(-2) == 1;
  return [=] {
    const bool scans = contiguous && spmv->scan && suits_scan(pattern);
    const bool may_plan =
        plan && contiguous && !scans && spmv->planned && values.data && !pattern.order;
    const bool prefetch =
        !spmv && reads_at_random(pattern.indptr, pattern.indices, pattern.rows, x);
    const auto make_piece = [&](int64_t member, int32_t begin, int32_t end) {
      return SpmmPiece{
          .pattern = slice_rows(pattern, begin, end),
          .values = values.member(result.batch, member),
          .x = x.rows(result.batch, member),
          .width = width,
          .out = result.data + (member * pattern.rows + begin) * width * x.value_size,
          .out_is_real = false,
          .prefetch = prefetch};
    };
    const auto multiply = [&](const SpmmPiece& piece, NarrowIndices narrow) {
      if (!spmv) return result.kernels.spmm(piece);
      scans ? spmv->scan(piece) : spmv->piece(piece, narrow);
    };

    std::mutex mutex;
    std::vector<LongRow> long_rows;
    // Only the last of these rows may be long.
    const auto run_rows = [&](int64_t member, int32_t begin, int32_t end,
                              NarrowIndices narrow = {}) {
      if (pattern.indptr[end] - pattern.indptr[end - 1] > kLongRow) {
        std::lock_guard lock(mutex);
        long_rows.push_back({member, --end});
      }
      multiply(make_piece(member, begin, end), narrow);
    };
    const auto run_section = [&](int64_t member, const PlanSection& section) {
      if (!section.steps.empty()) {
        const SpmmPiece whole = make_piece(member, 0, pattern.rows);
        return spmv->planned(section.lists(), whole.values, whole.x.data, whole.out);
      }
      for (int32_t begin = section.begin, end; begin < section.end; begin = end) {
        const int32_t *starts = pattern.indptr, done = starts[begin] - starts[section.begin];
        const int64_t limit = int64_t{starts[begin]} + (kMaxPiece - kLongRow);
        end = std::lower_bound(starts + begin, starts + section.end, limit) - starts;
        const uint16_t* offsets = section.narrow.empty() ? nullptr : section.narrow.data() + done;
        run_rows(member, begin, end, {offsets, section.base});
      }
    };

    const int64_t members = count_of(result.batch);
    if (const auto* sections = may_plan ? plan->sections(pattern, members) : nullptr) {
      const int64_t count = sections->size();
      parallel_for(
          members * count, threads_for(1.0 * members * RowRuns::units(pattern)),
          [&](int64_t task, int) { run_section(task / count, (*sections)[task % count]); });
    } else {
      for_row_runs(pattern, width, result, run_rows);
    }
    if (!long_rows.empty())
      sum_long_rows(pattern, long_rows, width, result, partials, make_piece, multiply);
  };
}

void spmv_now(
    const Compressed& pattern, ValueType type, const void* values, const void* x,
    std::shared_ptr<const SpmvPlan> plan, void* out) {
  const Result result{kernels(type), {}, static_cast<char*>(out), type};
  const auto operand = [&](const void* data, Extents shape, Extents strides) {
    const int rank = shape.size();
    return Operand{static_cast<const char*>(data), result.kernels.value_size, shape, strides, rank};
  };
  HeapScratch scratch;
  spmm(
      pattern, operand(x, {pattern.columns, 1}, {1, 1}), operand(values, {pattern.size}, {1}), plan,
      result, scratch)();
}

Task scatter_spmm(
    const Entries& entries, bool transposed, const Operand& x, const Operand& values,
    const Result& result, Scratch& scratch) {
  const Kernels& kernels = result.kernels;
  const int64_t width = x.extent(-1), members = count_of(result.batch);
  const int64_t row_reals = width * kernels.parts;
  const int64_t reals = (transposed ? entries.columns : entries.rows) * row_reals;
  const int threads = std::min<int64_t>(members, threads_for(1.0 * members * entries.size * width));
  // The half types cannot hold the sums.
  const bool in_place = kernels.value_size >= kernels.real_size;
  const Pieces wide = scratch.take_pieces(in_place ? 0 : reals * kernels.real_size, threads);
  return [=, &kernels] {
    const int64_t used = used_entries(entries);
    const std::vector<int32_t> frequent = frequent_targets(
        transposed ? entries.column : entries.row, kernels.real_size == 4 ? used : 0);
    // No more often than keeps the carrying linear in the entries.
    const int64_t period = round_up(std::max<int64_t>(kLongSum, frequent.size()), kMaxPiece);
    parallel_for(members, threads, [&](int64_t member, int worker) {
      char* const out = result.data + member * reals / kernels.parts * kernels.value_size;
      char* const sums = in_place ? out : wide[worker];
      std::memset(sums, 0, reals * kernels.real_size);
      CarriedRows carried{frequent, reinterpret_cast<float*>(sums), row_reals};
      const char* first_value = values.member(result.batch, member);
      int32_t buffer[kMaxPiece];
      for (int64_t first = 0; first < used; first += kMaxPiece) {
        if (first % period == 0) carried.carry(false);
        const int64_t count = std::min<int64_t>(kMaxPiece, used - first);
        const int32_t* sources = entries.column + first;
        // Column sums multiply by one repeated row, so the entries' rows do not matter.
        const int32_t* targets =
            transposed && x.stride(-2) == 0 ? sources : rows_of(entries, first, count, buffer);
        if (transposed) std::swap(targets, sources);
        kernels.scatter(
            targets, sources, count, first_value ? first_value + first * x.value_size : nullptr,
            x.rows(result.batch, member), width, sums);
      }
      carried.carry(true);
      if (!in_place) kernels.sum_partials(sums, 1, 0, reals, out);
    });
  };
}

Task sddmm(const Entries& entries, const Operand& a, const Operand& b, const Result& result) {
  return [=] {
    const int64_t width = a.extent(-1), members = count_of(result.batch);
    const int64_t used = width == 0 ? 0 : used_entries(entries);
    const int64_t grain = grain_for(width, kMaxPiece), pieces = ceil_div(entries.size, grain);
    const bool prefetch = width * b.value_size >= kCacheLine &&
                          reads_at_random(entries.indptr, entries.column, entries.rows, b);
    parallel_for(
        members * pieces, threads_for(1.0 * members * used * width), [&](int64_t task, int) {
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
  };
}

Task masked_spgemm(
    const Compressed& mask, const SparseFactor& a, const SparseFactor& b, bool by_dots,
    const Result& result, Scratch& scratch) {
  const Kernels& kernels = result.kernels;
  const Compressed left = a.pattern, right = b.pattern, paired = by_dots ? mask : left;
  const int threads = threads_for(
      1.0 * mask.rows + mask.size +
      (1.0 * paired.rows + paired.size) * right.size / (right.rows + 1.0));
  const int64_t number_size = kernels.parts * kernels.real_size,
                line_size = int64_t{right.columns} * kernels.parts;
  const bool may_be_long = std::max(left.size, right.size) > kLongSum;
  const Pieces lines =
      scratch.take_pieces(line_size * (may_be_long ? 8 : kernels.real_size), threads);
  // The inner loop reads each of these many times, so they are put in order and widened once.
  const bool ready = right.order == nullptr && number_size == kernels.value_size;
  char* const reals = scratch.take(ready ? 0 : right.size * number_size);

  return [=, &kernels] {
    const bool long_sums = has_long_row(left) || has_long_row(right);
    for (int i = 0; i < threads; ++i)
      std::fill_n(lines[i], line_size * (long_sums ? 8 : kernels.real_size), 0);
    const RowRuns runs(mask, std::min<int64_t>(kMaxPiece, RowRuns::units(mask) / (16 * threads)));
    const int64_t used = mask.indptr[mask.rows];
    for (int64_t member = 0; member < count_of(result.batch); ++member) {
      const char* values = b.values.member(result.batch, member);
      parallel_ranges(ready ? 0 : right.indptr[right.rows], 1, [&](int64_t begin, int64_t end) {
        kernels.gather_values(values, right.order, begin, end, reals);
      });
      char* out = result.data + member * mask.size * kernels.value_size;
      std::memset(out + used * kernels.value_size, 0, (mask.size - used) * kernels.value_size);
      parallel_for(runs.size(), threads, [&](int64_t run, int worker) {
        const auto [begin, end] = runs[run];
        kernels.masked_spgemm(
            {slice_rows(mask, begin, end), slice_rows(left, begin, end), right,
             a.values.member(result.batch, member), ready ? values : reals, by_dots, long_sums,
             lines[worker], out});
      });
    }
  };
}

Task segment_argmax(
    const Compressed& pattern, const Operand& x, const Operand& values, bool give_columns,
    const Result& result) {
  return [=, width = x.extent(-1)] {
    for_row_runs(pattern, width, result, [&](int64_t member, int32_t begin, int32_t end) {
      result.kernels.argmax(
          slice_rows(pattern, begin, end), values.member(result.batch, member),
          x.rows(result.batch, member), width, give_columns,
          reinterpret_cast<int32_t*>(result.data) + (member * pattern.rows + begin) * width);
    });
  };
}

}  // namespace sparse::cpu
