#include "ops/multigrid.h"
#include "backend/cpu/launch.h"
#include "backend/cpu/numeric/multigrid.h"
#include "backend/cpu/spmm.h"
#include "backend/cpu/structure/interpolation.h"
#include "ops/relax.h"

namespace sparse::cpu {
namespace {

// Calls kernel(member, the data of each operand) for each member of the batch.
template <class Kernel, class... Each>
Task for_each_system(Launch& in, Kernel kernel, Each... operands) {
  const auto plan = [&]<class T>(T) -> Task {
    return [=, batch = in.batch()] {
      for (int64_t member = 0; member < count_of(batch); ++member) {
        kernel(member, reinterpret_cast<const T*>(operands.member(batch, member))...);
      }
    };
  };
  return in.call[0].dtype() == mx::float64 ? plan(double{}) : plan(float{});
}

Task plan_row_norms(const RowNorms& op, Launch& in) {
  const Compressed a = in.rows();
  void *const diagonal = in.output<char>(0), *const norms = in.output<char>(1);
  void* const weights = op.balanced ? in.take(8.0 * a.rows) : nullptr;
  const auto kernel = [=]<class T>(int64_t member, const T* values) {
    const int64_t first = member * a.rows;
    row_norms(
        a, values, static_cast<T*>(weights), static_cast<T*>(diagonal) + first,
        static_cast<T*>(norms) + first);
  };
  return for_each_system(in, kernel, in.operand(0));
}

Task plan_interpolation_weights(const InterpolationWeights& op, Launch& in) {
  const Compressed a = in.rows(op.kMatrix), sources = in.rows(op.kSources);
  void* const direct = in.take(in.call.outputs[0].itemsize() * 1.0 * sources.size);
  void* const out = in.output<char>();
  const auto kernel = [=]<class T>(int64_t member, const T* values) {
    T* const weights = static_cast<T*>(out) + member * sources.size;
    interpolation_weights(a, values, sources, 1, static_cast<T*>(direct), weights);
  };
  return for_each_system(in, kernel, in.operand(0));
}

Task plan_relax(const Relax& op, Launch& in) {
  const Operand x = in.operand(op.kX), values = in.operand(op.kValues);
  const Compressed a = in.rows();
  const Task product = plan_spmm_by_row(in, 0, x, values, in.result(op.kX));
  const int64_t width = x.extent(-1);
  void* const out = in.output<char>();
  const auto kernel = [=]<class T>(int64_t member, const T* b, const T* scale, const T* base) {
    T* const rows = static_cast<T*>(out) + member * a.rows * width;
    finish_relaxation<T>(a.rows, width, op.weight, b, scale, base, rows);
  };
  const Operand b = in.operand(op.kB, 2), scale = in.operand(op.kScale);
  return [product, finish = for_each_system(in, kernel, b, scale, in.operand(op.kBase, 2))] {
    product();
    finish();
  };
}

const KernelFor<RowNorms> row_norms_kernel(plan_row_norms, always<Layout::by_row>);
const KernelFor<InterpolationWeights> interpolation_weights_kernel(
    plan_interpolation_weights, always<Layout::by_row>);
const KernelFor<Relax> relax_kernel(plan_relax, always<Layout::by_row>);

}  // namespace
}  // namespace sparse::cpu
