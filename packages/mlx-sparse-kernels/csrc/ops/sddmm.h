// The entries of a dense product at the stored positions.
#pragma once

#include "core/primitive.h"

namespace sparse {

struct Sddmm {
  enum { kA, kB };
  static constexpr OperandRule kOperands[] = {{"a", 2}, {"b", 2}};
  static constexpr Signature kSignature{"sddmm", kOperands};

  bool operator==(const Sddmm&) const = default;
  Outputs outputs(const Call&) const;
  Arrays tangents(const Call& call, const Operands& d) const { return call.multilinear_tangent(d); }
  Operands cotangents(const Call&, const Backward&) const;
};

array sddmm(const PatternView&, const array& a, const array& b, mx::StreamOrDevice);

}  // namespace sparse
