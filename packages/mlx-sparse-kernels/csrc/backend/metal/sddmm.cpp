#include "ops/sddmm.h"

#include "backend/metal/launch.h"

namespace sparse::metal {
namespace {

const KernelFor<Sddmm> sddmm_kernel([](const Sddmm& op, const Evaluation& in) {
  const PatternView& view = in.patterns[0];
  const int width = in[op.kA].shape(-1);
  on_entries("sddmm", in, in[op.kA].dtype())
      .input("inner", in.indices[0].inner)
      .matrix("a", in[view.transposed ? op.kB : op.kA])
      .matrix("b", in[view.transposed ? op.kA : op.kB])
      .size("width", width)
      .size("across_bits", bits_for(width / 8, kLaneBits))
      .output("out", in.outputs[0])
      .run_items(view.size());
});

}  // namespace
}  // namespace sparse::metal
