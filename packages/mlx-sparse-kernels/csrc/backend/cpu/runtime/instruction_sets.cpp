#include "backend/cpu/runtime/instruction_sets.h"

#include <atomic>

#include "backend/cpu/runtime/kernels.h"

namespace sparse::cpu {
namespace {

const char* name_of(InstructionSet set) {
  constexpr const char* kNames[] = {"baseline", "avx2", "avx512", "neon"};
  return kNames[static_cast<int>(set)];
}

std::vector<InstructionSet> detect() {
#if defined(__x86_64__)
  __builtin_cpu_init();
  std::vector<InstructionSet> found;
  if (__builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512bw") &&
      __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vl")) {
    found.push_back(InstructionSet::avx512);
  }
  // Every processor with these two also has F16C, which older compilers cannot ask about.
  if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma")) {
    found.push_back(InstructionSet::avx2);
  }
  found.push_back(InstructionSet::baseline);
  return found;
#else
  return {InstructionSet::neon};
#endif
}

// Never destroyed, as kernels may still run at exit.
const std::vector<InstructionSet>& available = *new std::vector<InstructionSet>(detect());
std::atomic<InstructionSet> chosen{available.front()};

}  // namespace

InstructionSet instruction_set_in_use() {
  return chosen;
}

const Kernels& kernels(ValueType type) {
  return vector_kernels<Kernels>(type);
}

const DenseKernels& dense_kernels() {
  return *kernels(ValueType{}).dense;
}

const CircuitKernels& circuit_kernels(bool complex) {
  return kernels(ValueType{}).circuit[complex];
}

std::vector<std::string> instruction_sets() {
  std::vector<std::string> names;
  for (const InstructionSet set : available) names.emplace_back(name_of(set));
  return names;
}

std::string instruction_set() {
  return name_of(chosen);
}

bool set_instruction_set(const std::string& name) {
  for (const InstructionSet set : available) {
    if (name == name_of(set)) {
      chosen = set;
      return true;
    }
  }
  return false;
}

}  // namespace sparse::cpu
