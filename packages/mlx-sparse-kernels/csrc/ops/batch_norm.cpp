#include "ops/batch_norm.h"

#include "mlx/primitives.h"
#include "ops/channels.h"
#include "ops/restricted.h"

namespace sparse {

namespace norm {
namespace {

using Optional = std::optional<array>;
constexpr std::nullopt_t kNone = std::nullopt;

// The same normalization in operations that have derivatives, for every rule but the first
// gradient. A rectified result serves as the gate, and any constant serves as the center.
struct Unfused {
  array operator()(
      const array& x, const Optional& weight, const Optional& bias,
      const Optional& residual) const {
    const mx::Stream s = stream;
    const mx::Dtype dtype = center.dtype();
    // In a shapeless trace the count is a primitive, and it has no jvp.
    array count = mx::number_of_elements(mx::stop_gradient(x, s), {0}, false, dtype, s);
    if (active) count = mx::minimum(count, mx::astype(*active, dtype, s), s);
    const array sums = channel_sums({x, kNone, kNone, center, kNone, kNone, active}, s);
    const array means = mx::divide(sums, mx::maximum(count, array(1, dtype), s), s);
    const array offset = row_of_sums(means, 0, s);
    const array spread = mx::subtract(row_of_sums(means, 1, s), mx::square(offset, s), s);
    const array variance = mx::maximum(spread, array(0, dtype), s);
    array scale = mx::rsqrt(mx::add(variance, array(eps, dtype), s), s);
    if (weight) scale = mx::multiply(scale, *weight, s);
    const array drift = mx::multiply(offset, scale, s);
    const array shift = bias ? mx::subtract(*bias, drift, s) : mx::negative(drift, s);
    return channel_affine({x, residual, gate, center, scale, shift, active}, false, s);
  }

