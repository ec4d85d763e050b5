// Runs of related rows; see structure/row_reuse.cpp.
#pragma once

#include "backend/cpu/simd/vector.h"

namespace sparse::cpu {
namespace {

// The most rows with the same columns that are computed together.
constexpr int kMostSameRows = 3;

inline int32_t count_reuse(const Compressed& pattern, RowReuse reuse) {
  if (pattern.reuse == nullptr) return 0;
  int32_t count = 0;
  for (int32_t row = 0; row < pattern.rows; ++row) count += pattern.reuse[row] == reuse;
  return count;
}

// Counts this row and those after it that are each related in that way to the one before.
ALWAYS_INLINE int32_t
group_size(const Compressed& pattern, int32_t row, RowReuse reuse, int32_t most = kMostSameRows) {
  most = lesser(most, pattern.rows - row);
  int32_t size = 1;
  for (; most - size >= 8; size += 8) {
    uint64_t eight;
    std::memcpy(&eight, pattern.reuse + row + size, 8);
    if (eight != 0x0101010101010101u * static_cast<uint8_t>(reuse)) break;
  }
  while (size < most && pattern.reuse[row + size] == reuse) ++size;
  return size;
}

}  // namespace
}  // namespace sparse::cpu
