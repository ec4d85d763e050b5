// Plain descriptions of memory. No subfolder of cpu/ includes an MLX header.
#pragma once

#include <cstdint>

namespace sparse::cpu {

enum class ValueType { float32, float16, bfloat16, float64, complex64 };

constexpr int kCacheLine = 64;

// Adding this many float32 terms one by one loses less than 0.1%. Longer sums are cut into
// segments, or kept in double precision.
constexpr int32_t kLongSum = 16384;

// Static, so that no copy compiled for a wider instruction set is shared with the baseline.
static constexpr int64_t ceil_div(int64_t a, int64_t b) {
  return (a + b - 1) / b;
}

static constexpr int64_t round_up(int64_t a, int64_t multiple) {
  return ceil_div(a, multiple) * multiple;
}

// A matrix whose rows are contiguous. `stride` counts elements and may be zero or negative.
struct Rows {
  const void* data;
  int64_t stride;
};

// How a row's columns follow from those of the row before: they are the same, or each is one more.
enum class RowReuse : uint8_t { none, same, shifted };

// Stored entries grouped by row. Entries from indptr[rows] on belong to no row.
struct Compressed {
  const int32_t* indptr;
  const int32_t* indices;
  const int32_t* order;  // where each entry's value is stored; null if in this same order
  int32_t rows;
  int32_t columns;
  int32_t size;           // with those that belong to no row
  const RowReuse* reuse;  // for each row; null if unknown
};

// Stored entries in the order of their values. Exactly one of `indptr` and `row` is set.
struct Entries {
  const int32_t* indptr;
  const int32_t* row;
  const int32_t* column;
  int32_t rows;
  int32_t columns;
  int32_t size;
};

static constexpr int32_t used_entries(const Entries& entries) {
  return entries.indptr ? entries.indptr[entries.rows] : entries.size;
}

}  // namespace sparse::cpu
