// The operations of ops/multihead.h, shared among the threads. The last two axes of every operand
// are row-major.
#pragma once

#include "backend/cpu/numeric/products.h"

namespace sparse::cpu {

Task multihead_spmm(const Compressed&, const Operand& x, const Operand& weights, const Result&);

Task multihead_sddmm(const Entries&, const Operand& a, const Operand& b, const Result&);

Task segment_softmax(const Compressed&, const Operand& scores, bool safe, const Result&);

Task segment_softmax_derivative(
    const Compressed&, const Operand& y, const Operand& g, const Result&);

}  // namespace sparse::cpu
