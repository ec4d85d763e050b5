// LU without fill.
#pragma once

#include "backend/cpu/runtime/thread_pool.h"
#include "backend/cpu/runtime/types.h"
#include "direct/base/backend.h"

namespace sparse::direct {

constexpr int kStepsPerSearch = 16;

// Overwrites canonical CSR with L below the diagonal and U on and above it. False at a pivot that
// is missing, zero or not finite.
template <class T>
bool eliminate_without_fill(const cpu::Entries& a, T* values) {
  Indices diagonals(a.rows), place(a.rows, -1);
  for (int32_t i = 0; i < a.rows; ++i) {
    const int32_t begin = a.indptr[i], end = a.indptr[i + 1];
    for (int32_t p = begin; p < end; ++p) place[a.column[p]] = p;
    if ((diagonals[i] = place[i]) < begin) return false;
    for (int32_t p = begin; p < diagonals[i]; ++p) {
      const int32_t k = a.column[p];
      values[p] /= values[diagonals[k]];
      const int32_t first = diagonals[k] + 1, last = a.indptr[k + 1];
      // A dense row is searched, or each short row that meets it would take as long as it is.
      if (last - first > int64_t{kStepsPerSearch} * (end - p)) {
        for (int32_t to = p + 1; to < end; ++to) {
          const int32_t q =
              std::lower_bound(a.column + first, a.column + last, a.column[to]) - a.column;
          if (q < last && a.column[q] == a.column[to]) values[to] -= values[p] * values[q];
        }
        continue;
      }
      for (int32_t q = first; q < last; ++q) {
        // A place before this row's start was left by an earlier row.
        if (const int32_t to = place[a.column[q]]; to >= begin) values[to] -= values[p] * values[q];
      }
    }
    if (!std::isnormal(magnitude(values[diagonals[i]]))) return false;
  }
  return true;
}

// Factors `count` members in double precision. One that fails is NaN throughout.
template <class Stored>
void incomplete_lu(const cpu::Entries& a, const Stored* values, int64_t count, Stored* out) {
  using T = std::conditional_t<std::is_floating_point_v<Stored>, double, Complex>;
  std::fill_n(out, count * a.size, Stored(NAN));
  cpu::parallel_for(count, cpu::threads_for(8.0 * count * a.size), [&](int64_t index, int) {
    std::vector<T> wide(values + index * a.size, values + (index + 1) * a.size);
    if (!eliminate_without_fill(a, wide.data())) return;
    std::ranges::transform(wide, out + index * a.size, [](T value) { return Stored(value); });
  });
}

}  // namespace sparse::direct
