// Whole operations on values: each plans its work, shares it among the threads and calls the vector
// kernels. No plan that changes the order of a sum depends on the number of threads.
#pragma once

#include <memory>

#include "backend/cpu/runtime/kernels.h"
#include "backend/cpu/runtime/operand.h"

namespace sparse::cpu {

// A row-major result that is not empty.
struct Result {
  const Kernels& kernels;  // for the operands' value type
  Extents batch;
  char* data;
  ValueType type;

  // For sums that are not yet rounded.
  const Kernels& real_kernels() const {
    return cpu::kernels(kernels.real_size == 8 ? ValueType::float64 : ValueType::float32);
  }
};

class SpmvPlan;

// The plan may be null. It serves a product with one real column.
Task spmm(
    const Compressed&, const Operand& x, const Operand& values, std::shared_ptr<const SpmvPlan>,
    const Result&, Scratch&);

// That for contiguous values and one contiguous vector, at once.
void spmv_now(
    const Compressed&, ValueType, const void* values, const void* x,
    std::shared_ptr<const SpmvPlan>, void* out);

// The same product as `spmm`, adding each entry to its row in turn. It needs no grouping by output
// row, but each member of the batch runs on one thread.
Task scatter_spmm(
    const Entries&, bool transposed, const Operand& x, const Operand& values, const Result&,
    Scratch&);

Task sddmm(const Entries&, const Operand& a, const Operand& b, const Result&);

Task segment_argmax(
    const Compressed&, const Operand& x, const Operand& values, bool give_columns, const Result&);

struct SparseFactor {
  Compressed pattern;
  Operand values;
};

// Builds each row of the result from the rows of `right`. With `by_dots`, `right` is the transposed
// factor, and each entry is the dot product of two rows.
Task masked_spgemm(
    const Compressed& mask, const SparseFactor& left, const SparseFactor& right, bool by_dots,
    const Result&, Scratch&);

struct Relation {
  Compressed pattern;
  const int32_t* taps;  // stored like values
  int32_t tap_count;
};

// The weights may have any strides.
Task relation_matmul(
    const Relation&, const Operand& x, const Operand& weights, const Operand& bias, int32_t groups,
    const Result&, Scratch&);

// `a` has a row for each column of the pattern, and `b` one for each row.
Task relation_outer(
    const Relation&, const Operand& a, const Operand& b, int32_t groups, const Result&, Scratch&);

// Writes zeros for the padding.
Task channel_affine(const ChannelOperands&, const Result&);

// Writes (2, width) reals.
Task channel_sums(const ChannelOperands&, const Result&, Scratch&);

}  // namespace sparse::cpu
