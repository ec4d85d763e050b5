#include "ops/channels.h"

#include "backend/metal/launch.h"

namespace sparse::metal {
namespace {

Launch on_channels(const char* kernel, const Evaluation& in) {
  const array& x = in[channel::kX];
  return Launch(kernel, in.stream)
      .input("x", x)
      .input("other", in.operands[channel::kOther], x.dtype())
      .input("gate", in.operands[channel::kGate], x.dtype())
      .input("center", in.operands[channel::kCenter], mx::float32)
      .input("active", in.operands[channel::kActive], mx::int32)
      .size("rows", x.shape(0))
      .size("width", x.shape(1));
}

const KernelFor<ChannelAffine> affine_kernel([](const ChannelAffine& op, const Evaluation& in) {
  const array& out = in.outputs[0];
  on_channels("channel_affine", in)
      .input("scale", in.operands[channel::kScale], mx::float32)
      .input("shift", in.operands[channel::kShift], mx::float32)
      .size("rectify", op.rectify)
      .output("out", out)
      .run_rows(out.shape(0), out.shape(1), bits_for(out.shape(1), kLaneBits));
});

const KernelFor<ChannelSums> sums_kernel([](const ChannelSums&, const Evaluation& in) {
  constexpr int64_t kMostChunks = 512, kLeastSpan = 128;
  const int64_t rows = std::max(in[channel::kX].shape(0), 1), width = in.outputs[0].shape(1);
  const int64_t span = std::max(kLeastSpan, ceil_div(rows, kMostChunks));
  const int across_bits = bits_for(width, kLaneBits);
  const array partials = batch_of({}, {ceil_div(rows, span), 2, width}, mx::float32);
  on_channels("channel_sums", in)
      .size("span", span)
      .size("across_bits", across_bits)
      .temporary("partials", partials)
      .run(ceil_div(width, 1 << across_bits), partials.shape(0));
  sum_partials(partials, in.outputs[0], in.stream);
});

}  // namespace
}  // namespace sparse::metal
