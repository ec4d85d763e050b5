// Sorting the few indices of one row.
#pragma once

#include <cstdint>

namespace sparse::cpu {

// Up to this many, counting beats a sort whose every comparison is an unpredictable branch.
constexpr int kMostRanked = 128;

// The place that each key takes in a stable sort. `ranks` has room for kMostRanked.
inline void rank_keys(const int32_t* keys, int size, int32_t* ranks) {
  using Lanes = int32_t __attribute__((vector_size(16)));
  for (int first = 0; first < size; first += 4) {
    const auto key = [&](int i) { return keys[first + i < size ? first + i : first]; };
    const Lanes mine{key(0), key(1), key(2), key(3)}, place = Lanes{0, 1, 2, 3} + first;
    // A true comparison is -1.
    Lanes rank{};
    for (int j = 0; j < size; ++j) rank -= (keys[j] < mine) | ((keys[j] == mine) & (j < place));
    __builtin_memcpy(ranks + first, &rank, sizeof(rank));
  }
}

}  // namespace sparse::cpu
