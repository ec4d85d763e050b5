// Each lane holds a word of another output channel, so unpacking moves nothing between lanes.
#include "backend/cpu/runtime/dequantize_kernels.h"
#include "backend/cpu/runtime/instruction_sets.h"
#include "backend/cpu/simd/vector.h"

namespace sparse::cpu {
namespace {

template <class T>
void dequantize(const PackedMatrix& packed, void* untyped) {
  const PackedMatrix a = packed;
  const int per_word = 32 / a.bits;
  const int32_t mask = (1 << a.bits) - 1;
  with_lanes<kLanes<T>>(a.outputs, [&]<int N>(Count<N>) {
    for (int64_t first = 0; first < a.inputs; first += per_word) {
      const int32_t* const codes = RealRows<int32_t>(a.codes)[first / per_word];
      const T *const scales = RealRows<T>(a.scales)[first / a.group_size],
                     *const biases = RealRows<T>(a.biases)[first / a.group_size];
      const int64_t end = lesser(a.inputs, first + per_word);
      for (int64_t column = 0; column < a.outputs; column += N) {
        const int64_t c = lesser(column, a.outputs - N);
        const auto scale = load<N>(scales + c), bias = load<N>(biases + c);
        Vec<int32_t, N> words;
        std::memcpy(&words, codes + c, sizeof(words));
        for (int64_t i = first; i < end; ++i, words >>= a.bits) {
          T* const to = static_cast<T*>(untyped) + i * a.outputs + c;
          store<N>(to, convert<Real<T>, N>(words & mask) * scale + bias);
        }
      }
    }
  });
}

// In the order of ValueType.
constexpr DequantizeKernels kTables[] = {
    {dequantize<float>}, {dequantize<Half>}, {dequantize<BFloat>}, {dequantize<double>}};

}  // namespace

template <>
const DequantizeKernels& compiled_kernels<DequantizeKernels, InstructionSet::INSTRUCTION_SET>(
    ValueType type) {
  return kTables[static_cast<int>(type)];
}

}  // namespace sparse::cpu
