#include "ops/masked_spgemm.h"

#include "backend/metal/launch.h"

namespace sparse::metal {
namespace {

// Each entry of the mask is the dot product of two sorted rows, whatever the pivot.
Layout spgemm_layout(const Call&, int pattern) {
  return std::array{Layout::stored, Layout::sorted_by_row, Layout::sorted_by_column}[pattern];
}

void launch_spgemm(const MaskedSpgemm& op, const Evaluation& in) {
  const auto &mask = in.indices[op.kMask], &a = in.indices[op.kLeft], &b = in.indices[op.kRight];
  const int along_bits =
      bits_for(std::min(mean_row_length(a.view), mean_row_length(b.view)) / 8, kLaneBits);
  on_entries("masked_spgemm", in, in[op.kA].dtype())
      .input("inner", mask.inner)
      .input("a_indptr", a.outer)
      .input("a_indices", a.inner)
      .input("a_order", a.order.value())
      .input("b_indptr", b.outer)
      .input("b_indices", b.inner)
      .input("b_order", b.order.value())
      .operand("a", in[op.kA], 1)
      .operand("b", in[op.kB], 1)
      .size("transposed", mask.view.transposed)
      .size("along_bits", along_bits)
      .output("out", in.outputs[0])
      .run_items(int64_t{mask.view.size()} << along_bits);
}

const KernelFor<MaskedSpgemm> spgemm_kernel(launch_spgemm, spgemm_layout);

}  // namespace
}  // namespace sparse::metal
