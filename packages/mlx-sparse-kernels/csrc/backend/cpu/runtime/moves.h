// Copying values to new places, with no arithmetic.
#pragma once

#include <cstdint>

namespace sparse::cpu {

// With `sources` alone, result i is value sources[i], or zero if that is negative. With `offsets`
// too, run r of the results starts at offsets[r] and copies the values from sources[r] on. With
// `offsets` alone, it repeats value r.
struct Moves {
  const int32_t* sources;
  const int32_t* offsets;
  int64_t runs;
  int64_t count;     // of results
  int64_t readable;  // values that may be read even if none is wanted
};

// For values of 1, 2, 4 or 8 bytes.
void move_values(const Moves&, const void* values, int value_size, void* out);

// Gives each result of run r the number first + r.
void number_runs(const int32_t* offsets, int64_t runs, int32_t first, int32_t* out);

// Copies indices, and adds `by` to each.
void copy_shifted(const int32_t* indices, int64_t count, int32_t by, int32_t* out);

// Returns false if a value is too large for float32.
bool narrow_values(const double* values, int64_t count, float* out);

// Moves as a pattern: offsets for the results, and the source of each that has one.
void list_offsets(const Moves&, int32_t* indptr);
void list_sources(const Moves&, int32_t* sources);

}  // namespace sparse::cpu
