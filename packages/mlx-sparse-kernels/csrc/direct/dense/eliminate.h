// The dense step of a multifrontal factorization.
#pragma once

#include "direct/dense/product.h"

namespace sparse::direct {

// All are L D U with unit triangles. `definite` does not pivot; it and `hermitian` have U = L^H.
enum class Form { definite, hermitian, symmetric, general };

inline bool is_hermitian(Form form) {
  return form == Form::definite || form == Form::hermitian;
}

// A general matrix is kept as two lower triangles: its own, and that of its transpose, whose
// diagonal is not used. The other forms need only the first.
inline int sides_of(Form form) {
  return form == Form::general ? 2 : 1;
}

// The entries on and below the diagonal.
inline int64_t trapezoid_size(int64_t rows, int64_t columns) {
  return columns * rows - columns * (columns - 1) / 2;
}

template <class T>
Block<T> trapezoid(T* data, int32_t rows) {
  return {data, rows - 1, 1};
}

// The leading rows and columns of a frontal matrix: those that are fully summed.
template <class T>
struct Front {
  Block<T> sides[2];  // the same one twice, unless the form is general
  int32_t size = 0, summed = 0;
  Indices labels;  // the unknown of each summed row, and then in a general form of each column

  // The first `pivots` columns of the sides are L and U^T. The rest are left for a later front.
  int32_t pivots = 0;
  std::vector<T> diagonal, couplings;  // as in BlockDiagonal

  const int32_t* labels_of(int side) const {
    return labels.data() + side * (labels.size() - summed);
  }
  BlockDiagonal<T> d(Form form) const {
    return {diagonal.data(), couplings.empty() ? nullptr : couplings.data(), is_hermitian(form)};
  }
};

// The inverse of [[a, mirror(b)], [b, c]], where b is not zero.
template <class T>
struct PairInverse {
  // Dividing by b first keeps the determinant in range.
  PairInverse(T a, T b, T mirrored, T c) {
    const T first = a / mirrored, last = c / b, factor = T{1} / (times(first, last) - T{1});
    top_left = times(last, factor) / mirrored;
    bottom_right = times(first, factor) / b;
    top_right = -factor / b;
    bottom_left = -factor / mirrored;
  }
  T top_left, top_right, bottom_left, bottom_right;
};

// Eliminates every summed unknown whose multipliers stay below 1 / threshold. Throws a Failure if
// the matrix is singular, or not positive in the definite form.
template <class T>
void eliminate(Front<T>&, Form, double threshold, Multiplier&, Buffer<T>& scratch);

// Writes -L D U for the rows and columns that are not summed, as one triangle for each side.
template <class T>
void write_update(const Front<T>&, Form, Multiplier&, T* update);

}  // namespace sparse::direct
