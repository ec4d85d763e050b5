// The values of a multigrid level that are not products. Patterns are square, canonical CSR, and
// values are float32 or float64.
#pragma once

#include "core/primitive.h"

namespace sparse {

struct MultigridSetUp {
  static constexpr OperandRule kOperands[] = {{"values", 1}};

  bool operator==(const MultigridSetUp&) const = default;
  // NaN in place of an error, as MLX asks for this tangent even behind a stop_gradient.
  Arrays tangents(const Call& call, const Operands& d) const {
    const array total = mx::sum(*d[0], call.stream);
    const array unknown = mx::multiply(total, array(NAN, total.dtype()), call.stream);
    Arrays results = call.with(call.operands);
    for (array& result : results) result = mx::multiply(result, unknown, call.stream);
    return results;
  }
  Operands cotangents(const Call& call, const Backward&) const {
    fail(
        call.name(),
        "has no derivative. As the M of a solver it needs none; elsewhere, stop its gradient.");
  }
};

// The diagonal, and the sum of magnitudes in each row with the diagonal's sign.
struct RowNorms : MultigridSetUp {
  static constexpr Signature kSignature{"row_norms", kOperands, ValueTypes::real};

  bool balanced;  // entry (i, j) is weighted by the root of |a[i, i] / a[j, j]|

  bool operator==(const RowNorms&) const = default;
  Outputs outputs(const Call& call) const {
    call.expect(0, -1, call.patterns[0].size(), "entries");
    const Output each_row{{call.patterns[0].rows()}, call[0].dtype()};
    return {each_row, each_row};
  }
};

struct InterpolationWeights : MultigridSetUp {
  enum { kMatrix, kSources };  // patterns
  static constexpr Signature kSignature{"interpolation_weights", kOperands, ValueTypes::real};

  Outputs outputs(const Call& call) const {
    call.expect(0, -1, call.patterns[kMatrix].size(), "entries");
    return {{{call.patterns[kSources].size()}, call[0].dtype()}};
  }
};

}  // namespace sparse
