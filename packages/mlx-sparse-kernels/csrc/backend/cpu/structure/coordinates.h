// Hashing rows of a batch index and one to four coordinates, and finding the neighbours that a
// kernel covers. The length of `stride` is the number of axes.
#pragma once

#include <span>

#include "backend/cpu/runtime/types.h"

namespace sparse::cpu {

constexpr int32_t kAbsent = -1;

// Rows from `active` on are padding.
struct Coordinates {
  const int32_t* rows;
  int32_t capacity;
  int32_t active;
};

// Distinct coordinates, and the table that holds their row numbers.
struct HashedCoordinates {
  const int32_t* table;
  int64_t table_size;
  const int32_t* rows;
};

// Lists the distinct values of floor(coordinate / stride) by first appearance, followed by zeros,
// and each input row's place in that list. Returns how many there are.
int32_t hash_coordinates(
    const Coordinates&, std::span<const int32_t> stride, int32_t* table, int64_t table_size,
    int32_t* distinct, int32_t* inverse);

// For each output row and offset, the input row at output * stride + offset.
void find_neighbors(
    const HashedCoordinates& inputs, const Coordinates& outputs, std::span<const int32_t> stride,
    const int32_t* offsets, int32_t taps, int32_t* neighbors);

// Row offsets for the neighbours that are present.
void count_neighbors(const int32_t* neighbors, int32_t rows, int32_t taps, int32_t* indptr);

// Lists them by row and then tap, followed by zeros up to `capacity`.
void list_neighbors(
    const int32_t* neighbors, const int32_t* indptr, int32_t rows, int32_t taps, int32_t capacity,
    int32_t* sources, int32_t* tap_of_pair);

}  // namespace sparse::cpu
