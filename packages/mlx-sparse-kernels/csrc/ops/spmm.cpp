#include "ops/spmm.h"

#include "ops/sddmm.h"
#include "ops/unit_axis.h"

namespace sparse {

Outputs Spmm::outputs(const Call& call) const {
  const PatternView& a = call.patterns[0];
  call.expect(kX, -2, a.columns(), "rows");
  call.expect(kValues, -1, a.size(), "entries");
  return {{{a.rows(), call[kX].shape(-1)}, call[kX].dtype()}};
}

// For Y = A X: dX = A^H G, and dA = G X^H at the stored positions.
Operands Spmm::cotangents(const Call& call, const Backward& backward) const {
  const PatternView& a = call.patterns[0];
  const array& g = backward.cotangents[0];
  Operands d(2);
  if (backward.wanted[kX]) {
    const auto values =
        call.operands[kValues] ? std::optional(call.conjugate(kValues)) : std::nullopt;
    d[kX] = spmm(a.transpose(), values, g, call.stream);
  }
  if (backward.wanted[kValues]) d[kValues] = sddmm(a, g, call.conjugate(kX), call.stream);
  return d;
}

array spmm(
    const PatternView& a, const std::optional<array>& values, const array& x,
    mx::StreamOrDevice stream) {
  if (x.ndim() != 1) return apply(Spmm{}, {a}, {x, values}, stream)[0];
  if (x.shape(0) != a.columns()) {
    fail("spmm", "x must have ", a.columns(), " rows but has shape ", describe(x.shape()), ".");
  }
  return drop_unit_axis(spmm(a, values, add_unit_axis(x, stream), stream), stream);
}

}  // namespace sparse
