// Activations, softmax and layer normalization, along the last axis. They have CPU kernels only,
// as MLX's own operations serve on a GPU.
#pragma once

#include "core/primitive.h"

namespace sparse {

// f(x), or with a cotangent, that times f'(x).
struct Activation {
  enum Kind { kSigmoid, kSilu, kGelu, kGeluTanh, kGeluFast };
  enum { kX, kCotangent };
  static constexpr OperandRule kOperands[] = {{"x", 1}, {"cotangent", 1}};
  static constexpr Signature kSignature{"activation", kOperands, ValueTypes::real};

  Kind kind;

  bool operator==(const Activation&) const = default;
  Outputs outputs(const Call&) const;
  Arrays tangents(const Call&, const Operands& d) const;
  Operands cotangents(const Call&, const Backward&) const;
};

struct Softmax {
  static constexpr OperandRule kOperands[] = {{"x", 1}};
  static constexpr Signature kSignature{"softmax", kOperands, ValueTypes::real};

  Outputs outputs(const Call&) const;
  Arrays tangents(const Call&, const Operands& d) const;
  Operands cotangents(const Call&, const Backward&) const;
};

// y (g - sum of g y), for the result y and the cotangent g.
struct SoftmaxGradient {
  static constexpr OperandRule kOperands[] = {{"result", 1}, {"cotangent", 1}};
  static constexpr Signature kSignature{"softmax_gradient", kOperands, ValueTypes::real};

  Outputs outputs(const Call&) const;
  Arrays tangents(const Call&, const Operands& d) const;
  Operands cotangents(const Call&, const Backward&) const;
};

struct LayerNorm {
  enum { kX, kWeight, kBias };
  static constexpr OperandRule kOperands[] = {
      {"x", 1}, {"weight", kUnbatched}, {"bias", kUnbatched}};
  static constexpr Signature kSignature{"layer_norm", kOperands, ValueTypes::real};

  double eps;

  bool operator==(const LayerNorm&) const = default;
  Outputs outputs(const Call&) const;
  Arrays tangents(const Call&, const Operands& d) const;
  Operands cotangents(const Call&, const Backward&) const;
};

// The gradients of x, the weight and the bias. The last two sum over every row, so a mapped axis
// cannot join the others.
struct LayerNormGradient {
  enum { kX, kCotangent, kWeight };
  static constexpr OperandRule kOperands[] = {
      {"x", kUnbatched}, {"cotangent", kUnbatched}, {"weight", kUnbatched}};
  static constexpr Signature kSignature{"layer_norm_gradient", kOperands, ValueTypes::real};

  double eps;

  bool operator==(const LayerNormGradient&) const = default;
  Outputs outputs(const Call&) const;
  Arrays tangents(const Call&, const Operands& d) const;
  Operands cotangents(const Call&, const Backward&) const;
};

}  // namespace sparse
