// Sparse times sparse, at the positions of a mask.
#pragma once

#include "core/primitive.h"

namespace sparse {
namespace cpu {
class ProductPlan;
}

// The terms are the triangles (i, k, j) with A[i, k], B[k, j] and the mask at (i, j). A kernel
// finds them by pairing the entries that share one of the three indices, the pivot. The derivatives
// have the same triangles and keep the same index as pivot, so each costs what the product did.
enum class Pivot { row, inner, column };

struct MaskedSpgemm {
  enum { kMask, kLeft, kRight };  // patterns
  enum { kA, kB };
  static constexpr OperandRule kOperands[] = {{"a", 1}, {"b", 1}};
  static constexpr Signature kSignature{"masked_spgemm", kOperands};

  Pivot pivot;
  std::shared_ptr<cpu::ProductPlan> plan = nullptr;  // if these patterns will be used again

  bool operator==(const MaskedSpgemm&) const = default;
  Outputs outputs(const Call&) const;
  Arrays tangents(const Call& call, const Operands& d) const { return call.multilinear_tangent(d); }
  Operands cotangents(const Call&, const Backward&) const;
};

inline array masked_spgemm(
    const PatternView& mask, const PatternView& left, const array& a, const PatternView& right,
    const array& b, mx::StreamOrDevice stream) {
  return apply(MaskedSpgemm{Pivot::inner}, {mask, left, right}, {a, b}, stream)[0];
}

}  // namespace sparse
