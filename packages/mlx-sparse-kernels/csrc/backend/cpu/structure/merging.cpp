// Builders that put patterns together.
#include <numeric>
#include <vector>

#include "backend/cpu/runtime/moves.h"
#include "backend/cpu/runtime/partition.h"
#include "backend/cpu/runtime/thread_pool.h"
#include "backend/cpu/structure/builders.h"

namespace sparse::cpu {
namespace {

// Which operands have the next column of a merge.
enum Step : uint8_t { kLeft = 1, kRight = 2, kBoth = 3 };

}  // namespace

void merge_duplicates(const Compressed& a, BuilderMemory& memory) {
  int32_t* const indptr = memory.result(a.rows + int64_t{1});
  for_balanced_rows(a, a.size, [=](int32_t begin, int32_t end) {
    for (int32_t row = begin; row < end; ++row) {
      const int64_t first = a.indptr[row], last = a.indptr[row + 1];
      int32_t count = first < last;
      for (int64_t p = first + 1; p < last; ++p) count += a.indices[p] != a.indices[p - 1];
      indptr[row + 1] = count;
    }
  });
  const int64_t size = counts_to_offsets(indptr, a.rows);
  if (size == a.size) return;
  int32_t *const indices = memory.result(size), *const runs = memory.result(size + 1);
  for_balanced_rows(a, a.size, [=](int32_t begin, int32_t end) {
    for (int32_t row = begin; row < end; ++row) {
      int32_t previous = -1;
      for (int32_t at = indptr[row], stop = indptr[row + 1], p = a.indptr[row]; at < stop; ++p) {
        const int32_t column = a.indices[p];
        indices[at] = column, runs[at] = p;
        at += column != std::exchange(previous, column);
      }
    }
  });
  runs[size] = a.indptr[a.rows];
}

void merge_patterns(const Compressed& a, const Compressed& b, bool unite, BuilderMemory& memory) {
  const int64_t entries = int64_t{a.size} + b.size;
  const Compressed& larger = a.size >= b.size ? a : b;
  int32_t* const indptr = memory.result(a.rows + int64_t{1});
  // The comparisons form one long chain, so they are made once and noted. A run of rows notes its
  // steps where it would if no column were shared.
  uint8_t* const steps = memory.scratch_of<uint8_t>(entries);
  const auto steps_from = [=](int32_t row) { return steps + a.indptr[row] + b.indptr[row]; };

  for_balanced_rows(larger, entries, [=](int32_t begin, int32_t end) {
    uint8_t* step = steps_from(begin);
    for (int32_t row = begin; row < end; ++row) {
      const int32_t *p = a.indices + a.indptr[row], *const p_end = a.indices + a.indptr[row + 1];
      const int32_t *q = b.indices + b.indptr[row], *const q_end = b.indices + b.indptr[row + 1];
      const int64_t stored = (p_end - p) + (q_end - q);
      const uint8_t* const first = step;
      while ((p < p_end) & (q < q_end)) {
        const int64_t left = *p <= *q, right = *q <= *p;
        *step++ = left | right << 1;
        p += left, q += right;
      }
      step = std::fill_n(step, (p_end - p) + (q_end - q), p < p_end ? kLeft : kRight);
      indptr[row + 1] = unite ? step - first : stored - (step - first);
    }
  });
  const int64_t size = counts_to_offsets(indptr, a.rows);
  int32_t* const indices = memory.result(size);
  int32_t *const from_a = memory.result(size), *const from_b = memory.result(size);

  for_balanced_rows(larger, entries, [=](int32_t begin, int32_t end) {
    const uint8_t* step = steps_from(begin);
    const int32_t first = indptr[begin], stop = indptr[end];
    int32_t p = a.indptr[begin], q = b.indptr[begin];
    if (unite) {
      const int32_t* const columns[] = {b.indices, a.indices};
      for (int32_t at = first; at < stop; ++at, ++step) {
        const int32_t left = *step & kLeft, right = *step >> 1;
        const int32_t i = p | (left - 1), j = q | (right - 1);
        indices[at] = columns[left][(p & -left) | (q & (left - 1))];
        from_a[at] = i, from_b[at] = j;
        p += left, q += right;
      }
    } else {
      for (int32_t at = first; at < stop; ++step) {
        const int32_t taken = *step;
        from_a[at] = p, from_b[at] = q;
        p += taken & kLeft, q += taken >> 1, at += taken == kBoth;
      }
      for (int32_t at = first; at < stop; ++at) indices[at] = a.indices[from_a[at]];
    }
    for (const auto& [order, sources] : {std::pair{a.order, from_a}, {b.order, from_b}}) {
      for (int32_t at = first; order && at < stop; ++at) {
        sources[at] = order[std::max(sources[at], 0)] | sources[at] >> 31;
      }
    }
  });
}

void stack_as_coo(std::span<const Block> blocks, BuilderMemory& memory) {
  int64_t size = 0;
  for (const Block& block : blocks) size += block.entries.size;
  int32_t *to_rows = memory.result(size), *to_columns = memory.result(size);
  for (const Block& block : blocks) {
    const Entries a = block.entries;
    const int64_t used = used_entries(a), count = a.size;
    const auto [outer, by] =
        block.transposed ? std::pair{to_columns, block.left} : std::pair{to_rows, block.top};
    a.indptr ? number_runs(a.indptr, a.rows, by, outer) : copy_shifted(a.row, used, by, outer);
    block.transposed ? copy_shifted(a.column, used, block.top, to_rows)
                     : copy_shifted(a.column, used, block.left, to_columns);
    to_rows = std::fill_n(to_rows + used, count - used, 0);
    to_columns = std::fill_n(to_columns + used, count - used, 0);
  }
}

void stack_as_csr(std::span<const Block> blocks, int32_t rows, BuilderMemory& memory) {
  int32_t* const indptr = memory.result(rows + int64_t{1});
  std::fill_n(indptr, rows + int64_t{1}, 0);
  bool in_order = true;
  for (int32_t bottom = 0; const Block& block : blocks) {
    const Entries a = block.entries;
    int32_t* const counts = indptr + block.top + 1;
    for (int64_t row = 0; row < a.rows; ++row) counts[row] += a.indptr[row + 1] - a.indptr[row];
    in_order &= block.top >= std::exchange(bottom, block.top + a.rows) && used_entries(a) == a.size;
  }
  const int64_t size = counts_to_offsets(indptr, rows);
  int32_t* const indices = memory.result(size);
  if (in_order) {
    for (const Block& block : blocks) {
      copy_shifted(
          block.entries.column, block.entries.size, block.left, indices + indptr[block.top]);
    }
    return;
  }
  // Long rows of blocks are moved as runs, which needs no source for each entry.
  int64_t runs = 0;
  for (const Block& block : blocks) runs += block.entries.rows;
  const bool as_runs = 4 * runs <= size;
  int32_t* const sources = memory.result(as_runs ? runs : size);
  int32_t* const offsets = as_runs ? memory.result(runs + 1) : nullptr;
  int32_t* const next_run = as_runs ? memory.scratch_of<int32_t>(rows + int64_t{1}) : nullptr;
  if (as_runs) {
    std::fill_n(next_run, rows + int64_t{1}, 0);
    for (const Block& block : blocks) {
      for (int32_t row = 0, last = block.entries.rows; row < last; ++row) {
        ++next_run[block.top + row + 1];
      }
    }
    offsets[counts_to_offsets(next_run, rows)] = size;
  }
  int32_t* const cursors = memory.scratch_of<int32_t>(rows);
  std::copy_n(indptr, rows, cursors);
  for (int32_t before = 0; const Block& block : blocks) {
    const Entries a = block.entries;
    for_balanced_rows({a.indptr, a.column, nullptr, a.rows}, a.size, [&](int32_t row, int32_t end) {
      for (const int32_t top = block.top, left = block.left, base = before; row < end; ++row) {
        const int32_t first = a.indptr[row], count = a.indptr[row + 1] - first;
        const int32_t at = cursors[top + row];
        for (int32_t i = 0; i < count; ++i) indices[at + i] = a.column[first + i] + left;
        if (as_runs) {
          const int32_t run = next_run[top + row]++;
          sources[run] = base + first, offsets[run] = at;
        } else {
          std::iota(sources + at, sources + at + count, base + first);
        }
        cursors[top + row] = at + count;
      }
    });
    before += a.size;
  }
}

}  // namespace sparse::cpu
