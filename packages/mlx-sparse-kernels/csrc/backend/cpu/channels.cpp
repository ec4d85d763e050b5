#include "ops/channels.h"
#include "backend/cpu/launch.h"

namespace sparse::cpu {
namespace {

ChannelOperands channel_operands(Launch& in, bool rectify) {
  using namespace channel;
  const auto rows = [&](int slot) {
    return in.call.operands[slot] ? in.operand(slot).rows({}, 0) : Rows{};
  };
  const auto reals = [&](int slot) { return in.operand(slot).data; };
  return {
      rows(kX),
      rows(kOther),
      rows(kGate),
      reals(kCenter),
      reals(kScale),
      reals(kShift),
      in.call.operands[kActive] ? in.indices(kActive) : nullptr,
      in.call[kX].shape(0),
      in.call[kX].shape(1),
      rectify};
}

const KernelFor<ChannelAffine> channel_affine_kernel([](const ChannelAffine& op, Launch& in) {
  return channel_affine(channel_operands(in, op.rectify), in.result(channel::kX));
});

const KernelFor<ChannelSums> channel_sums_kernel([](const ChannelSums&, Launch& in) {
  return channel_sums(channel_operands(in, false), in.result(channel::kX), in);
});

}  // namespace
}  // namespace sparse::cpu
