// channel_affine and channel_sums, which are each other's derivatives.
#include "ops/channels.h"

#include <algorithm>
#include <bitset>

#include "backend/cpu/channels.h"
#include "backend/metal/placement.h"
#include "backend/metal/products.h"
#include "ops/batching.h"
#include "ops/dispatch.h"
#include "ops/memory.h"

namespace sparse {
namespace {

using Operands = ChannelSlots::Operands;

mx::Dtype common_type(const Operands& operands) {
  const mx::Dtype dtype = operands[ChannelSlots::kX]->dtype();
  const auto& other = operands[ChannelSlots::kOther];
  return other ? mx::promote_types(dtype, other->dtype()) : dtype;
}

mx::Stream channel_stream(
    const char* operation, const Operands& operands, mx::StreamOrDevice stream) {
  const mx::Dtype dtype = common_type(operands);
  // Only the CPU can narrow a float64 factor. Types that are not real are refused later.
  const bool has_double = std::ranges::any_of(
      operands, [](const auto& operand) { return operand && operand->dtype() == mx::float64; });
  if (has_double || !mx::issubdtype(dtype, mx::floating)) return cpu_stream(stream);
  return metal::choose_stream(operation, dtype, stream);
}

// The inputs are the slots that are filled, in order.
class ChannelPrimitive : public DevicePrimitive, protected ChannelSlots {
 public:
  ChannelPrimitive(mx::Stream stream, bool rectify) : DevicePrimitive(stream), rectify_(rectify) {}

  // Checks and converts the operands, and makes the result.
  static array make(const std::shared_ptr<ChannelPrimitive>& primitive, Operands operands);

  void eval_on_host(const Arrays& inputs, Arrays& outputs) override;

  void eval_gpu(const Arrays& inputs, Arrays& outputs) override {
    if (outputs[0].size() == 0) return allocate_output(outputs[0]);
    reduces() ? metal::channel_sums(in_slots(inputs), outputs[0], stream())
              : metal::channel_affine(in_slots(inputs), rectify_, outputs[0], stream());
  }

  std::pair<Arrays, std::vector<int>> vmap(
      const Arrays& inputs, const std::vector<int>& axes) override {
    return map_slices(inputs, axes, stream(), [&](const Arrays& slices) {
      return Arrays{apply(in_slots(slices))};
    });
  }

  std::vector<mx::Shape> output_shapes(const Arrays& inputs) override {
    return {checked_shape(in_slots(inputs))};
  }

  bool is_equivalent(const mx::Primitive& other) const override {
    const auto& theirs = static_cast<const ChannelPrimitive&>(other);
    return filled_ == theirs.filled_ && rectify_ == theirs.rectify_;
  }

  Arrays jvp(
      const Arrays& primals, const Arrays& tangents, const std::vector<int>& argnums) override {
    const Operands in = in_slots(primals);
    Operands d;
    for (size_t i = 0; i < argnums.size(); ++i) d[slot_of(argnums[i])] = tangents[i];
    if (d[kCentre]) {
      // Only x - centre counts.
      const array dx = d[kX] ? *d[kX] : mx::zeros_like(*in[kX], stream());
      d[kX] = affine({}, dx, {{kCentre, d[kCentre]}});
    }
    return {tangent(in, d)};
  }

  Arrays vjp(
      const Arrays& primals, const Arrays& cotangents, const std::vector<int>& argnums,
      const Arrays& outputs) override {
    // These are lazy, so one that nobody asked for costs nothing.
    Operands d = cotangents_of(in_slots(primals), cotangents[0], outputs[0]);
    d[kCentre] = mx::negative(row(sums({}, *d[kX], {}), 0), stream());
    Arrays results;
    for (int argnum : argnums) results.push_back(*d[slot_of(argnum)]);
    return results;
  }

 protected:
  using Changes = std::initializer_list<std::pair<int, std::optional<array>>>;

  virtual bool reduces() const = 0;
  virtual array apply(const Operands&) = 0;
  virtual array tangent(const Operands& in, const Operands& d) = 0;
  virtual Operands cotangents_of(const Operands& in, const array& g, const array& result) = 0;

  // The operations on x and the given slots, under the gate and the active rows of `mask`.
  array affine(const Operands& mask, const array& x, Changes changes) {
    return channel_affine(under(mask, x, changes), false, stream());
  }
  array sums(const Operands& mask, const array& x, Changes changes) {
    return channel_sums(under(mask, x, changes), stream());
  }

