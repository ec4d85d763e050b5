// Whole operations on values: each plans its work, shares it among the threads and calls the vector
// kernels. No plan that changes the order of a sum depends on the number of threads.
#pragma once

#include "backend/cpu/runtime/kernels.h"
#include "backend/cpu/runtime/operand.h"

namespace sparse::cpu {

// A row-major result that is not empty.
struct Result {
  const Kernels& kernels;  // for the operands' value type
  Extents batch;
  char* data;
};

void spmm(const Compressed&, const Operand& x, const Operand& values, const Result&);

// The same product, adding each entry to its row in turn. It needs no grouping by output row, but
// each member of the batch runs on one thread.
void scatter_spmm(
    const Entries&, bool transposed, const Operand& x, const Operand& values, const Result&);

void sddmm(const Entries&, const Operand& a, const Operand& b, const Result&);

void segment_argmax(
    const Compressed&, const Operand& x, const Operand& values, bool give_columns, const Result&);

// Builds each row of the result from the rows of `right`. With `by_dots`, `right` is the transposed
// factor, and each entry is the dot product of two rows. `size` counts the mask's stored entries.
void masked_spgemm(
    const Compressed& mask, int32_t size, const Compressed& left, const Operand& a,
    const Compressed& right, const Operand& b, bool by_dots, const Result&);

struct Relation {
  Compressed pattern;
  const int32_t* taps;  // stored like values
  int32_t tap_count;
};

// The weights may have any strides.
void relation_matmul(
    const Relation&, const Operand& x, const Operand& weights, const Operand& bias, int32_t groups,
    const Result&);

// `a` has a row for each column of the pattern, and `b` one for each row.
void relation_outer(
    const Relation&, const Operand& a, const Operand& b, int32_t groups, const Result&);

struct RelationSizes {
  int32_t rows, entries, taps, in_channels, out_channels, groups;
};

// About the most that those kernels allocate, from sizes alone. `work` is as for threads_for.
double spmm_scratch_bytes(int32_t entries, int32_t width, const Result&);
double masked_spgemm_scratch_bytes(
    int32_t right_columns, int32_t right_entries, double work, const Result&);
double relation_scratch_bytes(const RelationSizes&, bool outer, const Result&);

}  // namespace sparse::cpu
