#include "ops/relation_matmul.h"

#include "core/batching.h"
#include "ops/channels.h"

namespace sparse {

namespace {

// The channels of one group of that operand.
int group_channels(const Call& call, int operand, int groups) {
  const int channels = call[operand].shape(-1);
  if (groups >= 1 && channels % groups == 0) return channels / groups;
  fail(
      call.name(), "groups must be positive and divide the ", channels, " channels of ",
      call.operation->signature.rule(operand).name, " but is ", groups, ".");
}

// Transposes each group's matrix: (..., c_in / groups, c_out) to (..., c_out / groups, c_in).
array transpose_groups(const array& weights, int groups, mx::Stream stream) {
  if (groups == 1) return mx::swapaxes(weights, -1, -2, stream);
  const array blocks = mx::unflatten(weights, -1, {groups, weights.shape(-1) / groups}, stream);
  return mx::flatten(mx::swapaxes(blocks, -1, -3, stream), -2, -1, stream);
}

}  // namespace

array sum_of_rows(const array& g, mx::Stream stream) {
  if (g.ndim() == 2 && g.dtype() != mx::complex64) {
    return mx::astype(row_of_sums(channel_sums({g}, stream), 0, stream), g.dtype(), stream);
  }
  return mx::squeeze(precise_sum(g, {static_cast<int>(g.ndim()) - 2}, stream), -2, stream);
}

Outputs RelationMatmul::outputs(const Call& call) const {
  const int channels = call[kWeights].shape(-1);
  call.expect(kX, -2, call.patterns[0].columns(), "rows");
  call.expect(kWeights, -3, tap_count, "taps");
  call.expect(kWeights, -2, group_channels(call, kX, groups), "input channels");
  group_channels(call, kWeights, groups);
  call.expect(kBias, -1, channels, "channels");
  return {{{call.patterns[0].rows(), channels}, call[kX].dtype()}};
}

Arrays RelationMatmul::tangents(const Call& call, const Operands& d) const {
  Arrays terms;
  if (d[kX]) terms.push_back(call.with({call[kTaps], d[kX], call[kWeights]})[0]);
  if (d[kWeights]) terms.push_back(call.with({call[kTaps], call[kX], d[kWeights]})[0]);
  if (d[kBias]) terms.push_back(mx::expand_dims(*d[kBias], -2, call.stream));
  return call.total_tangent(terms);
}

// For y[o] = bias + sum of x[i] W[t] over pairs (o, i, t):
// dx[i] = sum of g[o] W[t]^H, dW[t] = sum of x[i]^H g[o], and dbias = sum of g[o].
Operands RelationMatmul::cotangents(const Call& call, const Backward& backward) const {
  const RelationView relation{call.patterns[0], call[kTaps], tap_count};
  const array& g = backward.cotangents[0];
  Operands d(4);
  if (backward.wanted[kX]) {
    const array adjoint = transpose_groups(call.conjugate(kWeights), groups, call.stream);
    d[kX] = relation_matmul(relation.transpose(), g, adjoint, std::nullopt, groups, call.stream);
  }
  if (backward.wanted[kWeights]) {
    d[kWeights] = relation_outer(relation, call.conjugate(kX), g, groups, call.stream);
  }
  if (backward.wanted[kBias]) d[kBias] = sum_of_rows(g, call.stream);
  return d;
}

Outputs RelationOuter::outputs(const Call& call) const {
  call.expect(kA, -2, call.patterns[0].columns(), "rows");
  call.expect(kB, -2, call.patterns[0].rows(), "rows");
  group_channels(call, kB, groups);
  return {{{tap_count, group_channels(call, kA, groups), call[kB].shape(-1)}, call[kA].dtype()}};
}

// For S[t] = sum of a[i]^T b[o] over pairs (o, i, t):
// da[i] = sum of conj(b[o]) G[t]^T, and db[o] = sum of conj(a[i]) G[t].
Operands RelationOuter::cotangents(const Call& call, const Backward& backward) const {
  const RelationView relation{call.patterns[0], call[kTaps], tap_count};
  const array& g = backward.cotangents[0];
  Operands d(3);
  if (backward.wanted[kA]) {
    d[kA] = relation_matmul(
        relation.transpose(), call.conjugate(kB), transpose_groups(g, groups, call.stream),
        std::nullopt, groups, call.stream);
  }
  if (backward.wanted[kB]) {
    d[kB] = relation_matmul(relation, call.conjugate(kA), g, std::nullopt, groups, call.stream);
  }
  return d;
}

}  // namespace sparse
