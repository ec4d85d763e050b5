// Interprets a recorded recurrence. Each stage is one pass over the rows, in pieces that stay in
// cache from one instruction to the next.
#pragma once

#include <memory>

#include "backend/cpu/numeric/products.h"
#include "ops/recurrence_code.h"

namespace sparse::cpu {

struct RecurrenceWork {
  std::shared_ptr<const recurrence::Program> program;
  int repeats;
  ValueType type;
  Extents batch;
  Operand registers;
  char* new_registers;
  std::vector<int> rows;  // of each vector
  std::vector<Operand> inputs;
  std::vector<char*> outputs;
  std::vector<std::vector<Operand>> bases;  // the blocks of each
};

using PlanProduct = std::function<Task(int matrix, const Operand& x, const Result&)>;

Task run_recurrence(RecurrenceWork, const PlanProduct&, Scratch&);

}  // namespace sparse::cpu
