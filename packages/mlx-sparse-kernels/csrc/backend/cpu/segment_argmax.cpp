#include "ops/segment_argmax.h"
#include "backend/cpu/launch.h"

namespace sparse::cpu {
namespace {

Task plan_segment_argmax(const SegmentArgmax& op, Launch& in) {
  return segment_argmax(
      in.rows(), in.operand(op.kX), in.operand(op.kValues), op.give_columns, in.result(op.kX));
}

const KernelFor<SegmentArgmax> segment_argmax_kernel(plan_segment_argmax, always<Layout::by_row>);

}  // namespace
}  // namespace sparse::cpu
