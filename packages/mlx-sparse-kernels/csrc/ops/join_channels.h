// Matrices side by side. MLX's concatenate copies one element at a time on the CPU, which costs a
// U-Net's skip connection as much as a convolution. Other devices keep the stock operation.
#pragma once

#include "core/primitive.h"

namespace sparse {

struct JoinChannels {
  static constexpr OperandRule kOperands[] = {{"part", kUnbatched}};
  static constexpr Signature kSignature{"join_channels", kOperands, ValueTypes::any};

  Outputs outputs(const Call&) const;
  Arrays tangents(const Call&, const Operands& d) const;
  Operands cotangents(const Call&, const Backward&) const;
};

array join_channels(const Arrays& parts, mx::StreamOrDevice);

}  // namespace sparse
