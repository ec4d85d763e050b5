// Rows that repeat the row before. Finite elements with several unknowns at a node and stencils on
// a grid consist mostly of those, and a kernel that knows it need not read their indices.
#pragma once

#include "backend/cpu/runtime/types.h"

namespace sparse::cpu {

// Writes each row's Kin. Returns whether enough rows are related to be worth a kernel's attention.
bool find_kinship(const Compressed&, Kin* out);

}  // namespace sparse::cpu
