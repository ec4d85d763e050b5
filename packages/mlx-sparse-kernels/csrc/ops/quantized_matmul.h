// relation_matmul with weights in the affine packing of mx.quantize. The weight of a tap from input
// channel i to output channel c is scales[i / group_size, c] * code + biases[i / group_size, c].
// Each word of codes[:, c] holds the codes of consecutive inputs, from its lowest bits up.
#pragma once

#include "ops/relation_matmul.h"

namespace sparse {

struct QuantizedMatmul {
  enum { kTaps, kX, kCodes, kBias, kScales, kBiases };
  static constexpr OperandRule kOperands[] = {
      index_operand("taps"), {"x", 2},      {"codes", 3, Cast::keep, Role::constant},
      {"bias", 1},           {"scales", 3}, {"biases", 3}};
  static constexpr Signature kSignature{"quantized_relation_matmul", kOperands, ValueTypes::real};

  int32_t tap_count, groups, group_size, bits;
  int32_t depth;  // the input channels of one group; codes beyond them are padding
  bool adjoint;   // multiplies by the transpose of each group's matrix

  bool operator==(const QuantizedMatmul&) const = default;
  Outputs outputs(const Call&) const;
  Arrays tangents(const Call&, const Operands& d) const;
  Operands cotangents(const Call&, const Backward&) const;
};

}  // namespace sparse
