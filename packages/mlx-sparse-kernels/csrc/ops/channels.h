// channel_affine and channel_sums, which are each other's derivatives: normalization, ReLU and
// residual sums in single passes.
#pragma once

#include "core/primitive.h"

namespace sparse {

// The operands of both operations, of which all but kX may be left out.
namespace channel {

enum {
  kX,       // (rows, channels)
  kOther,   // (rows, channels)
  kGate,    // (rows, channels); an element counts as zero where this is at most zero
  kCenter,  // (channels), like the next two
  kScale,
  kShift,
  kActive,  // one int32; rows from this one on count as zero
  kCount
};

constexpr std::array<OperandRule, kCount> operands(const char* other) {
  return {{
      {"x", kUnbatched},
      {other, kUnbatched},
      {"gate", kUnbatched, Cast::promote, Role::constant},
      {"center", kUnbatched, Cast::accumulate},
      {"scale", kUnbatched, Cast::accumulate},
      {"shift", kUnbatched, Cast::accumulate},
      index_operand("active_rows"),
  }};
}

}  // namespace channel

// (x - center) * scale + shift + other.
struct ChannelAffine {
  static constexpr auto kOperands = channel::operands("residual");
  static constexpr Signature kSignature{"channel_affine", kOperands, ValueTypes::real};

  bool rectify;  // keep only the positive part

  bool operator==(const ChannelAffine&) const = default;
  Outputs outputs(const Call&) const;
  Arrays tangents(const Call&, const Operands& d) const;
  Operands cotangents(const Call&, const Backward&) const;
};

// (2, channels): the sums over rows of w and of w * (x - center), where w is `other`, or
// x - center without it.
struct ChannelSums {
  static constexpr auto kOperands = channel::operands("weights");
  static constexpr Signature kSignature{"channel_sums", kOperands, ValueTypes::real};

  Outputs outputs(const Call&) const;
  Arrays tangents(const Call&, const Operands& d) const;
  Operands cotangents(const Call&, const Backward&) const;
};

inline array channel_affine(Operands operands, bool rectify, mx::StreamOrDevice stream) {
  return apply(ChannelAffine{rectify}, {}, std::move(operands), stream)[0];
}

inline array channel_sums(Operands operands, mx::StreamOrDevice stream) {
  return apply(ChannelSums{}, {}, std::move(operands), stream)[0];
}

// One of the two rows of channel_sums.
array row_of_sums(const array& sums, int index, mx::Stream);

}  // namespace sparse
