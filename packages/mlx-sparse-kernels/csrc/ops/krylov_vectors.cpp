#include "ops/krylov_vectors.h"

namespace sparse {

namespace {

void expect_matrix(const Call& call, int operand, int rows, int columns) {
  call.expect(operand, -2, rows, rows == 1 ? "row" : "rows");
  call.expect(operand, -1, columns, columns == 1 ? "column" : "columns");
}

}  // namespace

Outputs ColumnInner::outputs(const Call& call) const {
  const int n = call[kA].shape(-2), k = call[kA].shape(-1);
  expect_matrix(call, kB, n, k);
  return {{{1, k}, call[kA].dtype()}};
}

// For s = a^H b: da = b conj(g) and db = a g.
Operands ColumnInner::cotangents(const Call& call, const Backward& backward) const {
  const array& g = backward.cotangents[0];
  return {
      mx::multiply(call[kB], mx::conjugate(g, call.stream), call.stream),
      mx::multiply(call[kA], g, call.stream)};
}

Outputs ColumnCombine::outputs(const Call& call) const {
  const int n = call[kX].shape(-2), k = call[kX].shape(-1);
  expect_matrix(call, kAlpha, 1, k);
  expect_matrix(call, kBeta, 1, k);
  expect_matrix(call, kY, n, k);
  return {{{n, k}, call[kX].dtype()}};
}

Arrays ColumnCombine::tangents(const Call& call, const Operands& d) const {
  Arrays terms;
  for (int i : {kAlpha, kX, kBeta, kY}) {
    // The two factors of a term are neighbors.
    if (d[i]) terms.push_back(mx::multiply(*d[i], call[i ^ 1], call.stream));
  }
  return call.total_tangent(terms);
}

// For alpha x: d alpha = x^H g and dx = conj(alpha) g.
Operands ColumnCombine::cotangents(const Call& call, const Backward& backward) const {
  const array& g = backward.cotangents[0];
  Operands d;
  for (int scalar : {kAlpha, kBeta}) {
    d.push_back(column_inner(call[scalar + 1], g, call.stream));
    d.push_back(mx::multiply(call.conjugate(scalar), g, call.stream));
  }
  return d;
}

}  // namespace sparse
