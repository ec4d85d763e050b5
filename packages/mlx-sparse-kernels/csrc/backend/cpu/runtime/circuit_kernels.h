// The vector kernels that factor several matrices with the same pivots, one in each lane.
#pragma once

#include <cstdint>

namespace sparse::cpu {

// The same for every instruction set. A "number" below is a double for each lane, or two such rows
// for the parts of a complex number. Arrays of numbers start on a cache line.
constexpr int kCircuitLanes = 8;

// The terms of one column: those of L, and those above the diagonal, which are in U up to
// `upper_end`. A term of U depends only on those before it.
struct CircuitColumn {
  int32_t lower, lower_end, upper, upper_end, above_end;
};

// See direct::Layout. Rows and columns are numbered by their pivots.
struct CircuitPattern {
  int32_t size, entries, terms;
  const int32_t *row_order, *column_order;
  const int32_t *term_rows, *term_columns;
  const CircuitColumn* columns;
  // The entries of the matrix, by column.
  const int32_t *column_starts, *entry_rows, *entry_columns;
  // For each value in the order in which they are given: its row, and its place among the entries.
  const int32_t *given_rows, *given_places;
};

struct CircuitGroup {
  const CircuitPattern& pattern;
  double* factors;  // terms + 2 * size numbers
  double* entries;  // a number for each; `solve` reads them only to refine
  double* scratch;  // kCircuitScratch * size numbers
};
constexpr int kCircuitScratch = 4;

using PerLane = double[kCircuitLanes];

// Sizes are those of the matrix with its rows scaled.
struct CircuitMeasures {
  // The largest term of L U over its column's size. NaN if a value is not finite or a pivot is
  // zero.
  PerLane growth;
  PerLane multiplier;  // the largest in L
  // The least pivot: over its column's size, and unscaled over the largest entry.
  PerLane relative_pivot, absolute_pivot;
};

// For one scalar type. No lane affects another.
struct CircuitKernels {
  // Takes the values of a matrix for each lane.
  void (*factor)(const CircuitGroup&, const double* const* matrices, CircuitMeasures&);
  // These need the scratch as `factor` left it, and give NaN on overflow.
  using Check = void(const CircuitGroup&, PerLane out);
  Check* backward_error;        // the larger of a plain and a transposed trial solve's
  Check* inverse_norm_bound;    // for the infinity norm, with the columns scaled too
  Check* distance_to_singular;  // about the least relative change of the entries that gets there
  // Overwrites a vector for each lane where `x` is not null.
  void (*solve)(const CircuitGroup&, double* const* x, const bool* refine, bool transposed);
  // Writes the pivots of one lane, for the unscaled matrix.
  void (*pivots)(const CircuitGroup&, int lane, double* out);
};

// Those of the instruction set in use.
const CircuitKernels& circuit_kernels(bool complex);

}  // namespace sparse::cpu
