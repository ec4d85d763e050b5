#include "ops/krylov_vectors.h"
#include "backend/cpu/launch.h"
#include "backend/cpu/numeric/columns.h"

namespace sparse::cpu {
namespace {

// Calls kernel(its output, its operands) for each member of the batch.
template <size_t Count, class Kernel>
Task for_each_member(Launch& in, Kernel kernel) {
  std::array<Operand, Count> operands;
  for (size_t i = 0; i < Count; ++i) operands[i] = in.operand(i, 2);
  const array& out = in.call.outputs[0];
  const int64_t size = int64_t{out.shape(-2)} * out.shape(-1);
  return with_solver_type(out.dtype(), [&]<class T>(T) {
    return [=, operands = std::move(operands), batch = in.batch(), to = in.output<T>()] {
      for (int64_t member = 0; member < count_of(batch); ++member) {
        std::array<const T*, Count> from;
        for (size_t i = 0; i < Count; ++i) {
          from[i] = reinterpret_cast<const T*>(operands[i].member(batch, member));
        }
        kernel(to + member * size, from);
      }
    };
  });
}

const KernelFor<ColumnInner> column_inner_kernel([](const ColumnInner& op, Launch& in) {
  const int64_t n = in.call[op.kA].shape(-2), k = in.call[op.kA].shape(-1);
  char* const partials = in.take(column_inner_scratch_bytes(n, k));
  return for_each_member<2>(
      in, [=](auto* out, auto from) { column_inner(from[0], from[1], n, k, partials, out); });
});

const KernelFor<ColumnCombine> column_combine_kernel([](const ColumnCombine& op, Launch& in) {
  const int64_t n = in.call[op.kX].shape(-2), k = in.call[op.kX].shape(-1);
  return for_each_member<4>(in, [=](auto* out, auto from) {
    column_combine(from[0], from[1], from[2], from[3], n, k, out);
  });
});

}  // namespace
}  // namespace sparse::cpu
