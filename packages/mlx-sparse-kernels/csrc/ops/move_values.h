// A plan with at most one source for each result, applied without arithmetic.
#pragma once

#include "ops/spmm.h"
#include "ops/unit_axis.h"

namespace sparse {

// With `sources` alone, result i is values[sources[i]], or zero for -1. With `offsets` too, run r
// of the results starts at offsets[r] and copies the values from sources[r] on. With `offsets`
// alone, it repeats values[r].
struct MoveValues {
  enum { kValues, kSources, kOffsets };
  static constexpr OperandRule kOperands[] = {
      {"values", 1}, index_operand("sources"), index_operand("offsets")};
  static constexpr Signature kSignature{"move_values", kOperands, ValueTypes::any};

  int32_t size, count;  // of the values, and of the results

  bool operator==(const MoveValues&) const = default;
  Outputs outputs(const Call& call) const {
    call.expect(kValues, -1, size, "entries");
    return {{{count}, call[kValues].dtype()}};
  }

  Arrays tangents(const Call& call, const Operands& d) const { return call.multilinear_tangent(d); }

  // Moving the numbers from 1 on tells each result's source, with 0 for none. Those without one
  // are summed in a spare slot.
  Operands cotangents(const Call& call, const Backward& backward) const {
    const mx::Stream s = call.stream;
    const int slots = axis_length(call.name(), "the values", size + int64_t{1});
    Operands numbered = call.operands;
    numbered[kValues] = mx::arange(1, slots, s);
    const PatternView back{std::make_shared<Pattern>(
        call.with(numbered)[0], mx::arange(count, s), Storage{false, slots, count, count})};
    const array g = add_unit_axis(backward.cotangents[0], s);
    return {mx::split(drop_unit_axis(spmm(back, std::nullopt, g, s), s), mx::Shape{1}, -1, s)[1]};
  }
};

}  // namespace sparse