  array row(const array& pair, int index) { return row_of_sums(pair, index, stream()); }
  bool rectifies() const { return rectify_; }

 private:
  static Operands under(const Operands& mask, const array& x, Changes changes) {
    Operands operands{x};
    operands[kGate] = mask[kGate];
    operands[kActive] = mask[kActive];
    for (const auto& [slot, operand] : changes) operands[slot] = operand;
    return operands;
  }

  int slot_of(int input) const {
    int slot = 0;
    while (!filled_[slot] || input-- > 0) ++slot;
    return slot;
  }

  Operands in_slots(const Arrays& inputs) const {
    Operands operands;
    for (size_t i = 0; i < inputs.size(); ++i) operands[slot_of(i)] = inputs[i];
    return operands;
  }

  mx::Shape checked_shape(const Operands& operands) const;

  std::bitset<kCount> filled_;
  bool rectify_;
};

mx::Shape ChannelPrimitive::checked_shape(const Operands& operands) const {
  const char* const labels[] = {
      "x", reduces() ? "weights" : "residual", "gate", "centre", "scale", "shift", "active_rows"};
  const mx::Shape& shape = operands[kX]->shape();
  if (shape.size() != 2) fail(name(), "x must have two axes but has shape ", describe(shape), ".");
  for (int slot = kOther; slot < kCount; ++slot) {
    const mx::Shape wanted = slot <= kGate ? shape : mx::Shape{slot == kActive ? 1 : shape[1]};
    if (operands[slot] && operands[slot]->shape() != wanted) {
      fail(
          name(), labels[slot], " must have shape ", describe(wanted), " but has shape ",
          describe(operands[slot]->shape()), ".");
    }
  }
  return reduces() ? mx::Shape{2, shape[1]} : shape;
}

array ChannelPrimitive::make(
    const std::shared_ptr<ChannelPrimitive>& primitive, Operands operands) {
  mx::Shape shape = primitive->checked_shape(operands);
  const mx::Stream stream = primitive->stream();
  const mx::Dtype dtype = common_type(operands);
  const mx::Dtype real = mx::promote_types(dtype, mx::float32);
  Arrays inputs;
  for (int slot = 0; slot < kCount; ++slot) {
    if (!operands[slot]) continue;
    const mx::Dtype given = slot == kX ? dtype : operands[slot]->dtype();
    if (slot == kActive && given != mx::int32) {
      fail<TypeError>(primitive->name(), "active_rows must be int32 but is ", given, ".");
    }
    if (given == mx::complex64 || !mx::issubdtype(dtype, mx::floating)) {
      fail<TypeError>(
          primitive->name(), "values must be float32, float16, bfloat16 or float64 but are ", given,
          ".");
    }
    primitive->filled_.set(slot);
    array input = *operands[slot];
    if (slot == kGate || slot == kActive) input = mx::stop_gradient(input, stream);
    if (slot != kActive) input = mx::astype(input, slot <= kGate ? dtype : real, stream);
    inputs.push_back(std::move(input));
  }
  return array(std::move(shape), primitive->reduces() ? real : dtype, primitive, std::move(inputs));
}

void ChannelPrimitive::eval_on_host(const Arrays& inputs, Arrays& outputs) {
  array& out = outputs[0];
  allocate_output(out);
  if (out.size() == 0) return;

  std::array<PackedOperand, kCount> packed;
  for (size_t i = 0; i < inputs.size(); ++i)
    packed[slot_of(i)] = PackedOperand(inputs[i], inputs[i].ndim());

  const double partial_sums = reduces() ? cpu::ceil_div(inputs[0].shape(0), cpu::kRunRows) : 0;
  dispatch(
      *this, outputs, partial_sums * cpu::round_up(out.nbytes(), cpu::kCacheLine),
      [packed = std::move(packed), &kernels = cpu::kernels(to_cpu(inputs[0].dtype())),
       reduces = reduces(), rectify = rectify_, data = out.data<char>()] {
        std::array<cpu::Operand, kCount> operands;
        std::ranges::transform(packed, operands.begin(), &PackedOperand::pack);
        const auto rows_in = [&](int slot) {
          return operands[slot].data ? operands[slot].rows({}, 0) : cpu::Rows{};
        };
        const cpu::ChannelOperands in{rows_in(kX),
                                      rows_in(kOther),
                                      rows_in(kGate),
                                      operands[kCentre].data,
                                      operands[kScale].data,
                                      operands[kShift].data,
                                      operands[kX].extent(-1),
                                      rectify};
        const int64_t rows = operands[kX].extent(-2);
        const auto* given = reinterpret_cast<const int32_t*>(operands[kActive].data);
        const int64_t active = given ? std::clamp<int64_t>(*given, 0, rows) : rows;
        reduces ? cpu::channel_sums(kernels, in, active, data)
                : cpu::channel_affine(kernels, in, rows, active, data);
      });
}

class ChannelAffine : public ChannelPrimitive {
 public:
  using ChannelPrimitive::ChannelPrimitive;
  DEFINE_NAME(channel_affine)

