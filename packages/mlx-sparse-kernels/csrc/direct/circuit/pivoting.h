// Chooses the pivots for one matrix, and factors it.
#pragma once

#include "backend/cpu/runtime/circuit_kernels.h"
#include "direct/circuit/block_order.h"

namespace sparse::direct {

// With its rows scaled, A[rows, columns] = L U + F. L and U are block diagonal, and F is the part
// above the blocks.
//
// A "term" is an entry of these off the diagonal, divided by the pivot of its column. Terms are
// listed as substitution uses them, so a solve is one loop with no branch to mispredict: scale x,
// take term * x[column] from x[row] for each term, and divide x by the pivots. The transposed solve
// does the same backwards.
struct Layout {
  Indices rows, columns;
  Indices term_rows, term_columns;
  std::vector<cpu::CircuitColumn> column_terms;

  int32_t size() const { return static_cast<int32_t>(rows.size()); }
  int32_t terms() const { return static_cast<int32_t>(term_rows.size()); }
};

template <class T>
struct Eliminated {
  Layout layout;
  std::vector<T> terms, pivots;
  std::vector<double> scales;
  double growth;  // as Factors::growth
};

// Throws a singular Failure if a column has no pivot, and an unstable one if pivots off the
// diagonal take far more work than the order predicts.
template <class T>
Eliminated<T> eliminate_with_pivoting(const Columns& a, const BlockOrder&, const T* values);

}  // namespace sparse::direct
