// The entry of each row that has the largest term of spmm's sum.
#pragma once

#include "ops/spmm.h"

namespace sparse {

struct SegmentArgmax {
  enum { kX, kValues };
  static constexpr OperandRule kOperands[] = {
      {"x", 2, Cast::promote, Role::constant}, {"values", 1, Cast::promote, Role::constant}};
  static constexpr Signature kSignature{"segment_argmax", kOperands};

  bool give_columns;  // in place of the entries' numbers

  bool operator==(const SegmentArgmax&) const = default;
  Outputs outputs(const Call& call) const {
    return index_outputs({Spmm{}.outputs(call)[0].core_shape});
  }
};

inline array segment_argmax(
    const PatternView& a, const std::optional<array>& values, const array& x, bool give_columns,
    mx::StreamOrDevice stream) {
  return apply(SegmentArgmax{give_columns}, {a}, {x, values}, stream)[0];
}

}  // namespace sparse
