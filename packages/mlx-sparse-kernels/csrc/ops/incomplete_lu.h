// LU without fill, of canonical CSR.
#pragma once

#include "core/primitive.h"

namespace sparse {

struct IncompleteLu {
  static constexpr OperandRule kOperands[] = {{"values", 1}};
  static constexpr Signature kSignature{"incomplete_lu", kOperands, ValueTypes::at_least_float32};

  Outputs outputs(const Call& call) const {
    call.expect(0, -1, call.patterns[0].size(), "entries");
    return {{{call.patterns[0].size()}, call[0].dtype()}};
  }
  // NaN in place of an error, as MLX asks for this tangent even behind a stop_gradient.
  Arrays tangents(const Call& call, const Operands& d) const {
    return {mx::multiply(*d[0], array(NAN), call.stream)};
  }
  Operands cotangents(const Call& call, const Backward&) const {
    fail(
        call.name(),
        "has no derivative. As the M of a solver it needs none; elsewhere, stop its gradient.");
  }
};

inline array incomplete_lu(const PatternView& a, const array& values, mx::StreamOrDevice stream) {
  return apply(IncompleteLu{}, {a}, {values}, stream)[0];
}

}  // namespace sparse
