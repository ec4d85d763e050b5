// The base of the solvers' primitives: CPU kernels on operands whose leading axes broadcast.
#pragma once

#include <complex>

#include "ops/batching.h"
#include "ops/dispatch.h"
#include "ops/memory.h"

namespace sparse {

class Batched : public CpuPrimitive {
 public:
  Batched(mx::Stream stream, std::vector<int> core_ranks)
      : CpuPrimitive(stream), core_ranks_(std::move(core_ranks)) {}

  DEFINE_VMAP()

 protected:
  // The same operation on other inputs.
  virtual Arrays apply(const Arrays& inputs) = 0;
  // Whether vmap leaves that output without a mapped axis.
  virtual bool is_shared(size_t) const { return false; }

  // The broadcast leading axes, and then `core`.
  mx::Shape result_shape(const Arrays& inputs, const mx::Shape& core = {}) const;
  cpu::Extents batch_of(const Arrays& inputs) const;
  cpu::Operand operand(const Arrays& inputs, int index) const {
    return to_cpu(inputs[index], core_ranks_[index]);
  }

  // Runs task(T{}) on the stream, with T the C++ type of float32, float64 or complex64.
  template <class Task>
  void dispatch_as(mx::Dtype dtype, const Arrays& outputs, double scratch_bytes, Task task) {
    dispatch(*this, outputs, scratch_bytes, [dtype, task = std::move(task)] {
      if (dtype == mx::complex64) return task(std::complex<float>{});
      dtype == mx::float64 ? task(double{}) : task(float{});
    });
  }

 private:
  std::vector<int> core_ranks_;
};

inline array make_result(std::shared_ptr<Batched> primitive, mx::Dtype dtype, Arrays inputs) {
  mx::Shape shape = primitive->output_shapes(inputs)[0];
  return array(std::move(shape), dtype, std::move(primitive), std::move(inputs));
}

// The size of a value of that type in the double precision that the solvers work in.
inline double wide_size(mx::Dtype dtype) {
  return dtype == mx::complex64 ? 16 : 8;
}

// What the operands promote to, and at least float32.
mx::Dtype solver_type(const Arrays& operands);

}  // namespace sparse
