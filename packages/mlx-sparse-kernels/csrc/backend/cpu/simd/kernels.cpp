// Compiled once for each instruction set, which INSTRUCTION_SET names.
#include "backend/cpu/simd/argmax.h"
#include "backend/cpu/simd/channels.h"
#include "backend/cpu/simd/circuit.h"
#include "backend/cpu/simd/dense.h"
#include "backend/cpu/simd/relation.h"
#include "backend/cpu/simd/sddmm.h"
#include "backend/cpu/simd/spgemm.h"
#include "backend/cpu/simd/spmm.h"

namespace sparse::cpu {
namespace {

template <class T>
constexpr Kernels kernels_of() {
  Kernels table{
      .value_size = sizeof(T),
      .real_size = sizeof(Real<T>),
      .parts = kParts<T>,
      .lanes = kLanes<T>,
      .spmm = spmm<T>,
      .scatter = scatter<T>,
      .sddmm = sddmm<T>,
      .argmax = argmax<T>,
      .masked_spgemm = masked_spgemm<T>,
      .gather_values = gather_values<T>,
      .sum_partials = sum_partials<T>,
      .pack_weights = pack_weights<T>,
      .relation_matmul = relation_matmul<T>,
      .relation_outer = relation_outer<T>,
      .finish_outer = finish_outer<T>,
      .dense = &dense::kKernels,
      .circuit = circuit::kKernels,
  };
  if constexpr (!kIsComplex<T>) {
    table.channel_affine = channel_affine<T>;
    table.channel_sums = channel_sums<T>;
  }
  return table;
}

// In the order of ValueType.
constexpr Kernels kTables[] = {
    kernels_of<float>(), kernels_of<Half>(), kernels_of<BFloat>(), kernels_of<double>(),
    kernels_of<Complex>()};

}  // namespace

template <>
const Kernels& compiled_kernels<Kernels, InstructionSet::INSTRUCTION_SET>(ValueType type) {
  return kTables[static_cast<int>(type)];
}

}  // namespace sparse::cpu
