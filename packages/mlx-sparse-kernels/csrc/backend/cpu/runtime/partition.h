// Splitting a pattern into tasks of equal cost.
#pragma once

#include <algorithm>
#include <utility>

#include "backend/cpu/runtime/types.h"

namespace sparse::cpu {

// Runs of whole rows, each about `grain` units long, where a row and a stored entry are one unit
// each. A row belongs to the run in which it starts, so only the last row of a run can be long.
class RowRuns {
 public:
  RowRuns(const Compressed& pattern, int64_t grain)
      : pattern_(pattern), grain_(std::max<int64_t>(grain, 1)) {}

  static int64_t units(const Compressed& pattern) {
    return int64_t{pattern.indptr[pattern.rows]} + pattern.rows;
  }

  int64_t size() const { return ceil_div(units(pattern_), grain_); }

  int32_t begin_of(int64_t run) const { return first_row_from(run * grain_, 0, pattern_.rows); }

  int32_t end_of(int64_t run, int32_t begin) const {
    // Where rows are alike, the end is within a cache line of where their average puts it.
    const int64_t unit = (run + 1) * grain_,
                  limit = std::min<int64_t>(pattern_.rows, begin + grain_);
    const int64_t guess = begin + 1.0 * grain_ * pattern_.rows / units(pattern_);
    const int64_t low = std::clamp<int64_t>(guess - 8, begin, limit),
                  high = std::min(guess + 8, limit);
    return first_row_from(
        unit, starts_before(low, unit) ? low : begin, starts_before(high, unit) ? limit : high);
  }

  std::pair<int32_t, int32_t> operator[](int64_t run) const {
    const int32_t begin = begin_of(run);
    return {begin, end_of(run, begin)};
  }

 private:
  bool starts_before(int64_t row, int64_t unit) const { return pattern_.indptr[row] + row < unit; }

  int32_t first_row_from(int64_t unit, int64_t low, int64_t high) const {
    while (low < high) {
      const int64_t middle = (low + high) / 2;
      starts_before(middle, unit) ? low = middle + 1 : high = middle;
    }
    return static_cast<int32_t>(low);
  }

  Compressed pattern_;
  int64_t grain_;
};

inline Compressed slice_rows(Compressed pattern, int32_t begin, int32_t end) {
  pattern.indptr += begin;
  if (pattern.reuse) pattern.reuse += begin;
  pattern.rows = end - begin;
  return pattern;
}

// The rows of `count` used entries from `first` on. They are written to `buffer` unless the pattern
// stores them.
const int32_t* rows_of(const Entries& entries, int64_t first, int64_t count, int32_t* buffer);

constexpr int64_t kEntryBlock = 2048;

// Calls body(first, count, rows, columns) on blocks of the used entries from `begin` to `end`.
template <class Body>
void for_entry_blocks(const Entries& entries, int64_t begin, int64_t end, Body body) {
  int32_t buffer[kEntryBlock];
  for (int64_t first = begin; first < end; first += kEntryBlock) {
    const int64_t count = std::min(kEntryBlock, end - first);
    body(first, count, rows_of(entries, first, count, buffer), entries.column + first);
  }
}

}  // namespace sparse::cpu
