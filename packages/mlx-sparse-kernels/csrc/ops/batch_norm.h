// Batch normalization in few launches. channel_sums and channel_affine pass over the rows, and
// small kernels do the work on vectors between the passes. Those kernels have no derivatives:
// the last three operations here pass their results on, and carry the rules.
#pragma once

#include "core/primitive.h"

namespace sparse {

namespace norm {

// The operands of the kernels on vectors. Those after kSums may be left out.
enum {
  kRows,     // (rows, channels), for its shape alone
  kSums,     // (2, channels), from the last pass
  kCenter,   // (channels), like the next six
  kOffset,   // the mean of x - center
  kInverse,  // 1 / sqrt(variance + eps)
  kWeight,
  kBias,
  kRunningMean,
  kRunningVariance,
  kSettings,  // eps, and the momentum
  kActive,
};

constexpr OperandRule constant(const char* name, Cast cast = Cast::accumulate) {
  return {name, kUnbatched, cast, Role::constant};
}

constexpr OperandRule kVectorOperands[] = {
    constant("x", Cast::keep),
    constant("sums", Cast::promote),
    constant("center"),
    constant("offset"),
    constant("inverse"),
    constant("weight"),
    constant("bias"),
    constant("running_mean"),
    constant("running_var"),
    constant("settings"),
    index_operand("active_rows")};

// Checks the operands, and gives that many outputs of shape (channels).
Outputs vectors(const Call&, int count);

}  // namespace norm

// From the sums of x - center and of its square: the offset, the variance plus eps, and the running
// mean and variance after this batch.
struct BatchNormStatistics {
  static constexpr Signature kSignature{
      "batch_norm_statistics", norm::kVectorOperands, ValueTypes::real};

  Outputs outputs(const Call& call) const { return norm::vectors(call, 4); }
};

// The scale and the shift of x - center.
struct BatchNormFactors {
  static constexpr Signature kSignature{
      "batch_norm_factors", norm::kVectorOperands, ValueTypes::real};

  Outputs outputs(const Call& call) const { return norm::vectors(call, 2); }
};

// From the sums of g and of g (x - center): the slope and intercept in
// dx = scale g + slope (x - center) + intercept, and the gradients of the weight and the bias.
struct BatchNormSlopes {
  static constexpr Signature kSignature{
      "batch_norm_slopes", norm::kVectorOperands, ValueTypes::real};

  Outputs outputs(const Call& call) const { return norm::vectors(call, 4); }
};

// A view of kResult, which was computed from the next four operands.
struct BatchNorm {
  enum { kResult, kX, kWeight, kBias, kResidual, kCenter, kOffset, kInverse, kScale, kActive };
  static constexpr OperandRule kOperands[] = {
      norm::constant("result", Cast::promote),
      {"x", kUnbatched},
      {"weight", kUnbatched, Cast::accumulate},
      {"bias", kUnbatched, Cast::accumulate},
      {"residual", kUnbatched},
      norm::constant("center"),
      norm::constant("offset"),
      norm::constant("inverse"),
      norm::constant("scale"),
      index_operand("active_rows")};
  static constexpr Signature kSignature{"batch_norm", kOperands, ValueTypes::real};

  double eps;
  bool rectify;

  bool operator==(const BatchNorm&) const = default;
  Outputs outputs(const Call& call) const {
    return {{call[kResult].shape(), call[kResult].dtype()}};
  }
  Arrays tangents(const Call&, const Operands& d) const;
  Operands cotangents(const Call&, const Backward&) const;
};

// Views of the gradients of x, the weight and the bias, which were computed from the next three.
struct BatchNormGradient {
  enum { kDx, kDweight, kDbias, kX, kWeight, kCotangent, kGate, kCenter, kActive };
  static constexpr OperandRule kOperands[] = {
      norm::constant("dx", Cast::promote),
      norm::constant("dweight"),
      norm::constant("dbias"),
      {"x", kUnbatched},
      {"weight", kUnbatched, Cast::accumulate},
      {"cotangent", kUnbatched},
      norm::constant("gate", Cast::promote),
      norm::constant("center"),
      index_operand("active_rows")};
  static constexpr Signature kSignature{"batch_norm_gradient", kOperands, ValueTypes::real};

  double eps;

  bool operator==(const BatchNormGradient&) const = default;
  Outputs outputs(const Call&) const;
  Arrays tangents(const Call&, const Operands& d) const;
  Operands cotangents(const Call&, const Backward&) const;
};

// A view of a running statistic after this batch. It is linear in the one before, and the batch's
// share is a constant.
struct BatchNormRunning {
  enum { kUpdated, kPrevious, kRows, kActive };
  static constexpr OperandRule kOperands[] = {
      norm::constant("updated", Cast::promote),
      {"previous", kUnbatched, Cast::accumulate},
      norm::constant("x", Cast::keep),
      index_operand("active_rows")};
  static constexpr Signature kSignature{"batch_norm_running", kOperands, ValueTypes::real};

  double momentum;

  bool operator==(const BatchNormRunning&) const = default;
  Outputs outputs(const Call& call) const {
    return {{call[kUpdated].shape(), call[kUpdated].dtype()}};
  }
  Arrays tangents(const Call&, const Operands& d) const;
  Operands cotangents(const Call&, const Backward&) const;

 private:
  array decayed(const Call&, const array&) const;
};

// The result, and the running mean and variance after this batch. Running statistics that are left
// out count as zero.
Arrays batch_norm(
    const array& x, const std::optional<array>& weight, const std::optional<array>& bias,
    const std::optional<array>& residual, const std::optional<array>& running_mean,
    const std::optional<array>& running_variance, const std::optional<array>& active, double eps,
    double momentum, bool rectify, mx::StreamOrDevice);

}  // namespace sparse
