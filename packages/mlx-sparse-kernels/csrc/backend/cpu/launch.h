// Turns one evaluation into plain pointers, and hands its task to the stream's thread.
#pragma once

#include <complex>

#include "backend/cpu/numeric/products.h"
#include "backend/cpu/runtime/scratch.h"
#include "core/memory.h"
#include "core/primitive.h"

namespace sparse::cpu {

ValueType value_type(mx::Dtype);

Entries entries_of(const Storage&, const array& outer, const array& inner);

// A task may keep what these functions return, but no MLX array and no Launch.
class Launch final : public Scratch {
 public:
  // Allocates the outputs.
  explicit Launch(const Evaluation&);

  const Evaluation& call;

  // Copied first, if that is needed to make its last `contiguous_axes` axes row-major. One that was
  // left out has no data.
  Operand operand(int index, int contiguous_axes = 1);
  // An operand of Role::structure.
  template <class T = int32_t>
  const T* indices(int index) const {
    return data_of<const T>(call[index]);
  }
  template <class T = int32_t>
  T* output(int index = 0) const {
    return data_of<T>(call.outputs[index]);
  }
  Extents batch() const { return {call.batch.begin(), call.batch.end()}; }
  // The first output, with the vector kernels for the type of that operand.
  Result result(int operand) const;

  // A pattern in Layout::stored, and one in any other layout.
  Entries entries(int pattern = 0) const;
  Compressed rows(int pattern = 0) const;
  // The same, with `reuse` set if enough rows repeat the one before.
  Compressed rows_with_reuse(int pattern = 0);

  Pieces take_pieces(double bytes, int64_t count) override;
  void dispatch(Task);

 private:
  std::vector<Task> preparations_;
  std::vector<std::shared_ptr<const void>> kept_;
  size_t taken_ = 0;
};

// Gives plan(T{}), with T the C++ type of float32, float64 or complex64.
template <class Plan>
Task with_solver_type(mx::Dtype dtype, Plan plan) {
  if (dtype == mx::complex64) return plan(std::complex<float>{});
  return dtype == mx::float64 ? Task(plan(double{})) : Task(plan(float{}));
}

// A constant of this type makes `plan` the operation's kernel.
template <class Op>
struct KernelFor {
  KernelFor(Task (*plan)(const Op&, Launch&), ChooseLayout layout = always<Layout::stored>) {
    const auto launch = [plan](const Evaluation& evaluation) {
      Launch launch(evaluation);
      launch.dispatch(plan(evaluation.arguments<Op>(), launch));
    };
    add_kernel<Op>(Device::cpu, {launch, layout});
  }
};

}  // namespace sparse::cpu