  double eps;
  array center;
  Optional gate, active;
  mx::Stream stream;
};

std::function<Arrays(const Operands&)> unfused_gradient(double eps, mx::Stream stream) {
  return [=](const Operands& in) {
    using Op = BatchNormGradient;
    const array& center = *in[Op::kCenter];
    const Unfused unfused{eps, center, in[Op::kGate], in[Op::kActive], stream};
    const auto forward = [&](const Arrays& a) { return Arrays{unfused(a[0], a[1], a[2], kNone)}; };
    const array weight = in[Op::kWeight] ? *in[Op::kWeight] : mx::ones_like(center, stream);
    const Arrays primals{*in[Op::kX], weight, mx::zeros_like(center, stream)};
    return mx::vjp(forward, primals, Arrays{*in[Op::kCotangent]}).second;
  };
}

}  // namespace

Outputs vectors(const Call& call, int count) {
  const mx::Shape shape{call[kSums].shape(1)};
  for (int slot = kCenter; slot < kSettings; ++slot) {
    if (!call.operands[slot] || call[slot].shape() == shape) continue;
    fail(
        "batch_norm", kVectorOperands[slot].name, " must have shape ", describe(shape),
        " but has shape ", describe(call[slot].shape()), ".");
  }
  return Outputs(count, {shape, call[kSums].dtype()});
}

}  // namespace norm

Arrays BatchNorm::tangents(const Call& call, const Operands& d) const {
  const norm::Optional gate = rectify ? call.operands[kResult] : norm::kNone;
  const norm::Unfused unfused{eps, call[kCenter], gate, call.operands[kActive], call.stream};
  const auto forward = [&](const Operands& in) {
    return Arrays{unfused(*in[kX], in[kWeight], in[kBias], in[kResidual])};
  };
  return Restricted(call, d, forward).jvp(d);
}

// With u the standardized x, and means over the active rows,
// dx = scale (g - mean of g - u mean of g u), dweight = sum of g u and dbias = sum of g.
Operands BatchNorm::cotangents(const Call& call, const Backward& backward) const {
  using norm::kNone;
  const Operands& in = call.operands;
  const mx::Stream s = call.stream;
  const array &g = backward.cotangents[0], &x = call[kX], &center = call[kCenter];
  const norm::Optional gate = rectify ? in[kResult] : kNone, &active = in[kActive];

  const array sums = channel_sums({x, g, gate, center, kNone, kNone, active}, s);
  const Arrays slopes = apply(
      BatchNormSlopes{}, {},
      {x, sums, kNone, in[kOffset], in[kInverse], in[kWeight], kNone, kNone, kNone, kNone, active},
      s);
  const array direct = channel_affine({g, kNone, gate, kNone, in[kScale], kNone, active}, false, s);
  const array dx =
      channel_affine({x, direct, kNone, center, slopes[0], slopes[1], active}, false, s);
  const Arrays gradients = apply(
      BatchNormGradient{eps}, {},
      {dx, slopes[2], slopes[3], x, in[kWeight], g, gate, center, active}, s);

  Operands d(in.size());
  std::ranges::copy(gradients, d.begin() + kX);
  d[kResidual] = g;
  if (backward.wanted[kResidual] && (gate || active)) {
    d[kResidual] = channel_affine({g, kNone, gate, kNone, kNone, kNone, active}, false, s);
  }
  return d;
}

Outputs BatchNormGradient::outputs(const Call& call) const {
  Outputs views;
  for (int slot : {kDx, kDweight, kDbias})
    views.push_back({call[slot].shape(), call[slot].dtype()});
  return views;
}

Arrays BatchNormGradient::tangents(const Call& call, const Operands& d) const {
  return Restricted(call, d, norm::unfused_gradient(eps, call.stream)).jvp(d);
}

Operands BatchNormGradient::cotangents(const Call& call, const Backward& backward) const {
  return Restricted(call, backward.wanted, norm::unfused_gradient(eps, call.stream))
      .vjp(backward.cotangents);
}

array BatchNormRunning::decayed(const Call& call, const array& change) const {
  const mx::Stream s = call.stream;
  array count = mx::number_of_elements(call[kRows], {0}, false, mx::int32, s);
  if (call.operands[kActive]) count = mx::minimum(count, call[kActive], s);
  const array kept = mx::multiply(change, array(1 - momentum, change.dtype()), s);
  return mx::where(mx::greater(count, array(1), s), kept, change, s);
}

Arrays BatchNormRunning::tangents(const Call& call, const Operands& d) const {
  return {decayed(call, *d[kPrevious])};
}

Operands BatchNormRunning::cotangents(const Call& call, const Backward& backward) const {
  Operands d(call.operands.size());
  d[kPrevious] = decayed(call, backward.cotangents[0]);
  return d;
}

Arrays batch_norm(
    const array& x, const norm::Optional& weight, const norm::Optional& bias,
    const norm::Optional& residual, const norm::Optional& running_mean,
    const norm::Optional& running_variance, const norm::Optional& active, double eps,
    double momentum, bool rectify, mx::StreamOrDevice s) {
  using norm::kNone;
  const array sums = channel_sums({x, kNone, kNone, kNone, kNone, kNone, active}, s);
  const array settings({eps, momentum}, sums.dtype());
  Operands in{x, sums, kNone, kNone, kNone, kNone, kNone, kNone, kNone, settings, active};

  // Centering on a first estimate of the mean avoids cancellation in the variance.
  const array center = apply(BatchNormStatistics{}, {}, in, s)[0];
  const array moments = channel_sums({x, kNone, kNone, center, kNone, kNone, active}, s);
  in = {x,     moments,      center,           kNone,    kNone, kNone,
        kNone, running_mean, running_variance, settings, active};
  const Arrays statistics = apply(BatchNormStatistics{}, {}, in, s);
  const array &offset = statistics[0],
              inverse = mx::rsqrt(statistics[1], statistics[1].primitive().stream());

  const Arrays factors =
      apply(BatchNormFactors{}, {}, {x, moments, kNone, offset, inverse, weight, bias}, s);
  const array y =
      channel_affine({x, residual, kNone, center, factors[0], factors[1], active}, rectify, s);
  const array result = apply(
      BatchNorm{eps, rectify}, {},
      {y, x, weight, bias, residual, center, offset, inverse, factors[0], active}, s)[0];
  const auto running = [&](const array& updated, const norm::Optional& previous) {
    if (!previous) return updated;
    return apply(BatchNormRunning{momentum}, {}, {updated, previous, x, active}, s)[0];
  };
  return {result, running(statistics[2], running_mean), running(statistics[3], running_variance)};
}

}  // namespace sparse
