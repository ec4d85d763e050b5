#include "ops/quantized_matmul.h"

#include "core/batching.h"

namespace sparse {
namespace {

// One code for each weight: (..., taps, words * 32 / bits, c_out). By division, since MLX's shifts
// are wrong under vmap.
array separate_codes(const array& words, int bits, mx::Dtype dtype, mx::Stream s) {
  std::vector<uint32_t> units;
  for (int shift = 0; shift < 32; shift += bits) units.push_back(1u << shift);
  const array places(units.data(), {32 / bits, 1}, mx::uint32);
  const array shifted = mx::floor_divide(mx::expand_dims(words, -2, s), places, s);
  return mx::astype(mx::flatten(mx::remainder(shifted, array(1u << bits), s), -3, -2, s), dtype, s);
}

}  // namespace

Outputs QuantizedMatmul::outputs(const Call& call) const {
  if (bits != 4 && bits != 8) fail(call.name(), "bits must be 4 or 8 but is ", bits, ".");
  if (group_size != 32 && group_size != 64 && group_size != 128) {
    fail(call.name(), "group_size must be 32, 64 or 128 but is ", group_size, ".");
  }
  if (call[kCodes].dtype() != mx::uint32) {
    fail<TypeError>(call.name(), "codes must be uint32 but are ", call[kCodes].dtype(), ".");
  }
  const int c_out = call[kCodes].shape(-1), runs = (int64_t{depth} + group_size - 1) / group_size;
  if (groups < 1 || c_out % groups != 0) {
    fail(call.name(), "groups must divide the ", c_out, " output channels but is ", groups, ".");
  }
  const int c_in = groups * depth, channels = adjoint ? c_in : c_out;
  call.expect(kX, -2, call.patterns[0].columns(), "rows");
  call.expect(kX, -1, adjoint ? c_out : c_in, "channels, a multiple of groups,");
  call.expect(kCodes, -2, runs * (group_size * bits / 32), "words for each output channel");
  for (int operand : {kScales, kBiases}) call.expect(operand, -2, runs, "groups of inputs");
  for (int operand : {kCodes, kScales, kBiases}) {
    call.expect(operand, -3, tap_count, "taps");
    call.expect(operand, -1, c_out, "output channels");
  }
  call.expect(kBias, -1, channels, "channels");
  return {{{call.patterns[0].rows(), channels}, call[kX].dtype()}};
}

// The weights are linear in the scales and biases together.
Arrays QuantizedMatmul::tangents(const Call& call, const Operands& d) const {
  const auto product = [&](const array& x, const array& scales, const array& biases) {
    return call.with({call[kTaps], x, call[kCodes], std::nullopt, scales, biases})[0];
  };
  const auto tangent = [&](int i) { return d[i] ? *d[i] : mx::zeros_like(call[i], call.stream); };
  Arrays terms;
  if (d[kX]) terms.push_back(product(*d[kX], call[kScales], call[kBiases]));
  if (d[kScales] || d[kBiases]) {
    terms.push_back(product(call[kX], tangent(kScales), tangent(kBiases)));
  }
  if (d[kBias]) terms.push_back(mx::expand_dims(*d[kBias], -2, call.stream));
  return call.total_tangent(terms);
}

// As for relation_matmul. Over each run of inputs, dscales sums dW * code and dbiases sums dW.
Operands QuantizedMatmul::cotangents(const Call& call, const Backward& backward) const {
  const RelationView relation{call.patterns[0], call[kTaps], tap_count};
  const array& g = backward.cotangents[0];
  const mx::Stream s = call.stream;
  Operands d(std::size(kOperands));
  if (backward.wanted[kX]) {
    d[kX] = apply(
        QuantizedMatmul{tap_count, groups, group_size, bits, depth, !adjoint},
        {relation.pattern.transpose()},
        {call[kTaps], g, call[kCodes], std::nullopt, call[kScales], call[kBiases]}, s)[0];
  }
  if (backward.wanted[kBias]) d[kBias] = sum_of_rows(g, s);
  if (!backward.wanted[kScales] && !backward.wanted[kBiases]) return d;

  const mx::Dtype wide = widened(g.dtype());
  const array wide_g = mx::astype(g, wide, s);
  const array dw = adjoint ? relation_outer(relation.transpose(), wide_g, call[kX], groups, s)
                           : relation_outer(relation, call[kX], wide_g, groups, s);
  const int runs = call[kScales].shape(-2);
  std::vector<std::pair<int, int>> padding(dw.ndim());
  padding[dw.ndim() - 2].second = runs * group_size - depth;
  const array padded = mx::pad(dw, padding, array(0, wide), "constant", s);
  const auto sum_runs = [&](const array& a) {
    const array sums = mx::sum(mx::unflatten(a, -2, {runs, group_size}, s), -2, false, s);
    return mx::astype(sums, g.dtype(), s);
  };
  d[kScales] = sum_runs(mx::multiply(padded, separate_codes(call[kCodes], bits, wide, s), s));
  d[kBiases] = sum_runs(padded);
  return d;
}

}  // namespace sparse
