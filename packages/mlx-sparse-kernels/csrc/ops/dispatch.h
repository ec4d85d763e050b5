// Handing a CPU kernel to its stream's thread.
#pragma once

#include <functional>

#include "backend/cpu/runtime/operand.h"
#include "ops/common.h"

namespace sparse {

// An exception on the stream's thread can be lost or hang MLX, so memory has to run out on the
// caller's. About as many bytes as the kernel will allocate are reserved now, and released just
// before it runs. If it starves all the same, it leaves NaN in the outputs, or zeros if they are
// integers, and the caller's next dispatch or evaluate_keeping_graph throws.
void dispatch(
    mx::Primitive&, const Arrays& outputs, double scratch_bytes, std::function<void()> kernel);

// Throws OutOfMemory, once, if a kernel that this thread dispatched has starved.
void raise_if_starved();

cpu::ValueType to_cpu(mx::Dtype);
cpu::Operand to_cpu(const array&, int core_rank);

// An operand whose last axis is contiguous by the time that the kernel gets it. The room for a copy
// is taken on construction, and so on the caller's thread.
class PackedOperand {
 public:
  PackedOperand() = default;
  PackedOperand(const array&, int core_rank, bool any_strides = false);

  cpu::Operand pack() const { return copy_ ? source_.packed(copy_.get()) : source_; }

 private:
  cpu::Operand source_;
  std::shared_ptr<char> copy_;
};

}  // namespace sparse
