#include "ops/attention.h"

#include "core/batching.h"
#include "ops/restricted.h"

namespace sparse {

namespace attend {
namespace {

mx::Shape core_of(const array& a) {
  return {a.shape().end() - 3, a.shape().end()};
}

// Checks the common operands, and gives the core shape of the result.
mx::Shape result_shape(const Call& call) {
  for (int slot : {kOffsets, kKeyOffsets}) {
    if (call[slot].ndim() == 1 && call[slot].size() > 0 && call[slot].dtype() == mx::int32)
      continue;
    fail(
        call.name(), Attention::kOperands[slot].name,
        " must have one axis and at least one entry but has shape ", describe(call[slot].shape()),
        ".");
  }
  const int heads = call[kQ].shape(-2);
  call.expect(kKeyOffsets, 0, call[kOffsets].shape(0), "entries, as offsets has,");
  call.expect(kK, -2, heads, "heads, as q has,");
  call.expect(kK, -1, call[kQ].shape(-1), "channels, as q has,");
  call.expect(kV, -2, heads, "heads, as q has,");
  call.expect(kV, -3, call[kK].shape(-3), "rows, as k has,");
  return {call[kQ].shape(-3), heads, call[kV].shape(-1)};
}

void expect_core(const Call& call, size_t slot, const mx::Shape& shape) {
  call.expect(slot, -3, shape[0], "rows");
  call.expect(slot, -2, shape[1], "heads");
  call.expect(slot, -1, shape[2], "channels");
}

// Attention as a ratio of sums, which no constant shift of a query's scores changes.
array unfused(const Operands& in, const array& statistics, double scale, mx::Stream s) {
  const auto wide = [&](int slot) { return mx::astype(*in[slot], statistics.dtype(), s); };
  const array q = wide(kQ), k = wide(kK);
  const auto sum = [&](const array& v) {
    const Operands operands{in[kOffsets], in[kKeyOffsets], q, k, v, statistics};
    return attention_sum({scale, false}, operands, s);
  };
  const array one(1, statistics.dtype());
  const array total = sum(mx::broadcast_to(one, {k.shape(-3), k.shape(-2), 1}, s));
  const array no_keys = mx::equal(mx::stop_gradient(total, s), array(0, one.dtype()), s);
  const array divisor = mx::add(total, mx::astype(no_keys, one.dtype(), s), s);
  return mx::astype(mx::divide(sum(wide(kV)), divisor, s), in[kQ]->dtype(), s);
}

// The gradients keep the batch axes of the call, so every operand must have them all.
std::function<Arrays(const Operands&)> unfused_gradient(const Call& call, double scale) {
  return [&call, scale](const Operands& in) {
    const mx::Stream s = call.stream;
    const array& g = *in[AttentionGradient::kCotangent];
    mx::Shape batch;
    for (size_t slot = kQ; slot < in.size(); ++slot) {
      const mx::Shape& shape = in[slot]->shape();
      batch = mx::broadcast_shapes(batch, {shape.begin(), shape.end() - 3});
    }
    const auto spread = [&](const array& a) {
      mx::Shape shape = batch;
      for (int extent : core_of(a)) shape.push_back(extent);
      return mx::broadcast_to(a, shape, s);
    };
    const auto forward = [&](const Arrays& a) {
      const Operands operands{in[kOffsets], in[kKeyOffsets], a[0], a[1], a[2]};
      return Arrays{unfused(operands, *in[AttentionGradient::kStatistics], scale, s)};
    };
    const Arrays primals{spread(*in[kQ]), spread(*in[kK]), spread(*in[kV])};
    return mx::vjp(forward, primals, Arrays{spread(g)}).second;
  };
}

// The operands of AttentionSum, with other values and one more factor.
Operands with_factor(Operands in, const array& v, const array& a, const array& b) {
  in[kV] = v;
  in.insert(in.end(), {a, b});
  return in;
}

}  // namespace
}  // namespace attend

Outputs Attention::outputs(const Call& call) const {
  const mx::Shape shape = attend::result_shape(call);
  const mx::Dtype dtype = call[attend::kQ].dtype();
  return {{shape, dtype}, {{shape[0], shape[1], 2}, widened(dtype)}};
}

Arrays Attention::tangents(const Call& call, const Operands& d) const {
  const array statistics = mx::stop_gradient(call.with(call.operands)[1], call.stream);
  const auto forward = [&](const Operands& in) {
    return Arrays{attend::unfused(in, statistics, scale, call.stream)};
  };
  return {Restricted(call, d, forward).jvp(d)[0], mx::zeros_like(statistics, call.stream)};
}

Operands Attention::cotangents(const Call& call, const Backward& backward) const {
  Operands in = call.operands;
  in.insert(in.end(), {backward.cotangents[0], backward.outputs[0], backward.outputs[1]});
  const Arrays d = apply(AttentionGradient{scale}, {}, in, call.stream);
  return {std::nullopt, std::nullopt, d[0], d[1], d[2]};
}

Outputs AttentionGradient::outputs(const Call& call) const {
  using namespace attend;
  const mx::Shape shape = result_shape(call);
  expect_core(call, kCotangent, shape);
  expect_core(call, kResult, shape);
  expect_core(call, kStatistics, {shape[0], shape[1], 2});
  Outputs gradients;
  for (int slot : {kQ, kK, kV}) gradients.push_back({core_of(call[slot]), call[slot].dtype()});
  return gradients;
}

Arrays AttentionGradient::tangents(const Call& call, const Operands& d) const {
  return Restricted(call, d, attend::unfused_gradient(call, scale)).jvp(d);
}

Operands AttentionGradient::cotangents(const Call& call, const Backward& backward) const {
  return Restricted(call, backward.wanted, attend::unfused_gradient(call, scale))
      .vjp(backward.cotangents);
}

Operands AttentionSum::given(const Call& call) {
  Operands in = call.operands;
  if (!in.back()) in.pop_back();
  return in;
}

// The Metal kernel takes two factors, which is enough for second derivatives.
array attention_sum(const AttentionSum& op, const Operands& in, mx::StreamOrDevice stream) {
  return apply(op, {}, in, in.size() > op.kFactors + 4 ? cpu_stream(stream) : stream)[0];
}

Outputs AttentionSum::outputs(const Call& call) const {
  using namespace attend;
  const mx::Shape shape = result_shape(call);
  const int rows = shape[0], heads = shape[1], key_rows = call[kK].shape(-3);
  expect_core(call, kStatistics, {transposed ? key_rows : rows, heads, 2});
  for (size_t a = kFactors; a + 1 < call.operands.size(); a += 2) {
    expect_core(call, a, {rows, heads, call[a].shape(-1)});
    expect_core(call, a + 1, {key_rows, heads, call[a].shape(-1)});
  }
  return {{shape, call[kQ].dtype()}};
}

// A change of the scores multiplies each weight by scale (dq . k + q . dk). The sum is linear in
// the other operands.
Arrays AttentionSum::tangents(const Call& call, const Operands& d) const {
  using namespace attend;
  const Operands in = given(call);
  Arrays terms;
  for (size_t slot = kQ; slot < in.size(); ++slot) {
    if (!d[slot]) continue;
    Operands others = in;
    if (slot == kQ || slot == kK) {
      others =
          with_factor(in, *in[kV], slot == kQ ? *d[kQ] : *in[kQ], slot == kK ? *d[kK] : *in[kK]);
    } else {
      others[slot] = d[slot];
    }
    const array term = attention_sum(*this, others, call.stream);
    terms.push_back(slot > kK ? term : mx::multiply(term, array(scale, term.dtype()), call.stream));
  }
  return call.total_tangent(terms);
}

// The total that is differentiated is the sum over i and j of weight (a . b) ... (g . v). So the
// cotangent of either side of a factor sums its other side, under all the remaining factors.
Operands AttentionSum::cotangents(const Call& call, const Backward& backward) const {
  using namespace attend;
  const Operands in = given(call);
  const array& g = backward.cotangents[0];
  const auto sum = [&](Operands operands, bool over_queries) {
    if (over_queries) {
      std::swap(operands[kOffsets], operands[kKeyOffsets]);
      std::swap(operands[kQ], operands[kK]);
      for (size_t a = kFactors; a < operands.size(); a += 2)
        std::swap(operands[a], operands[a + 1]);
    }
    return attention_sum({scale, transposed != over_queries}, operands, call.stream);
  };
  Operands d(call.operands.size());
  for (size_t slot = kQ; slot < in.size(); ++slot) {
    if (!backward.wanted[slot]) continue;
    if (slot == kV) {
      Operands operands = in;
      operands[kV] = g;
      d[kV] = sum(operands, true);
    } else if (slot <= kK) {
      const array term = sum(with_factor(in, *in[slot == kQ ? kK : kQ], g, *in[kV]), slot == kK);
      d[slot] = mx::multiply(term, array(scale, term.dtype()), call.stream);
    } else {
      const bool right = (slot - kFactors) % 2;
      Operands operands = with_factor(in, *in[right ? slot - 1 : slot + 1], g, *in[kV]);
      const auto factor = operands.begin() + slot - right;
      operands.erase(factor, factor + 2);
      d[slot] = sum(operands, right);
    }
  }
  return d;
}

}  // namespace sparse
