#include "ops/rows.h"

#include <numbers>

#include "core/batching.h"
#include "ops/restricted.h"

namespace sparse {

namespace rowwise {
namespace {

// Stock arithmetic on one stream, in at least float32, for the rules that have no kernel.
struct Term {
  Term(const array& a, mx::Stream s) : value(mx::astype(a, widened(a.dtype()), s)), s(s) {}

  Term number(double c) const { return {array(c, value.dtype()), s}; }
  Term operator+(const Term& b) const { return {mx::add(value, b.value, s), s}; }
  Term operator-(const Term& b) const { return {mx::subtract(value, b.value, s), s}; }
  Term operator*(const Term& b) const { return {mx::multiply(value, b.value, s), s}; }
  Term operator+(double c) const { return *this + number(c); }
  Term operator*(double c) const { return *this * number(c); }
  Term row_sum() const { return {mx::sum(value, -1, true, s), s}; }
  Term row_mean() const { return {mx::mean(value, -1, true, s), s}; }
  array like(const array& a) const { return mx::astype(value, a.dtype(), s); }

  array value;
  mx::Stream s;
};

Outputs same_width(const Call& call) {
  const int width = call[0].shape(-1);
  if (call.operands.size() > 1) call.expect(1, -1, width, "channels");
  return {{{width}, call[0].dtype()}};
}

// f''(x).
Term curvature(Activation::Kind kind, const array& given, mx::Stream s) {
  const Term wide(given, s), limit = wide.number(1e4);
  // Beyond these bounds the result is zero, and an overflow would make it NaN.
  const Term x(mx::clip(wide.value, (limit * -1).value, limit.value, s), s), square = x * x;
  if (kind == Activation::kGelu) {
    const Term bell(mx::exp((square * -0.5).value, s), s);
    return bell * (square * -1 + 2) * (std::numbers::inv_sqrtpi / std::numbers::sqrt2);
  }
  // The others are p(u) or x p(u), with p the sigmoid and u = a x + b x^3.
  const bool cubic = kind == Activation::kGeluTanh;
  const double a = cubic ? 1.5957691216057308 : kind == Activation::kGeluFast ? 1.702 : 1;
  const double b = cubic ? 0.044715 * a : 0;
  const auto sigmoid = [&](const Term& u) {
    return Term(apply(Activation{Activation::kSigmoid}, {}, {u.value}, s)[0], s);
  };
  const Term u = x * (square * b + a), du = square * (3 * b) + a;
  const Term p = sigmoid(u), rest = sigmoid(u * -1), dp = p * rest;
  if (kind == Activation::kSigmoid) return dp * (rest - p);
  return dp * (du * 2 + x * (rest - p) * du * du + square * (6 * b));
}

struct Standardized {
  Standardized(const array& given, double eps, mx::Stream s) : u(given, s), inverse(u) {
    u = u - u.row_mean();
    inverse = {mx::rsqrt(((u * u).row_mean() + eps).value, s), s};
    u = u * inverse;
  }

