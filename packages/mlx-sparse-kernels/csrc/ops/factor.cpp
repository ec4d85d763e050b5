#include "ops/factor.h"

#include "core/batching.h"
#include "core/tracing.h"
#include "ops/sddmm.h"
#include "ops/spmm.h"
#include "ops/unit_axis.h"

namespace sparse {

namespace {

// macOS ends a command buffer that waits for a few seconds, so the GPU must not wait for a solver.
array ahead_of_gpu(const array& result) {
  if (mx::default_device() == mx::Device::gpu && !is_traced({result})) {
    evaluate_keeping_graph({result});
  }
  return result;
}

// A solve with the factors of a call of solve or determinant.
array solve_with(const Call& call, const array& b, bool transposed) {
  return solve(
      call.patterns[0], call[Solve::kOwner], call[Solve::kMembers], call[Solve::kValues], b,
      transposed, call.stream);
}

array sampled_inverse(const Call& call) {
  return ahead_of_gpu(apply(SampledInverse{}, call.patterns, call.operands, call.stream)[0]);
}

// d(A^-1) = -A^-1 dA A^-1, transposed and at the stored positions, from a few columns at a time.
array inverse_change(const Call& call, const array& change) {
  constexpr int kColumns = 64;
  const mx::Stream stream = call.stream;
  const int n = call.patterns[0].rows();
  array total = mx::zeros_like(call[Determinant::kValues], stream);
  const array rows = mx::expand_dims(mx::arange(n, stream), 1, stream);
  for (int64_t first = 0; first < n; first += kColumns) {
    const int last = std::min<int64_t>(n, first + kColumns);
    const array columns = mx::arange(static_cast<int>(first), last, stream);
    const array unit = mx::astype(mx::equal(rows, columns, stream), total.dtype(), stream);
    const array moved = spmm(call.patterns[0], change, solve_with(call, unit, false), stream);
    const array part = sddmm(call.patterns[0], unit, solve_with(call, moved, false), stream);
    total = mx::subtract(total, part, stream);
  }
  return ahead_of_gpu(total);
}

}  // namespace

Outputs Factor::outputs(const Call& call) const {
  const int64_t size = call.patterns[0].size();
  call.expect(0, -1, axis_length("factor", "the values", paired ? 2 * size : size), "entries");
  // The owner has two words, or mx.compile would take it for a scalar and merge it with its equals.
  return {{{2}, mx::uint32, false}, {{}, mx::int32}, {{report_fields}, mx::int64}};
}

Outputs Solve::outputs(const Call& call) const {
  const array& b = call[kRight];
  call.expect(kRight, -2, call.patterns[0].rows(), "rows");
  return {{{b.shape(-2), b.shape(-1)}, b.dtype()}};
}

// From A x = b: A dx = db - dA x.
Arrays Solve::tangents(const Call& call, const Operands& d) const {
  std::optional<array> change = d[kRight];
  if (d[kValues]) {
    const PatternView a = transposed ? call.patterns[0].transpose() : call.patterns[0];
    const array term = spmm(a, d[kValues], call.with(call.operands)[0], call.stream);
    change = change ? mx::subtract(*change, term, call.stream) : mx::negative(term, call.stream);
  }
  return {ahead_of_gpu(solve_with(call, change.value(), transposed))};
}

// With A^H y = g: db = y, and dA = -y x^H at the stored positions.
Operands Solve::cotangents(const Call& call, const Backward& backward) const {
  const auto conjugate = [&](const array& a) { return mx::conjugate(a, call.stream); };
  const PatternView a = transposed ? call.patterns[0].transpose() : call.patterns[0];
  const array g = conjugate(backward.cotangents[0]);
  const array y = conjugate(ahead_of_gpu(solve_with(call, g, !transposed)));
  Operands d(4);
  d[kRight] = y;
  d[kValues] = sddmm(a, mx::negative(y, call.stream), conjugate(backward.outputs[0]), call.stream);
  return d;
}

// d log det A = trace(A^-1 dA). The sign is cut from the values, so it never gets here.
Arrays Determinant::tangents(const Call& call, const Operands& d) const {
  const array terms = mx::multiply(sampled_inverse(call), d[kValues].value(), call.stream);
  const int last = terms.ndim() - 1;
  return {drop_unit_axis(precise_sum(terms, {last}, call.stream), call.stream)};
}

Operands Determinant::cotangents(const Call& call, const Backward& backward) const {
  const array g = add_unit_axis(backward.cotangents[0], call.stream);
  Operands d(4);
  d[kValues] = mx::multiply(mx::conjugate(sampled_inverse(call), call.stream), g, call.stream);
  return d;
}

Outputs SampledInverse::outputs(const Call& call) const {
  call.expect(kValues, -1, call.patterns[0].size(), "entries");
  return {{{call[kValues].shape(-1)}, call[kValues].dtype()}};
}

Arrays SampledInverse::tangents(const Call& call, const Operands& d) const {
  return {inverse_change(call, d[kValues].value())};
}

// The tangent is a product with a Hessian, which is its own transpose.
Operands SampledInverse::cotangents(const Call& call, const Backward& backward) const {
  const array g = mx::conjugate(backward.cotangents[0], call.stream);
  Operands d(4);
  d[kValues] = mx::conjugate(inverse_change(call, g), call.stream);
  return d;
}

array solve(
    const PatternView& a, const array& owner, const array& members, const array& values,
    const array& b, bool transposed, mx::StreamOrDevice asked) {
  if (b.dtype() != mx::complex64 || values.dtype() == mx::complex64) {
    return apply(Solve{{}, transposed}, {a}, {owner, members, values, b}, asked)[0];
  }
  const mx::Stream stream = cpu_stream(asked);
  const auto part = [&](const array& right) {
    return solve(a, owner, members, values, right, transposed, stream);
  };
  return from_parts(part(mx::real(b, stream)), part(mx::imag(b, stream)), stream);
}

array determinant(
    const PatternView& a, const array& owner, const array& members, const array& values,
    bool give_sign, mx::StreamOrDevice stream) {
  const array carrier = give_sign ? mx::stop_gradient(values, cpu_stream(stream)) : values;
  return apply(Determinant{{}, give_sign}, {a}, {owner, members, carrier}, stream)[0];
}

}  // namespace sparse
