// Sorting one row of a pattern.
#pragma once

#include <vector>

#include "backend/cpu/runtime/index_kernels.h"

namespace sparse::cpu {

// Keeps its scratch from row to row, so each task has its own.
class RowSorter {
 public:
  RowSorter();

  // Sorts by index, in place. Equal indices keep their order.
  void operator()(int32_t* indices, int32_t* sources, int32_t count) {
    int32_t sorted = 1;
    while (sorted < count && indices[sorted - 1] <= indices[sorted]) ++sorted;
    if (sorted >= count) return;
    count <= kShortRow ? sort_short_(indices, sources, count) : sort_long(indices, sources, count);
  }

 private:
  void sort_long(int32_t* indices, int32_t* sources, int32_t count);

  decltype(IndexKernels::sort_short_row) sort_short_;
  std::vector<uint64_t> words_;
};

}  // namespace sparse::cpu
