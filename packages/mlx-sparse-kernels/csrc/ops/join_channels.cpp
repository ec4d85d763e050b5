#include "ops/join_channels.h"

namespace sparse {

namespace {

mx::Shape joined_shape(const Operands& parts) {
  int64_t channels = 0;
  for (const auto& part : parts) {
    if (part->ndim() != 2 || part->shape(0) != parts[0]->shape(0)) {
      fail(
          "join_channels", "the arrays must have two axes and equal rows, but have shapes ",
          describe(part->shape()), " and ", describe(parts[0]->shape()), ".");
    }
    channels += part->shape(1);
  }
  return {parts[0]->shape(0), axis_length("join_channels", "the channels", channels)};
}

}  // namespace

Outputs JoinChannels::outputs(const Call& call) const {
  return {{joined_shape(call.operands), call[0].dtype()}};
}

Arrays JoinChannels::tangents(const Call& call, const Operands& d) const {
  Operands parts = d;
  for (size_t i = 0; i < d.size(); ++i) {
    if (!d[i]) parts[i] = mx::zeros_like(call[i], call.stream);
  }
  return call.with(parts);
}

Operands JoinChannels::cotangents(const Call& call, const Backward& backward) const {
  Operands d;
  for (int start = 0; const auto& part : call.operands) {
    const int first = std::exchange(start, start + part->shape(1));
    d.push_back(
        mx::slice(backward.cotangents[0], {0, first}, {part->shape(0), start}, call.stream));
  }
  return d;
}

array join_channels(const Arrays& parts, mx::StreamOrDevice stream) {
  if (parts.empty()) fail("join_channels", "needs at least one array.");
  const Operands operands(parts.begin(), parts.end());
  joined_shape(operands);
  if (mx::to_stream(stream).device != mx::Device::cpu) return mx::concatenate(parts, 1, stream);
  return apply(JoinChannels{}, {}, operands, stream)[0];
}

}  // namespace sparse
