// The vector kernels of sparse times one real column.
//
// `piece` and `planned` add a row's terms in the same order, so a product has the same bits with a
// plan as without one.
#pragma once

#include "backend/cpu/runtime/kernels.h"

namespace sparse::cpu {

// A longer row is summed in segments of this length, which can run in parallel and lose less to
// rounding than one long sum.
constexpr int32_t kLongRow = kMaxPiece / 2;

// The most lanes in a vector. A planned row has that many values after its last, which may be read.
constexpr int kMostLanes = 16;

// At least kMostLanes rows, each of which lies one column to the right of the one before.
struct StencilRun {
  int32_t row, rows;
  int32_t first, length;  // where the values start, and the entries of each row
};

// Consecutive columns, gathered by one copy of kRunWidth values. The next copy overwrites the
// excess.
constexpr int kRunWidth = 8;
struct ColumnRun {
  int32_t column, target;
};

// A row whose values start at `first`, and whose part of x was gathered to `source`.
struct GatheredRow {
  int32_t row, first;
  uint16_t source, length;
};

// How many of each list's items to take next. They gather at most kMaxPiece values of x, either by
// runs or by single columns.
struct PlanStep {
  int32_t stencils, runs, singles, rows;
};

struct PlanLists {
  const PlanStep* steps;
  int64_t step_count;
  const StencilRun* stencils;
  const int32_t* columns;  // in each step, those of each stencil's first row, then the single ones
  const ColumnRun* runs;
  const GatheredRow* rows;
};

// Indices as offsets from one column. Those of a piece start at `offsets`, unless that is null.
struct NarrowIndices {
  const uint16_t* offsets;
  int32_t base;
};

struct SpmvKernels {
  void (*piece)(const SpmmPiece&, NarrowIndices);
  // For a contiguous x and values in the order of the rows. Null for the half types.
  void (*planned)(const PlanLists&, const void* values, const void* x, void* out);
  // For a contiguous x and a pattern that `suits_scan`. Null but for float32 with AVX-512.
  void (*scan)(const SpmmPiece&);
};

}  // namespace sparse::cpu
