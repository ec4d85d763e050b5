// Attention within groups of rows. Operands are (rows, heads, width). Group i is the rows from
// offsets[i] to offsets[i + 1] of the queries, and likewise of the keys. Rows in no group are not
// read, and give zeros. Offsets that fall or leave the rows make every result NaN.
//
// A score is q . k times scale log2(e), so that its weight is a power of two.
#pragma once

#include "core/primitive.h"

namespace sparse {

namespace attend {

// The first operands of all three operations.
enum { kOffsets, kKeyOffsets, kQ, kK, kV, kCommon };

}  // namespace attend

// The result, and statistics (rows, heads, 2) that count as constants: each query's largest score,
// and one over the sum of 2^(score - largest).
struct Attention {
  static constexpr OperandRule kOperands[] = {
      index_operand("offsets"), index_operand("key_offsets"), {"q", 3}, {"k", 3}, {"v", 3}};
  static constexpr Signature kSignature{"attention", kOperands, ValueTypes::real};

  double scale;

  bool operator==(const Attention&) const = default;
  Outputs outputs(const Call&) const;
  Arrays tangents(const Call&, const Operands& d) const;
  Operands cotangents(const Call&, const Backward&) const;
};

// The gradients of q, k and v. It computes the weights again from the statistics.
struct AttentionGradient {
  enum { kCotangent = attend::kCommon, kResult, kStatistics };
  static constexpr OperandRule kOperands[] = {
      index_operand("offsets"),
      index_operand("key_offsets"),
      {"q", 3},
      {"k", 3},
      {"v", 3},
      {"cotangent", 3},
      {"result", 3, Cast::promote, Role::constant},
      {"statistics", 3, Cast::accumulate, Role::constant}};
  static constexpr Signature kSignature{"attention_gradient", kOperands, ValueTypes::real};

  double scale;

  bool operator==(const AttentionGradient&) const = default;
  Outputs outputs(const Call&) const;
  Arrays tangents(const Call&, const Operands& d) const;
  Operands cotangents(const Call&, const Backward&) const;
};

// out[i] = sum over keys j of 2^(score - largest) (a[i] . b[j]) (a'[i] . b'[j]) ... v[j], for any
// number of factors. Attention is a ratio of two such sums, and their derivatives are such sums
// too, so every rule but the first gradient comes from here, and none stores the weights.
struct AttentionSum {
  enum { kStatistics = attend::kCommon, kFactors };  // a, b, a', b' and so on
  static constexpr OperandRule kOperands[] = {
      index_operand("offsets"),
      index_operand("key_offsets"),
      {"q", 3},
      {"k", 3},
      {"v", 3},
      {"statistics", 3, Cast::promote, Role::constant},
      {"factor", 3}};
  static constexpr Signature kSignature{"attention_sum", kOperands, ValueTypes::at_least_float32};

  double scale;
  bool transposed;  // queries and keys have changed places, so the statistics are those of k

  bool operator==(const AttentionSum&) const = default;
  Outputs outputs(const Call&) const;
  Arrays tangents(const Call&, const Operands& d) const;
  Operands cotangents(const Call&, const Backward&) const;

  // The operands, without the empty slot that stands for no factors.
  static Operands given(const Call&);
};

array attention_sum(const AttentionSum&, const Operands&, mx::StreamOrDevice);

}  // namespace sparse
