// Sparse times dense.
#pragma once

#include "core/primitive.h"

namespace sparse {

struct Spmm {
  enum { kX, kValues };  // without values, they are ones
  static constexpr OperandRule kOperands[] = {{"x", 2}, {"values", 1}};
  static constexpr Signature kSignature{"spmm", kOperands};

  Outputs outputs(const Call&) const;
  Arrays tangents(const Call& call, const Operands& d) const { return call.multilinear_tangent(d); }
  Operands cotangents(const Call&, const Backward&) const;
};

array spmm(
    const PatternView&, const std::optional<array>& values, const array& x, mx::StreamOrDevice);

}  // namespace sparse
