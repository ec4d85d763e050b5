#pragma once

#include "backend/cpu/launch.h"

namespace sparse::cpu {

// The product with one of the call's patterns, which is read by row, using what that pattern keeps.
Task plan_spmm_by_row(Launch&, int pattern, const Operand& x, const Operand& values, const Result&);

}  // namespace sparse::cpu
