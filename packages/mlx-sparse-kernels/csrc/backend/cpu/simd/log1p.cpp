// With u = 1 + x = 2^k (1 + f) and 1 + f within a factor of sqrt(2) of one,
//   log(1 + x) = k log(2) + log(1 + f) + (x - (u - 1)) / u,
// whose last term restores what rounding u lost. With s = f / (2 + f), so that 2 s = f - s f,
//   log(1 + f) = 2 atanh(s) = f - s (f - (2 s^2 / 3 + 2 s^4 / 5 + ...)).
#include "backend/cpu/runtime/instruction_sets.h"
#include "backend/cpu/runtime/log1p_kernels.h"
#include "backend/cpu/simd/vector.h"

namespace sparse::cpu {
namespace {

template <class T, class Reals = Vec<T, kLanes<T>>>
ALWAYS_INLINE Reals log1p_lanes(Reals x) {
  constexpr bool kSingle = sizeof(T) == 4;
  using Word = std::conditional_t<kSingle, uint32_t, uint64_t>;
  using Words = Vec<Word, kLanes<T>>;
  constexpr int kFractionBits = kSingle ? 23 : 52, kTerms = kSingle ? 4 : 10;
  constexpr T kInfinity = __builtin_inff(), kUnit = Word{1} << kFractionBits;
  const Word one = bits_as<Word>(T{1}), root_half = bits_as<Word>(T(0.70710678118654752));

  const Reals u = x + 1;
  const Words exponent = (bits_as<Words>(u) + (one - root_half)) >> kFractionBits;
  const Reals f = bits_as<Reals>(bits_as<Words>(u) - (exponent << kFractionBits) + one) - 1;
  // An integer in the low bits of kUnit is added to it exactly.
  const Reals k =
      bits_as<Reals>(exponent | bits_as<Word>(kUnit)) - (kUnit + T(one >> kFractionBits));
  const Reals s = f / (f + 2), square = s * s;
  Reals series{};
  UNROLLED
  for (int i = kTerms; i > 0; --i) series = (series + T(2.0 / (2 * i + 1))) * square;
  const Reals small = (x - (u - 1)) / u - s * (f - series);
  const Reals result = k * T(0.69314718055994531) + (f + small);
  const Reals beyond = u == 0 ? Reals{} - kInfinity : Reals{} + T(__builtin_nanf(""));
  return ((u == 1) | (u == kInfinity)) ? x : u > 0 ? result : beyond;
}

// The last lanes take the same instructions as the rest, so no result depends on the threads.
template <class T>
void log1p_values(const void* x, int64_t count, void* out) {
  const int64_t bytes = count * sizeof(T);
  for (int64_t at = 0; at < bytes; at += kVectorBytes) {
    const char* const from = static_cast<const char*>(x) + at;
    char* const to = static_cast<char*>(out) + at;
    const bool whole = at + kVectorBytes <= bytes;
    Vec<T, kLanes<T>> lanes{};
    whole ? std::memcpy(&lanes, from, kVectorBytes) : std::memcpy(&lanes, from, bytes - at);
    lanes = log1p_lanes<T>(lanes);
    whole ? std::memcpy(to, &lanes, kVectorBytes) : std::memcpy(to, &lanes, bytes - at);
  }
}

constexpr Log1pKernels kFloat32{log1p_values<float>}, kFloat64{log1p_values<double>};

}  // namespace

template <>
const Log1pKernels& compiled_kernels<Log1pKernels, InstructionSet::INSTRUCTION_SET>(
    ValueType type) {
  return type == ValueType::float64 ? kFloat64 : kFloat32;
}

}  // namespace sparse::cpu
