#include "ops/spmm.h"

#include "backend/metal/launch.h"
#include "core/batching.h"
#include "core/memory.h"

namespace sparse::metal {
namespace {

std::shared_ptr<const int32_t> longest_row(const array& indptr, const array&) {
  const int32_t* offsets = data_of<const int32_t>(indptr);
  int32_t longest = 0;
  for (size_t i = 1; i < indptr.size(); ++i)
    longest = std::max(longest, offsets[i] - offsets[i - 1]);
  return std::make_shared<int32_t>(longest);
}

void launch_spmm(const Spmm& op, const Evaluation& in) {
  const PatternView& a = in.patterns[0];
  const mx::Dtype dtype = in.outputs[0].dtype();
  const int width = in.outputs[0].shape(-1), segments = a.size() / kSegment;
  // Several columns for each lane spread the cost of reading an entry, and keep loads in flight.
  const int columns = width >= 32 ? 4 : 1;
  const int across_bits = bits_for(ceil_div(width, columns), kLaneBits);

  const auto pass = [&](const array& out, bool segmenting, const Optional& partials) {
    const int64_t targets = out.shape(-2), length = segmenting ? kSegment : mean_row_length(a);
    const int along_bits = bits_for(length / 2, kLaneBits - across_bits);
    Launch launch = on_rows("spmm", in, dtype);
    launch.constant("COLUMNS", columns)
        .matrix("x", in[op.kX])
        .operand("values", in.operands[op.kValues], dtype, 1)
        .input("partials", partials, widened(dtype))
        .size("width", width)
        .size("targets", targets)
        .size("segments", segments)
        .size("segmenting", segmenting)
        .size("along_bits", along_bits);
    segmenting ? launch.temporary("out", out) : launch.output("out", out);
    launch.run_rows(targets, ceil_div(width, columns), across_bits, along_bits);
  };

  Optional partials;
  const auto longest = a.summary(longest_row);
  if ((longest ? *longest : a.size()) > kLongRow) {
    partials = batch_of(in.batch, {segments, width}, widened(dtype));
    pass(*partials, true, std::nullopt);
  }
  pass(in.outputs[0], false, partials);
}

const KernelFor<Spmm> spmm_kernel(launch_spmm, always<Layout::by_row>);

}  // namespace
}  // namespace sparse::metal
