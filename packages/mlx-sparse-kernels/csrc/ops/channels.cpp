#include "ops/channels.h"

#include "core/batching.h"

namespace sparse {

namespace channel {
namespace {

// Gives the shape of x.
const mx::Shape& check_shapes(const Call& call) {
  const mx::Shape& shape = call[kX].shape();
  if (shape.size() != 2) {
    fail(call.name(), "x must have two axes but has shape ", describe(shape), ".");
  }
  for (int slot = kOther; slot < kCount; ++slot) {
    const mx::Shape wanted = slot <= kGate ? shape : mx::Shape{slot == kActive ? 1 : shape[1]};
    if (call.operands[slot] && call[slot].shape() != wanted) {
      fail(
          call.name(), call.operation->signature.rule(slot).name, " must have shape ",
          describe(wanted), " but has shape ", describe(call[slot].shape()), ".");
    }
  }
  if (call.operands[kActive] && call[kActive].dtype() != mx::int32) {
    fail<TypeError>(call.name(), "active_rows must be int32 but is ", call[kActive].dtype(), ".");
  }
  return shape;
}

// The two operations under one gate and one count of active rows.
struct Masked {
  using Slots = std::initializer_list<std::pair<int, std::optional<array>>>;

  Operands operands(const array& x, Slots slots) const {
    Operands all{x, std::nullopt, gate, std::nullopt, std::nullopt, std::nullopt, active};
    for (const auto& [slot, operand] : slots) all[slot] = operand;
    return all;
  }
  array affine(const array& x, Slots slots) const {
    return channel_affine(operands(x, slots), false, stream);
  }
  array sums(const array& x, Slots slots) const { return channel_sums(operands(x, slots), stream); }
  array row(const array& sums, int index) const { return row_of_sums(sums, index, stream); }

  mx::Stream stream;
  std::optional<array> gate, active;
};

Masked masks_of(const Call& call) {
  return {call.stream, call.operands[kGate], call.operands[kActive]};
}

// Only x - center counts, so this gives the tangent of that, and the next the center's cotangent.
std::optional<array> centered_tangent(const Call& call, const Operands& d) {
  if (!d[kCenter]) return d[kX];
  const array dx = d[kX] ? *d[kX] : mx::zeros_like(call[kX], call.stream);
  return Masked{call.stream}.affine(dx, {{kCenter, d[kCenter]}});
}

array center_cotangent(const array& dx, mx::Stream stream) {
  return mx::negative(row_of_sums(channel_sums({dx}, stream), 0, stream), stream);
}

}  // namespace
}  // namespace channel

Outputs ChannelAffine::outputs(const Call& call) const {
  return {{channel::check_shapes(call), call[channel::kX].dtype()}};
}

// A rectified result is positive just where its derivative passes, so it serves as the gate.
Arrays ChannelAffine::tangents(const Call& call, const Operands& d) const {
  using namespace channel;
  const Operands& in = call.operands;
  Masked masked = masks_of(call);
  if (rectify) masked.gate = call.with(in)[0];
  std::optional<array> rest = d[kOther];
  if (d[kScale]) {
    rest = masked.affine(call[kX], {{kCenter, in[kCenter]}, {kScale, d[kScale]}, {kOther, rest}});
  }
  const array dx = centered_tangent(call, d).value_or(mx::zeros_like(call[kX], call.stream));
  return {masked.affine(dx, {{kScale, in[kScale]}, {kShift, d[kShift]}, {kOther, rest}})};
}

Operands ChannelAffine::cotangents(const Call& call, const Backward& backward) const {
  using namespace channel;
  const Operands& in = call.operands;
  const array& g = backward.cotangents[0];
  Masked masked = masks_of(call);
  if (rectify) masked.gate = backward.outputs[0];
  Operands d(kCount);
  d[kOther] = masked.gate || masked.active ? masked.affine(g, {}) : g;
  d[kX] = in[kScale] ? masked.affine(g, {{kScale, in[kScale]}}) : d[kOther];
  if (backward.wanted[kCenter]) d[kCenter] = center_cotangent(*d[kX], call.stream);
  if (backward.wanted[kShift] || backward.wanted[kScale]) {
    const array totals = masked.sums(call[kX], {{kCenter, in[kCenter]}, {kOther, g}});
    d[kShift] = masked.row(totals, 0);
    d[kScale] = masked.row(totals, 1);
  }
  return d;
}

Outputs ChannelSums::outputs(const Call& call) const {
  return {{{2, channel::check_shapes(call)[1]}, widened(call[channel::kX].dtype())}};
}

// With u = x - center, the result is S0 = sum of w and S1 = sum of w u. So dS0 = sum of dw, and
// dS1 = sum of dw u + w du.
Arrays ChannelSums::tangents(const Call& call, const Operands& d) const {
  using namespace channel;
  const Operands& in = call.operands;
  const Masked masked = masks_of(call);
  const std::optional<array> du = centered_tangent(call, d), dw = in[kOther] ? d[kOther] : du;
  array plain = mx::zeros_like(masked.row(call.with(in)[0], 0), call.stream), products = plain;
  if (dw) {
    const array totals = masked.sums(call[kX], {{kCenter, in[kCenter]}, {kOther, dw}});
    plain = masked.row(totals, 0);
    products = masked.row(totals, 1);
  }
  if (du) {
    const array rest =
        in[kOther] ? masked.row(masked.sums(*du, {{kOther, in[kOther]}}), 1) : products;
    products = mx::add(products, rest, call.stream);
  }
  return {mx::stack({plain, products}, call.stream)};
}

// dw = G0 + G1 u and du = G1 w, which add up where w is u.
Operands ChannelSums::cotangents(const Call& call, const Backward& backward) const {
  using namespace channel;
  const Operands& in = call.operands;
  const Masked masked = masks_of(call);
  const array g0 = masked.row(backward.cotangents[0], 0),
              g1 = masked.row(backward.cotangents[0], 1);
  const array slope = in[kOther] ? g1 : mx::add(g1, g1, call.stream);
  Operands d(kCount);
  d[kOther] = masked.affine(call[kX], {{kCenter, in[kCenter]}, {kScale, slope}, {kShift, g0}});
  d[kX] = in[kOther] ? masked.affine(call[kOther], {{kScale, g1}}) : d[kOther];
  if (backward.wanted[kCenter]) d[kCenter] = center_cotangent(*d[kX], call.stream);
  return d;
}

array row_of_sums(const array& sums, int index, mx::Stream stream) {
  if (sums.size() == 0) return mx::flatten(sums, stream);
  // Not mx::take, whose gradient has no forward derivative.
  return mx::squeeze(mx::take_along_axis(sums, array({index}, {1, 1}), 0, stream), 0, stream);
}

}  // namespace sparse
