// Incomplete LU that drops small entries and pivots (Saad's ILUTP, by columns).
#pragma once

#include "direct/base/backend.h"

namespace sparse::direct {

struct DropRules {
  double tolerance;        // relative to columns that are scaled to about one
  double fill_factor;      // the most entries in the factors, over those of the matrix
  double pivot_threshold;  // the diagonal is kept if it is this much of its column's largest entry
};

// L U is near A[rows, columns]. L stores its diagonal of ones, and neither has sorted rows.
template <class T>
struct ThresholdFactors {
  struct Triangle : Columns {
    std::vector<T> values;
  };
  Triangle lower, upper;
  Indices rows, columns;
};

// Throws a Failure if a value is not finite, or if no order puts nonzeros all along the diagonal.
template <class T>
ThresholdFactors<T> threshold_lu(const Columns& a, const T* values, const DropRules&);

}  // namespace sparse::direct
