// Rows that repeat the row before. Finite elements with several unknowns at a node and stencils on
// a grid consist mostly of those, and a kernel that knows it need not read their indices.
#pragma once

#include "backend/cpu/runtime/types.h"

namespace sparse::cpu {

// Writes each row's RowReuse. Returns whether enough rows are related to be worth a kernel's
// attention.
bool find_row_reuse(const Compressed&, RowReuse* out);

}  // namespace sparse::cpu
