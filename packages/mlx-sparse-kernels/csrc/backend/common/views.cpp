// Operations whose result is a view of their first operand, on any device.
#include "core/fixed_broadcast.h"
#include "ops/unit_axis.h"

namespace sparse {
namespace {

void share_buffer(const Evaluation& evaluation) {
  const array& in = evaluation[0];
  mx::Strides strides = in.strides();
  strides.resize(evaluation.outputs[0].ndim(), 1);
  evaluation.outputs[0].copy_shared_buffer(in, strides, in.flags(), in.data_size());
}

const bool view_kernels = [] {
  for (Device device : {Device::cpu, Device::gpu}) {
    add_kernel<FixedBroadcast>(device, {share_buffer});
    add_kernel<UnitAxis<true>>(device, {share_buffer});
    add_kernel<UnitAxis<false>>(device, {share_buffer});
  }
  return true;
}();

}  // namespace
}  // namespace sparse
