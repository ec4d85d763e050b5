#include "ops/relax.h"

#include "ops/sddmm.h"
#include "ops/spmm.h"
#include "ops/unit_axis.h"

namespace sparse {
namespace {

// weight * scale * rows
array scale_like_residual(const Call& call, double weight, const array& rows) {
  array factor(weight, rows.dtype());
  if (const auto& scale = call.operands[Relax::kScale]) {
    factor = mx::multiply(factor, add_unit_axis(*scale, call.stream), call.stream);
  }
  return mx::multiply(factor, rows, call.stream);
}

}  // namespace

Outputs Relax::outputs(const Call& call) const {
  const PatternView& a = call.patterns[0];
  const int width = call[kX].shape(-1);
  call.expect(kX, -2, a.columns(), "rows");
  call.expect(kValues, -1, a.size(), "entries");
  call.expect(kScale, -1, a.rows(), "entries");
  for (int operand : {kB, kBase}) {
    call.expect(operand, -2, a.rows(), "rows");
    call.expect(operand, -1, width, "columns");
  }
  return {{{a.rows(), width}, call[kX].dtype()}};
}

Arrays Relax::tangents(const Call& call, const Operands& d) const {
  const Operands& given = call.operands;
  Arrays terms;
  if (d[kX]) terms.push_back(call.with({d[kX], given[kValues], {}, given[kScale]})[0]);
  if (d[kValues]) terms.push_back(call.with({given[kX], d[kValues], {}, given[kScale]})[0]);
  if (d[kB]) terms.push_back(scale_like_residual(call, weight, *d[kB]));
  if (d[kScale]) terms.push_back(call.with({given[kX], given[kValues], given[kB], d[kScale]})[0]);
  if (d[kBase]) terms.push_back(*d[kBase]);
  return call.total_tangent(terms);
}

Operands Relax::cotangents(const Call& call, const Backward& backward) const {
  const PatternView& a = call.patterns[0];
  const array& g = backward.cotangents[0];
  const array of_product = scale_like_residual(call, -weight, g);
  Operands d(5);
  if (backward.wanted[kX]) d[kX] = spmm(a.transpose(), call[kValues], of_product, call.stream);
  if (backward.wanted[kValues]) d[kValues] = sddmm(a, of_product, call[kX], call.stream);
  if (backward.wanted[kB]) d[kB] = mx::negative(of_product, call.stream);
  if (backward.wanted[kScale]) {
    const array residual = call.with({call[kX], call[kValues], call.operands[kB]})[0];
    d[kScale] = mx::sum(mx::multiply(g, residual, call.stream), -1, false, call.stream);
  }
  if (backward.wanted[kBase]) d[kBase] = g;
  return d;
}

}  // namespace sparse