  Term u, inverse;
};

std::function<Arrays(const Operands&)> unfused_softmax_gradient(mx::Stream s) {
  return [s](const Operands& in) {
    const Term y(*in[0], s), g(*in[1], s);
    return Arrays{(y * (g - (g * y).row_sum())).like(*in[0])};
  };
}

std::function<Arrays(const Operands&)> unfused_norm_gradient(double eps, mx::Stream s) {
  return [=](const Operands& in) {
    using Op = LayerNormGradient;
    const array& x = *in[Op::kX];
    const auto [u, inverse] = Standardized(x, eps, s);
    const Term g(*in[Op::kCotangent], s), h = in[Op::kWeight] ? g * Term(*in[Op::kWeight], s) : g;
    const auto total = [&](Term a) {
      while (a.value.ndim() > 1) a.value = mx::sum(a.value, 0, false, s);
      return a.like(x);
    };
    const Term dx = (h - h.row_mean() - u * (h * u).row_mean()) * inverse;
    return Arrays{dx.like(x), total(g * u), total(g)};
  };
}

}  // namespace
}  // namespace rowwise

Outputs Activation::outputs(const Call& call) const {
  return rowwise::same_width(call);
}

Arrays Activation::tangents(const Call& call, const Operands& d) const {
  using rowwise::Term;
  if (!call.operands[kCotangent]) return call.with({call[kX], d[kX]});
  Arrays terms;
  if (d[kCotangent]) terms.push_back(call.with({call[kX], d[kCotangent]})[0]);
  if (d[kX]) {
    const Term g(call[kCotangent], call.stream), dx(*d[kX], call.stream);
    terms.push_back((rowwise::curvature(kind, call[kX], call.stream) * g * dx).like(call[kX]));
  }
  return call.total_tangent(terms);
}

// The Jacobians are diagonal, so each cotangent is a tangent.
Operands Activation::cotangents(const Call& call, const Backward& backward) const {
  Operands d(2);
  for (int slot : {kX, kCotangent}) {
    Operands only(2);
    only[slot] = backward.cotangents[0];
    if (backward.wanted[slot]) d[slot] = tangents(call, only)[0];
  }
  return d;
}

Outputs Softmax::outputs(const Call& call) const {
  return rowwise::same_width(call);
}

// The Jacobian is symmetric.
Arrays Softmax::tangents(const Call& call, const Operands& d) const {
  return apply(SoftmaxGradient{}, {}, {call.with(call.operands)[0], d[0]}, call.stream);
}

Operands Softmax::cotangents(const Call& call, const Backward& backward) const {
  const Operands in{backward.outputs[0], backward.cotangents[0]};
  return {apply(SoftmaxGradient{}, {}, in, call.stream)[0]};
}

Outputs SoftmaxGradient::outputs(const Call& call) const {
  return rowwise::same_width(call);
}

Arrays SoftmaxGradient::tangents(const Call& call, const Operands& d) const {
  return Restricted(call, d, rowwise::unfused_softmax_gradient(call.stream)).jvp(d);
}

Operands SoftmaxGradient::cotangents(const Call& call, const Backward& backward) const {
  return Restricted(call, backward.wanted, rowwise::unfused_softmax_gradient(call.stream))
      .vjp(backward.cotangents);
}

Outputs LayerNorm::outputs(const Call& call) const {
  const mx::Shape row{call[kX].shape(-1)};
  for (int slot : {kWeight, kBias}) {
    if (!call.operands[slot] || call[slot].shape() == row) continue;
    fail(
        call.name(), kOperands[slot].name, " must have shape ", describe(row), " but has shape ",
        describe(call[slot].shape()), ".");
  }
  return {{row, call[kX].dtype()}};
}

Arrays LayerNorm::tangents(const Call& call, const Operands& d) const {
  const auto forward = [&](const Operands& in) {
    rowwise::Term y = rowwise::Standardized(*in[kX], eps, call.stream).u;
    if (in[kWeight]) y = y * rowwise::Term(*in[kWeight], call.stream);
    if (in[kBias]) y = y + rowwise::Term(*in[kBias], call.stream);
    return Arrays{y.like(*in[kX])};
  };
  return call.total_tangent(Restricted(call, d, forward).jvp(d));
}

Operands LayerNorm::cotangents(const Call& call, const Backward& backward) const {
  const Operands in{call[kX], backward.cotangents[0], call.operands[kWeight]};
  const Arrays d = apply(LayerNormGradient{eps}, {}, in, call.stream);
  return {d.begin(), d.end()};
}

Outputs LayerNormGradient::outputs(const Call& call) const {
  const array& x = call[kX];
  if (call[kCotangent].shape() != x.shape()) {
    fail(
        "layer_norm", "the cotangent must have shape ", describe(x.shape()), " but has shape ",
        describe(call[kCotangent].shape()), ".");
  }
  call.expect(kWeight, -1, x.shape(-1), "channels");
  const Output vector{{x.shape(-1)}, x.dtype()};
  return {{x.shape(), x.dtype()}, vector, vector};
}

Arrays LayerNormGradient::tangents(const Call& call, const Operands& d) const {
  return Restricted(call, d, rowwise::unfused_norm_gradient(eps, call.stream)).jvp(d);
}

Operands LayerNormGradient::cotangents(const Call& call, const Backward& backward) const {
  return Restricted(call, backward.wanted, rowwise::unfused_norm_gradient(eps, call.stream))
      .vjp(backward.cotangents);
}

}  // namespace sparse
