#pragma once

#include "backend/cpu/launch.h"

namespace sparse::cpu {

// The product with one of the call's patterns, which is read by row, using what that pattern keeps.
Task plan_spmm_by_row(Launch&, int pattern, const Operand& x, const Operand& values, const Result&);

// The product of a pattern that is stored by row with a vector, on this thread. All arrays are
// contiguous, evaluated and of one type, and `out` has its memory.
void multiply_vector_now(const PatternView&, const array& values, const array& x, array& out);

}  // namespace sparse::cpu
