// Operations on several numbers for each stored entry, which lie side by side: the heads of an
// attention layer. A batch axis would read the pattern, and each row of x, once for each head.
#pragma once

#include "core/primitive.h"

namespace sparse {

// y[i, h, :] = sum of weights[p, h] * x[j, h, :] over the entries p at (i, j).
struct MultiheadSpmm {
  enum { kX, kWeights };
  static constexpr OperandRule kOperands[] = {{"x", 3}, {"weights", 2}};
  static constexpr Signature kSignature{"multihead_spmm", kOperands, ValueTypes::at_least_float32};

  Outputs outputs(const Call&) const;
  Arrays tangents(const Call& call, const Operands& d) const { return call.multilinear_tangent(d); }
  Operands cotangents(const Call&, const Backward&) const;
};

// s[p, h] = a[i, h, :] . b[j, h, :]
struct MultiheadSddmm {
  enum { kA, kB };
  static constexpr OperandRule kOperands[] = {{"a", 3}, {"b", 3}};
  static constexpr Signature kSignature{"multihead_sddmm", kOperands, ValueTypes::at_least_float32};

  Outputs outputs(const Call&) const;
  Arrays tangents(const Call& call, const Operands& d) const { return call.multilinear_tangent(d); }
  Operands cotangents(const Call&, const Backward&) const;
};

// For each head, the softmax over the entries of each row.
struct SegmentSoftmax {
  static constexpr OperandRule kOperands[] = {{"scores", 2}};
  static constexpr Signature kSignature{"segment_softmax", kOperands, ValueTypes::at_least_float32};

  bool safe;  // a row that is all minus infinity gives zeros

  bool operator==(const SegmentSoftmax&) const = default;
  Outputs outputs(const Call&) const;
  Arrays tangents(const Call&, const Operands& d) const;
  Operands cotangents(const Call&, const Backward&) const;
};

// y * (g - the row's sum of y * g): the Jacobian of a softmax whose result is y, times g.
struct SegmentSoftmaxDerivative {
  enum { kY, kG };
  static constexpr OperandRule kOperands[] = {{"y", 2}, {"g", 2}};
  static constexpr Signature kSignature{
      "segment_softmax_derivative", kOperands, ValueTypes::at_least_float32};

  Outputs outputs(const Call&) const;
  Arrays tangents(const Call&, const Operands& d) const;
  Operands cotangents(const Call&, const Backward&) const;
};

inline array multihead_spmm(
    const PatternView& a, const array& weights, const array& x, mx::StreamOrDevice stream) {
  return apply(MultiheadSpmm{}, {a}, {x, weights}, stream)[0];
}

inline array segment_softmax(
    const PatternView& a, const array& scores, bool safe, mx::StreamOrDevice stream) {
  return apply(SegmentSoftmax{safe}, {a}, {scores}, stream)[0];
}

}  // namespace sparse
