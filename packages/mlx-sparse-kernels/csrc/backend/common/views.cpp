// Operations whose results are views of their first operands, on any device.
#include "core/fixed_broadcast.h"
#include "ops/batch_norm.h"
#include "ops/broadcast_batch.h"
#include "ops/unit_axis.h"

namespace sparse {
namespace {

void share_buffer(const Evaluation& evaluation) {
  const array& in = evaluation[0];
  mx::Strides strides = in.strides();
  strides.resize(evaluation.outputs[0].ndim(), 1);
  evaluation.outputs[0].copy_shared_buffer(in, strides, in.flags(), in.data_size());
}

void share_buffers(const Evaluation& evaluation) {
  for (size_t i = 0; i < evaluation.outputs.size(); ++i) {
    evaluation.outputs[i].copy_shared_buffer(evaluation[i]);
  }
}

// fixed_broadcast too has a larger result where vmap maps only its second operand.
void broadcast_buffer(const Evaluation& evaluation) {
  const array& in = evaluation[0];
  array& out = evaluation.outputs[0];
  if (in.shape() == out.shape()) return out.copy_shared_buffer(in);
  mx::Strides strides(out.ndim(), 0);
  for (int back = 1; back <= std::ssize(in.shape()); ++back) {
    if (in.shape(-back) > 1) strides.end()[-back] = in.strides().end()[-back];
  }
  array::Flags flags = in.flags();
  if (out.size() > in.size()) flags.row_contiguous = flags.col_contiguous = false;
  out.copy_shared_buffer(in, strides, flags, in.data_size());
}

const bool view_kernels = [] {
  for (Device device : {Device::cpu, Device::gpu}) {
    add_kernel<BatchNorm>(device, {share_buffers});
    add_kernel<BatchNormGradient>(device, {share_buffers});
    add_kernel<BatchNormRunning>(device, {share_buffers});
    add_kernel<BroadcastBatch>(device, {broadcast_buffer});
    add_kernel<FixedBroadcast>(device, {broadcast_buffer});
    add_kernel<UnitAxis<true>>(device, {share_buffer});
    add_kernel<UnitAxis<false>>(device, {share_buffer});
  }
  return true;
}();

}  // namespace
}  // namespace sparse
