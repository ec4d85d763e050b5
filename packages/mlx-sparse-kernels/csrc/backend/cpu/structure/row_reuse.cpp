// Rows that repeat the row before. Finite elements with several unknowns at a node and stencils on
// a grid consist mostly of those, and a kernel that knows it need not read their indices.
#include "backend/cpu/structure/row_reuse.h"

#include <atomic>

#include "backend/cpu/runtime/partition.h"
#include "backend/cpu/runtime/thread_pool.h"
#include "backend/cpu/structure/patterns.h"

namespace sparse::cpu {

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
