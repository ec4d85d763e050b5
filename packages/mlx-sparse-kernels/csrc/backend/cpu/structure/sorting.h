// Sorting a pattern's entries.
#pragma once

#include "backend/cpu/structure/patterns.h"

namespace sparse::cpu {

int64_t sorting_scratch_bytes(int32_t groups, int32_t indices, int32_t size, int threads);

// Groups the entries by row or by column and sorts each group by index. Equal ones keep their
// order.
void sort_entries(const Entries&, bool by_column, int threads, char* scratch, const Grouping& out);

}  // namespace sparse::cpu
