// Loops over indices that gain from wide vectors.
#include "backend/cpu/runtime/index_kernels.h"
#include "backend/cpu/runtime/instruction_sets.h"
#include "backend/cpu/simd/vector.h"

namespace sparse::cpu {
namespace {

template <class Index>
bool copy_in_range(const Index* from, int64_t count, int32_t low, int32_t high, int32_t* out) {
  int32_t faults = 0;
  for (int64_t i = 0; i < count; ++i) {
    const Index index = from[i];
    const int32_t faulty = (index < low) | (index > high);
    faults |= faulty;
    out[i] = static_cast<int32_t>(index) & (faulty - 1);
  }
  return faults;
}

Steps count_steps(const int32_t* indices, int64_t pairs) {
  int32_t falls = 0, repeats = 0;
  for (int64_t p = 0; p < pairs; ++p) {
    falls += indices[p + 1] < indices[p], repeats += indices[p + 1] == indices[p];
  }
  return {falls, repeats};
}

// An entry's place in a short row is the number of entries that precede it. Counting those takes no
// branch on an index.
void sort_short_row(int32_t* indices, int32_t* sources, int32_t count) {
  constexpr int N = kLanes<float>;
  using Ints = Vec<int32_t, N>;
  const Ints lane = []<int... I>(std::integer_sequence<int, I...>) {
    return Ints{I...};
  }(std::make_integer_sequence<int, N>{});

  int32_t keys[kShortRow + N], from[kShortRow], places[kShortRow + N];
  for (int32_t i = 0; i < count; ++i) keys[i] = indices[i], from[i] = sources[i];
  std::memset(keys + count, 0, sizeof(Ints));
  for (int32_t first = 0; first < count; first += N) {
    Ints own, place{};
    std::memcpy(&own, keys + first, sizeof(own));
    // A true comparison is -1. An equal index precedes only if it is stored earlier.
    int32_t j = 0;
    for (; j < first; ++j) place -= own >= keys[j];
    for (; j < lesser(count, first + N); ++j) place -= own - (lane > j - first) > keys[j];
    for (; j < count; ++j) place -= own > keys[j];
    std::memcpy(places + first, &place, sizeof(place));
  }
  for (int32_t i = 0; i < count; ++i) indices[places[i]] = keys[i], sources[places[i]] = from[i];
}

void copy_shifted(const int32_t* from, int64_t count, int32_t by, int32_t* out) {
  for (int64_t i = 0; i < count; ++i) out[i] = from[i] + by;
}

// Whole steps are written, which saves most branches on a run's length. The next run overwrites the
// excess.
template <int Step>
void number_runs_by(const int32_t* offsets, int32_t first, int64_t p, int64_t end, int32_t* out) {
  constexpr int N = lesser(kLanes<float>, Step);
  for (int64_t run = 0; p < end; ++run) {
    const int64_t last = lesser<int64_t>(offsets[run + 1], end);
    const int32_t number = first + run;
    if (last + Step > end) {
      for (; p < last; ++p) out[p] = number;
      continue;
    }
    const auto numbers = Vec<int32_t, N>{} + number;
    for (; p < last; p += Step) {
      UNROLLED
      for (int i = 0; i < Step; i += N) std::memcpy(out + p + i, &numbers, sizeof(numbers));
    }
    p = last;
  }
}

void number_runs(
    const int32_t* offsets, int32_t first, int64_t begin, int64_t end, int32_t* out,
    bool are_long) {
  (are_long ? number_runs_by<64> : number_runs_by<16>)(offsets, first, begin, end, out);
}

constexpr IndexKernels kTable{copy_in_range<int32_t>, copy_in_range<int64_t>, count_steps,
                              sort_short_row,         copy_shifted,           number_runs};

}  // namespace

template <>
const IndexKernels& compiled_kernels<IndexKernels, InstructionSet::INSTRUCTION_SET>(ValueType) {
  return kTable;
}

}  // namespace sparse::cpu
