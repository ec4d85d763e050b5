// Scales a matrix so that comparing its entries says which make good pivots.
#pragma once

#include "direct/dense/eliminate.h"

namespace sparse::direct {

struct Scaling {
  std::vector<double> factors[2];  // powers of two, for the rows and the columns
  Indices matched;                 // the best column for each row; empty for the diagonal
};

// The same for rows and columns, unless the form is general. A weak diagonal calls for a heaviest
// matching, which also gives the factors unless `plain`. Throws a Failure if there is no matching.
template <class T>
Scaling find_scaling(const Columns&, const T* values, Form, bool plain);

}  // namespace sparse::direct
