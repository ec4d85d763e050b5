// Builds the plans that ops/relation_plans.h describes.
#pragma once

#include "backend/cpu/runtime/types.h"

namespace sparse::cpu {

struct Pairs {
  Entries entries;
  bool transposed;
  const int32_t* taps;
  int32_t tap_count;

  int32_t rows() const { return transposed ? entries.columns : entries.rows; }
};

struct RowTiles {
  int32_t height;  // of a tile; at most 64
  int32_t *rows, *first_steps, *steps, *sources, *places;
};

int64_t tiling_scratch_bytes(const Pairs&);
void tile_rows(const Pairs&, char* scratch, const RowTiles& out);

// Pairs of one tap keep their order.
void sort_by_tap(const Pairs&, int32_t* starts, int32_t* rows);

}  // namespace sparse::cpu
