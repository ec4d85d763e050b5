// The operations under the solvers. The Python package documents them.
#pragma once

#include "direct/analysis.h"
#include "ops/sparsity.h"

namespace sparse {

// A square pattern that can be read, with what the direct solvers know about it.
struct System {
  System(const Sparsity&, int32_t top_rows, const direct::Backends&);

  Sparsity sparsity;
  std::shared_ptr<const direct::Analysis> analysis;
};

// Gives three arrays. The buffer of the first owns the factors, so it must reach `solve` without a
// copy. The second numbers the members of the batch, and the third reports on each.
Arrays factor(const System&, direct::Method, const array& values, mx::StreamOrDevice);

// `values` are those that were factored. They are not read, but carry the derivative.
array solve(
    const Sparsity&, const array& owner, const array& members, const array& values, const array& b,
    bool transposed, mx::StreamOrDevice);

array determinant(
    const Sparsity&, const array& owner, const array& members, const array& values, bool give_sign,
    mx::StreamOrDevice);

// For canonical CSR.
array incomplete_lu(const Sparsity&, const array& values, mx::StreamOrDevice);

array column_inner(const array& a, const array& b, mx::StreamOrDevice);

array column_combine(
    const array& alpha, const array& x, const array& beta, const array& y, mx::StreamOrDevice);

}  // namespace sparse
