#include "ops/multihead.h"

namespace sparse {
namespace {

Outputs real_output(const Call& call, mx::Shape core_shape) {
  const mx::Dtype dtype = call[0].dtype();
  if (dtype == mx::complex64)
    fail<TypeError>(call.name(), "values must be real but are complex64.");
  return {{std::move(core_shape), dtype}};
}

array multihead_sddmm(const PatternView& mask, const array& a, const array& b, mx::Stream stream) {
  return apply(MultiheadSddmm{}, {mask}, {a, b}, stream)[0];
}

array softmax_derivative(const Call& call, const array& y, const array& g) {
  return apply(SegmentSoftmaxDerivative{}, call.patterns, {y, g}, call.stream)[0];
}

// u * (g - R(y g)) - v * R(u w), where R gives each entry the sum over its row. With (v, w) as
// (y, g) this is the derivative of y * (g - R(y g)) along u, and with (g, y) its transpose.
array change_with_result(const Call& call, const array& u, const array& v, const array& w) {
  const PatternView& a = call.patterns[0];
  const mx::Stream s = call.stream;
  const array &y = call[SegmentSoftmaxDerivative::kY], &g = call[SegmentSoftmaxDerivative::kG];
  const array ones = mx::broadcast_to(array(1, y.dtype()), {a.columns(), y.shape(-1), 1}, s);
  const auto row_dots = [&](const array& left, const array& right) {
    return multihead_sddmm(a, multihead_spmm(a, mx::multiply(left, right, s), ones, s), ones, s);
  };
  return mx::subtract(
      mx::multiply(u, mx::subtract(g, row_dots(y, g), s), s), mx::multiply(v, row_dots(u, w), s),
      s);
}

}  // namespace

Outputs MultiheadSpmm::outputs(const Call& call) const {
  const PatternView& a = call.patterns[0];
  call.expect(kX, -3, a.columns(), "rows");
  call.expect(kWeights, -2, a.size(), "entries");
  call.expect(kWeights, -1, call[kX].shape(-2), "heads, as x has,");
  return real_output(call, {a.rows(), call[kX].shape(-2), call[kX].shape(-1)});
}

Operands MultiheadSpmm::cotangents(const Call& call, const Backward& backward) const {
  const PatternView& a = call.patterns[0];
  const array& g = backward.cotangents[0];
  Operands d(2);
  if (backward.wanted[kX]) d[kX] = multihead_spmm(a.transpose(), call[kWeights], g, call.stream);
  if (backward.wanted[kWeights]) d[kWeights] = multihead_sddmm(a, g, call[kX], call.stream);
  return d;
}

Outputs MultiheadSddmm::outputs(const Call& call) const {
  const PatternView& mask = call.patterns[0];
  call.expect(kA, -3, mask.rows(), "rows");
  call.expect(kB, -3, mask.columns(), "rows");
  call.expect(kB, -2, call[kA].shape(-2), "heads, as a has,");
  call.expect(kB, -1, call[kA].shape(-1), "channels, as a has,");
  return real_output(call, {mask.size(), call[kA].shape(-2)});
}

Operands MultiheadSddmm::cotangents(const Call& call, const Backward& backward) const {
  const PatternView& mask = call.patterns[0];
  const array& g = backward.cotangents[0];
  Operands d(2);
  if (backward.wanted[kA]) d[kA] = multihead_spmm(mask, g, call[kB], call.stream);
  if (backward.wanted[kB]) d[kB] = multihead_spmm(mask.transpose(), g, call[kA], call.stream);
  return d;
}

Outputs SegmentSoftmax::outputs(const Call& call) const {
  call.expect(0, -2, call.patterns[0].size(), "entries");
  return real_output(call, {call[0].shape(-2), call[0].shape(-1)});
}

// The Jacobian, diag(y) - y y^T in each row, is symmetric.
Arrays SegmentSoftmax::tangents(const Call& call, const Operands& d) const {
  return {softmax_derivative(call, call.with(call.operands)[0], d[0].value())};
}

Operands SegmentSoftmax::cotangents(const Call& call, const Backward& backward) const {
  return {softmax_derivative(call, backward.outputs[0], backward.cotangents[0])};
}

Outputs SegmentSoftmaxDerivative::outputs(const Call& call) const {
  for (int operand : {kY, kG}) call.expect(operand, -2, call.patterns[0].size(), "entries");
  call.expect(kG, -1, call[kY].shape(-1), "heads, as y has,");
  return real_output(call, {call[kY].shape(-2), call[kY].shape(-1)});
}

Arrays SegmentSoftmaxDerivative::tangents(const Call& call, const Operands& d) const {
  Arrays terms;
  if (d[kY]) terms.push_back(change_with_result(call, *d[kY], call[kY], call[kG]));
  if (d[kG]) terms.push_back(softmax_derivative(call, call[kY], *d[kG]));
  return call.total_tangent(terms);
}

Operands SegmentSoftmaxDerivative::cotangents(const Call& call, const Backward& backward) const {
  const array& c = backward.cotangents[0];
  Operands d(2);
  if (backward.wanted[kY]) d[kY] = change_with_result(call, c, call[kG], call[kY]);
  if (backward.wanted[kG]) d[kG] = softmax_derivative(call, call[kY], c);
  return d;
}

}  // namespace sparse
