#include "ops/segment_argmax.h"

#include "backend/metal/launch.h"

namespace sparse::metal {
namespace {

void launch_argmax(const SegmentArgmax& op, const Evaluation& in) {
  const int width = in.outputs[0].shape(-1);
  // Global pooling has few rows, and long ones, so those take threads away from the channels.
  const int along_bits = bits_for(mean_row_length(in.patterns[0]) / 16, kLaneBits);
  const int across_bits = bits_for(width, std::min(kLaneBits, kThreadBits - along_bits));
  on_rows("segment_argmax", in, in[op.kX].dtype())
      .matrix("x", in[op.kX])
      .operand("values", in.operands[op.kValues], in[op.kX].dtype(), 1)
      .size("width", width)
      .size("along_bits", along_bits)
      .size("give_columns", op.give_columns)
      .output("out", in.outputs[0])
      .run_rows(in.patterns[0].rows(), width, across_bits, along_bits);
}

const KernelFor<SegmentArgmax> argmax_kernel(launch_argmax, always<Layout::by_row>);

}  // namespace
}  // namespace sparse::metal
