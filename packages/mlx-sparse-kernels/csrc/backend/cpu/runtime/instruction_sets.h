// Vector kernels are compiled once for each instruction set, and chosen at run time. Each .cpp of
// cpu/simd/ defines `compiled_kernels` for one table of function pointers.
#pragma once

#include <string>
#include <vector>

#include "backend/cpu/runtime/types.h"

namespace sparse::cpu {

enum class InstructionSet { baseline, avx2, avx512, neon };

// The instruction sets that this machine can run, fastest first.
std::vector<std::string> instruction_sets();
std::string instruction_set();
// Returns false, and changes nothing, if this machine cannot run it.
bool set_instruction_set(const std::string& name);
InstructionSet instruction_set_in_use();

template <class Table, InstructionSet>
const Table& compiled_kernels(ValueType);

// That table, for the instruction set in use.
template <class Table>
const Table& vector_kernels(ValueType type) {
#if defined(__x86_64__)
  switch (instruction_set_in_use()) {
    case InstructionSet::avx512:
      return compiled_kernels<Table, InstructionSet::avx512>(type);
    case InstructionSet::avx2:
      return compiled_kernels<Table, InstructionSet::avx2>(type);
    default:
      return compiled_kernels<Table, InstructionSet::baseline>(type);
  }
#else
  return compiled_kernels<Table, InstructionSet::neon>(type);
#endif
}

}  // namespace sparse::cpu
