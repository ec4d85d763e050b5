#include "ops/rows.h"

#include "backend/cpu/launch.h"
#include "backend/cpu/numeric/rows.h"

namespace sparse::cpu {
namespace {

const RowKernels& row_kernels(const Launch& in) {
  return vector_kernels<RowKernels>(value_type(in.call[0].dtype()));
}

// x is the first operand, and the cotangent of a gradient the second.
RowOperands row_operands(Launch& in, RowKernel kernel, bool is_gradient) {
  const mx::Shape& shape = in.call.outputs[0].shape();
  RowOperands operands{
      kernel, Extents(shape.begin(), shape.end() - 1), in.operand(0),
      is_gradient ? in.operand(1) : Operand{}, in.output<char>()};
  operands.x.core_rank = operands.cotangent.core_rank = 1;
  return operands;
}

const KernelFor<Activation> activation_kernel([](const Activation& op, Launch& in) {
  return map_elements(row_operands(in, row_kernels(in).activations[op.kind], true));
});

const KernelFor<Softmax> softmax_kernel([](const Softmax&, Launch& in) {
  return map_rows(row_operands(in, row_kernels(in).softmax, false));
});

const KernelFor<SoftmaxGradient> softmax_gradient_kernel([](const SoftmaxGradient&, Launch& in) {
  return map_rows(row_operands(in, row_kernels(in).softmax, true));
});

const KernelFor<LayerNorm> layer_norm_kernel([](const LayerNorm& op, Launch& in) {
  RowOperands operands = row_operands(in, row_kernels(in).layer_norm, false);
  operands.weight = in.operand(op.kWeight).data;
  operands.bias = in.operand(op.kBias).data;
  operands.eps = op.eps;
  return map_rows(operands);
});

const KernelFor<LayerNormGradient> layer_norm_gradient_kernel([](const LayerNormGradient& op,
                                                                 Launch& in) {
  RowOperands operands = row_operands(in, row_kernels(in).layer_norm, true);
  operands.weight = in.operand(op.kWeight).data;
  operands.eps = op.eps;
  return layer_norm_gradient(
      operands, in.result(op.kX).kernels, in.output<char>(1), in.output<char>(2), in);
});

}  // namespace
}  // namespace sparse::cpu
