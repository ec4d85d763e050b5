#include "ops/krylov_vectors.h"

#include "backend/metal/launch.h"

namespace sparse::metal {
namespace {

Launch on_columns(const char* kernel, const Evaluation& in, const array& columns) {
  return Launch(kernel, in.stream, in.batch)
      .constant("T", columns.dtype())
      .size("rows", columns.shape(-2))
      .size("width", columns.shape(-1));
}

void launch_column_inner(const ColumnInner& op, const Evaluation& in) {
  constexpr int64_t kMostChunks = 256, kLeastRowsPerThread = 8;
  const array& a = in[op.kA];
  const int64_t rows = std::max(a.shape(-2), 1), width = a.shape(-1);
  const int across_bits = bits_for(width, kLaneBits);
  const int64_t span =
      std::max(kLeastRowsPerThread * (kThreads >> across_bits), ceil_div(rows, kMostChunks));
  const int64_t chunks = ceil_div(rows, span);
  const array partials = batch_of(in.batch, {chunks, 1, width}, a.dtype());
  Launch launch = on_columns("column_inner", in, a);
  launch.operand("a", a, 2)
      .operand("b", in[op.kB], 2)
      .size("span", span)
      .size("chunks", chunks)
      .size("across_bits", across_bits);
  // The sums of a single chunk are the result.
  chunks > 1 ? launch.temporary("partials", partials) : launch.output("partials", in.outputs[0]);
  launch.run(ceil_div(width, 1 << across_bits), chunks);
  if (chunks > 1) sum_partials(partials, in.outputs[0], in.stream);
}

void launch_column_combine(const ColumnCombine& op, const Evaluation& in) {
  const array& out = in.outputs[0];
  on_columns("column_combine", in, out)
      .operand("alpha", in[op.kAlpha], 2)
      .operand("x", in[op.kX], 2)
      .operand("beta", in[op.kBeta], 2)
      .operand("y", in[op.kY], 2)
      .output("out", out)
      .run_rows(out.shape(-2), out.shape(-1), bits_for(out.shape(-1), kLaneBits));
}

const KernelFor<ColumnInner> column_inner_kernel(launch_column_inner);
const KernelFor<ColumnCombine> column_combine_kernel(launch_column_combine);

}  // namespace
}  // namespace sparse::metal
