// The block triangular form of a pattern, with a fill-reducing order inside each block.
#pragma once

#include "direct/base/backend.h"

namespace sparse::direct {

// A[rows, columns] has an entry all along its diagonal, and none below its diagonal blocks.
struct BlockOrder {
  Indices rows, columns;
  Indices blocks;  // where each starts, and the end
  // Bounds on the entries of the factors and on the multiply-adds, if all pivots are diagonal.
  double entries = 0, work = 0;
};

// Throws a singular Failure if no order fills the diagonal.
BlockOrder block_order(const Columns&);

}  // namespace sparse::direct