 protected:
  bool reduces() const override { return false; }
  array apply(const Operands& in) override { return channel_affine(in, rectifies(), stream()); }

  // A rectified result is positive just where its derivative passes, so it serves as the gate.
  array tangent(const Operands& in, const Operands& d) override {
    Operands mask = in;
    if (rectifies()) mask[kGate] = apply(in);
    std::optional<array> rest = d[kOther];
    if (d[kScale]) {
      rest = affine(mask, *in[kX], {{kCentre, in[kCentre]}, {kScale, d[kScale]}, {kOther, rest}});
    }
    const array dx = d[kX] ? *d[kX] : mx::zeros_like(*in[kX], stream());
    return affine(mask, dx, {{kScale, in[kScale]}, {kShift, d[kShift]}, {kOther, rest}});
  }

  Operands cotangents_of(const Operands& in, const array& g, const array& result) override {
    Operands mask = in, d;
    if (rectifies()) mask[kGate] = result;
    d[kOther] = mask[kGate] || mask[kActive] ? affine(mask, g, {}) : g;
    d[kX] = in[kScale] ? affine(mask, g, {{kScale, in[kScale]}}) : d[kOther];
    const array totals = sums(mask, *in[kX], {{kCentre, in[kCentre]}, {kOther, g}});
    d[kShift] = row(totals, 0);
    d[kScale] = row(totals, 1);
    return d;
  }
};

// With u = x - centre, the result is S0 = sum of w and S1 = sum of w u.
class ChannelSums : public ChannelPrimitive {
 public:
  using ChannelPrimitive::ChannelPrimitive;
  DEFINE_NAME(channel_sums)

 protected:
  bool reduces() const override { return true; }
  array apply(const Operands& in) override { return channel_sums(in, stream()); }

  // dS0 = sum of dw, and dS1 = sum of dw u + w du.
  array tangent(const Operands& in, const Operands& d) override {
    const auto& dw = in[kOther] ? d[kOther] : d[kX];
    const array zero = mx::zeros_like(row(apply(in), 0), stream());
    array plain = zero, products = zero;
    if (dw) {
      const array totals = sums(in, *in[kX], {{kCentre, in[kCentre]}, {kOther, dw}});
      plain = row(totals, 0);
      products = row(totals, 1);
    }
    if (d[kX]) {
      const array rest = in[kOther] ? row(sums(in, *d[kX], {{kOther, in[kOther]}}), 1) : products;
      products = mx::add(products, rest, stream());
    }
    return mx::stack({plain, products}, stream());
  }

  // dw = G0 + G1 u and du = G1 w, which add up where w is u.
  Operands cotangents_of(const Operands& in, const array& g, const array&) override {
    const array g0 = row(g, 0), g1 = row(g, 1);
    const array slope = in[kOther] ? g1 : mx::add(g1, g1, stream());
    Operands d;
    d[kOther] = affine(in, *in[kX], {{kCentre, in[kCentre]}, {kScale, slope}, {kShift, g0}});
    d[kX] = in[kOther] ? affine(in, *in[kOther], {{kScale, g1}}) : d[kOther];
    return d;
  }
};

}  // namespace

array row_of_sums(const array& sums, int index, mx::Stream stream) {
  if (sums.size() == 0) return mx::flatten(sums, stream);
  // Not mx::take, whose gradient has no forward derivative.
  return mx::squeeze(mx::take_along_axis(sums, array({index}, {1, 1}), 0, stream), 0, stream);
}

array channel_affine(Operands operands, bool rectify, mx::StreamOrDevice stream) {
  return ChannelPrimitive::make(
      std::make_shared<ChannelAffine>(channel_stream("channel_affine", operands, stream), rectify),
      operands);
}

array channel_sums(Operands operands, mx::StreamOrDevice stream) {
  return ChannelPrimitive::make(
      std::make_shared<ChannelSums>(channel_stream("channel_sums", operands, stream), false),
      operands);
}

}  // namespace sparse
