// The table of simd/indices.cpp.
#pragma once

#include <cstdint>

namespace sparse::cpu {

// Up to this length, comparing every pair in vectors is faster than a radix sort.
constexpr int32_t kShortRow = 160;

// Of neighbouring indices, how often the second is less, and how often they are equal.
struct Steps {
  int32_t falls, repeats;
};

struct IndexKernels {
  // Copies indices, with zero for those outside [low, high]. Returns whether there were any.
  bool (*copy_in_range32)(const int32_t*, int64_t count, int32_t low, int32_t high, int32_t* out);
  bool (*copy_in_range64)(const int64_t*, int64_t count, int32_t low, int32_t high, int32_t* out);
  Steps (*count_steps)(const int32_t* indices, int64_t pairs);
  void (*sort_short_row)(int32_t* indices, int32_t* sources, int32_t count);
  void (*copy_shifted)(const int32_t*, int64_t count, int32_t by, int32_t* out);
  // Sets out[p] to first + r, for p from begin to end and in run r. The runs start at `offsets`,
  // and `are_long` says that most hold more than one vector.
  void (*number_runs)(
      const int32_t* offsets, int32_t first, int64_t begin, int64_t end, int32_t* out,
      bool are_long);
};

}  // namespace sparse::cpu
