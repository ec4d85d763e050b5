#include "backend/cpu/runtime/kernels.h"

#include <atomic>

namespace sparse::cpu {

// Defined by simd/kernels.cpp; CMakeLists.txt builds those of this architecture.
const Kernels& baseline_kernels(ValueType);
const Kernels& avx2_kernels(ValueType);
const Kernels& avx512_kernels(ValueType);
const Kernels& neon_kernels(ValueType);

namespace {

struct InstructionSet {
  const char* name;
  const Kernels& (*kernels)(ValueType);
};

std::vector<InstructionSet> detect() {
#if defined(__x86_64__)
  __builtin_cpu_init();
  std::vector<InstructionSet> found;
  if (__builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512bw") &&
      __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vl")) {
    found.push_back({"avx512", avx512_kernels});
  }
  // Every processor with these two also has F16C, which older compilers cannot ask about.
  if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma")) {
    found.push_back({"avx2", avx2_kernels});
  }
  found.push_back({"baseline", baseline_kernels});
  return found;
#else
  return {{"neon", neon_kernels}};
#endif
}

// Never destroyed, as kernels may still run at exit.
const std::vector<InstructionSet>& available = *new std::vector<InstructionSet>(detect());
std::atomic<const InstructionSet*> chosen{&available.front()};

}  // namespace

const Kernels& kernels(ValueType type) {
  return chosen.load()->kernels(type);
}

const DenseKernels& dense_kernels() {
  return *kernels(ValueType{}).dense;
}

const CircuitKernels& circuit_kernels(bool complex) {
  return kernels(ValueType{}).circuit[complex];
}

std::vector<std::string> instruction_sets() {
  std::vector<std::string> names;
  for (const InstructionSet& set : available) names.emplace_back(set.name);
  return names;
}

std::string instruction_set() {
  return chosen.load()->name;
}

bool set_instruction_set(const std::string& name) {
  for (const InstructionSet& set : available) {
    if (name == set.name) {
      chosen = &set;
      return true;
    }
  }
  return false;
}

}  // namespace sparse::cpu
