// The entries of a dense product at the stored positions.
#pragma once

#include "core/primitive.h"

namespace sparse {

struct Sddmm {
  enum { kA, kB };
  static constexpr OperandRule kOperands[] = {{"a", 2}, {"b", 2}};
  static constexpr Signature kSignature{"sddmm", kOperands};

  Outputs outputs(const Call&) const;
  Arrays tangents(const Call& call, const Operands& d) const { return call.multilinear_tangent(d); }
  Operands cotangents(const Call&, const Backward&) const;
};

inline array sddmm(
    const PatternView& mask, const array& a, const array& b, mx::StreamOrDevice stream) {
  return apply(Sddmm{}, {mask}, {a, b}, stream)[0];
}

}  // namespace sparse
