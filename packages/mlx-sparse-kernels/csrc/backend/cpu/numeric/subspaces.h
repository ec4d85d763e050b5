// The dense work of the eigenvalue solvers, in double precision. It runs at once and in place,
// because a restart is decided on the host and a basis is too large to copy at each step.
#pragma once

#include <cstdint>

namespace sparse::cpu {

// `count` vectors of `size` elements, one after another.
struct Basis {
  double* data;
  int count;
  int64_t size;

  double* operator[](int64_t row) const { return data + row * size; }
};

// Takes from w its components along the basis, which are its inner products with `dual`, and writes
// its direction to `unit`. Writes the components to `out`, and then the length. Those before
// `first` are expected to be rounding errors, and any that is below `negligible` times the length
// is left.
void orthogonalize(
    Basis basis, Basis dual, int first, double negligible, double* w, double* unit, double* out);

// Overwrites the first `kept` vectors with the row-major (kept, count) weights times the basis.
void combine_rows(const double* weights, int kept, Basis basis);

}  // namespace sparse::cpu
