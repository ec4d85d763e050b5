// relation_matmul and relation_outer, which are each other's derivatives. In both, output channel
// block g of `groups` reads input channel block g alone.
#pragma once

#include "core/primitive.h"

namespace sparse {

// A pattern with a tap for each entry.
struct RelationView {
  PatternView pattern;
  array taps;
  int32_t tap_count;

  RelationView transpose() const { return {pattern.transpose(), taps, tap_count}; }
};

struct RelationMatmul {
  enum { kTaps, kX, kWeights, kBias };
  static constexpr OperandRule kOperands[] = {
      index_operand("taps"), {"x", 2}, {"weights", 3}, {"bias", 1}};
  static constexpr Signature kSignature{"relation_matmul", kOperands};

  int32_t tap_count, groups;

  bool operator==(const RelationMatmul&) const = default;
  Outputs outputs(const Call&) const;
  Arrays tangents(const Call&, const Operands& d) const;
  Operands cotangents(const Call&, const Backward&) const;
};

struct RelationOuter {
  enum { kTaps, kA, kB };
  static constexpr OperandRule kOperands[] = {index_operand("taps"), {"a", 2}, {"b", 2}};
  static constexpr Signature kSignature{"relation_outer", kOperands};

  int32_t tap_count, groups;

  bool operator==(const RelationOuter&) const = default;
  Outputs outputs(const Call&) const;
  Arrays tangents(const Call& call, const Operands& d) const { return call.multilinear_tangent(d); }
  Operands cotangents(const Call&, const Backward&) const;
};

// The cotangent of a bias that is added to each row.
array sum_of_rows(const array& g, mx::Stream);

inline array relation_matmul(
    const RelationView& relation, const array& x, const array& weights,
    const std::optional<array>& bias, int groups, mx::StreamOrDevice stream) {
  return apply(
      RelationMatmul{relation.tap_count, groups}, {relation.pattern},
      {relation.taps, x, weights, bias}, stream)[0];
}

inline array relation_outer(
    const RelationView& relation, const array& a, const array& b, int groups,
    mx::StreamOrDevice stream) {
  return apply(
      RelationOuter{relation.tap_count, groups}, {relation.pattern}, {relation.taps, a, b},
      stream)[0];
}

}  // namespace sparse
