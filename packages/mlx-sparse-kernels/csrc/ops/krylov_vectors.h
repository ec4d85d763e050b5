// An iterative solver's work between its products, on (..., n, k) columns and (..., 1, k) scalars.
#pragma once

#include "core/primitive.h"

namespace sparse {

// a^H b for each pair of columns.
struct ColumnInner {
  enum { kA, kB };
  static constexpr OperandRule kOperands[] = {{"a", 2}, {"b", 2}};
  static constexpr Signature kSignature{"column_inner", kOperands, ValueTypes::at_least_float32};

  Outputs outputs(const Call&) const;
  Arrays tangents(const Call& call, const Operands& d) const { return call.multilinear_tangent(d); }
  Operands cotangents(const Call&, const Backward&) const;
};

// alpha x + beta y.
struct ColumnCombine {
  enum { kAlpha, kX, kBeta, kY };
  static constexpr OperandRule kOperands[] = {{"alpha", 2}, {"x", 2}, {"beta", 2}, {"y", 2}};
  static constexpr Signature kSignature{"column_combine", kOperands, ValueTypes::at_least_float32};

  Outputs outputs(const Call&) const;
  Arrays tangents(const Call&, const Operands& d) const;
  Operands cotangents(const Call&, const Backward&) const;
};

inline array column_inner(const array& a, const array& b, mx::StreamOrDevice stream) {
  return apply(ColumnInner{}, {}, {a, b}, stream)[0];
}

inline array column_combine(
    const array& alpha, const array& x, const array& beta, const array& y,
    mx::StreamOrDevice stream) {
  return apply(ColumnCombine{}, {}, {alpha, x, beta, y}, stream)[0];
}

}  // namespace sparse
