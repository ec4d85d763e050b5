#include "ops/multihead.h"

#include "backend/cpu/launch.h"
#include "backend/cpu/numeric/multihead.h"

namespace sparse::cpu {
namespace {

const KernelFor<MultiheadSpmm> multihead_spmm_kernel(
    [](const MultiheadSpmm& op, Launch& in) {
      return multihead_spmm(
          in.rows(), in.operand(op.kX, 2), in.operand(op.kWeights, 2), in.result(0));
    },
    always<Layout::by_row>);

const KernelFor<MultiheadSddmm> multihead_sddmm_kernel([](const MultiheadSddmm&, Launch& in) {
  const bool transposed = in.call.patterns[0].transposed;
  return multihead_sddmm(
      in.entries(), in.operand(transposed, 2), in.operand(!transposed, 2), in.result(0));
});

const KernelFor<SegmentSoftmax> segment_softmax_kernel(
    [](const SegmentSoftmax& op, Launch& in) {
      return segment_softmax(in.rows(), in.operand(0, 2), op.safe, in.result(0));
    },
    always<Layout::by_row>);

const KernelFor<SegmentSoftmaxDerivative> segment_softmax_derivative_kernel(
    [](const SegmentSoftmaxDerivative& op, Launch& in) {
      return segment_softmax_derivative(
          in.rows(), in.operand(op.kY, 2), in.operand(op.kG, 2), in.result(0));
    },
    always<Layout::by_row>);

}  // namespace
}  // namespace sparse::cpu
