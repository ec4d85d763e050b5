#include "ops/attention.h"

#include "backend/cpu/launch.h"
#include "backend/cpu/numeric/attention.h"

namespace sparse::cpu {
namespace {

AttentionOperands attention_operands(Launch& in, double scale) {
  using namespace attend;
  return {
      vector_kernels<AttentionKernels>(value_type(in.call[kQ].dtype())),
      in.batch(),
      in.indices(kOffsets),
      in.indices(kKeyOffsets),
      in.call[kOffsets].shape(0) - 1,
      in.operand(kQ),
      in.operand(kK),
      in.operand(kV),
      scale};
}

Operand attention_output(const Launch& in, int index) {
  static char no_bytes;
  const array& out = in.call.outputs[index];
  return {
      out.size() == 0 ? &no_bytes : in.output<char>(index),
      static_cast<int>(out.itemsize()),
      {out.shape().begin(), out.shape().end()},
      out.size() == 0 ? Extents(out.ndim()) : Extents(out.strides().begin(), out.strides().end()),
      3};
}

const KernelFor<Attention> attention_kernel([](const Attention& op, Launch& in) {
  return attention(
      attention_operands(in, op.scale), attention_output(in, 0), attention_output(in, 1), in);
});

const KernelFor<AttentionGradient> attention_gradient_kernel([](const AttentionGradient& op,
                                                                Launch& in) {
  return attention_gradient(
      attention_operands(in, op.scale), in.operand(op.kCotangent), in.operand(op.kResult),
      in.operand(op.kStatistics), attention_output(in, 0), attention_output(in, 1),
      attention_output(in, 2), in);
});

const KernelFor<AttentionSum> attention_sum_kernel([](const AttentionSum& op, Launch& in) {
  std::vector<Operand> factors;
  for (size_t slot = op.kFactors; slot < op.given(in.call).size(); ++slot)
    factors.push_back(in.operand(slot));
  return attention_sum(
      attention_operands(in, op.scale), in.operand(op.kStatistics), op.transposed, factors,
      attention_output(in, 0), in);
});

}  // namespace
}  // namespace sparse::cpu
