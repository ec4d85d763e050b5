// Rows that repeat the row before. Finite elements with several unknowns at a node and stencils on
// a grid consist mostly of those, and a kernel that knows it need not read their indices.
#include <atomic>

#include "backend/cpu/runtime/partition.h"
#include "backend/cpu/runtime/thread_pool.h"
#include "backend/cpu/structure/patterns.h"

namespace sparse::cpu {
namespace {

RowReuse reuse_of(const Compressed& pattern, int64_t row) {
  if (row == 0) return RowReuse::none;
  const int32_t* starts = pattern.indptr + row;
  const int32_t length = starts[1] - starts[0];
  if (length == 0 || length != starts[0] - starts[-1]) return RowReuse::none;
  const int32_t *mine = pattern.indices + starts[0], *above = mine - length;
  const int32_t step = mine[0] - above[0];
  if (step != 0 && step != 1) return RowReuse::none;
  int32_t differences = 0;
  for (int32_t i = 1; i < length; ++i) differences |= (mine[i] - above[i]) ^ step;
  return differences ? RowReuse::none : step ? RowReuse::shifted : RowReuse::same;
}

}  // namespace

bool find_row_reuse(const Compressed& pattern, RowReuse* out) {
  std::atomic<int64_t> related{0};
  const double cost = 0.5 * RowRuns::units(pattern) / (pattern.rows + 1.0);
  parallel_ranges(pattern.rows, cost, [&](int64_t begin, int64_t end) {
    int64_t found = 0;
    for (int64_t row = begin; row < end; ++row) {
      found += (out[row] = reuse_of(pattern, row)) != RowReuse::none;
    }
    related += found;
  });
  return related > pattern.rows / 8;
}

}  // namespace sparse::cpu
