// Puts large entries on the diagonal (Duff and Koster, 2001).
#pragma once

#include "direct/base/backend.h"

namespace sparse::direct {

// With row i times 2^row_exponents[i] and column j times 2^column_exponents[j], the matched entries
// have size one and no entry is larger. Along a chain the exponents may grow beyond any double's.
struct Matching {
  Indices columns;  // the one matched with each row
  std::vector<double> row_exponents, column_exponents;
};

// The matching with the largest product of `sizes`, which has one for each entry. Throws a singular
// Failure if every product is zero.
Matching heaviest_matching(const Columns&, const std::vector<double>& sizes);

}  // namespace sparse::direct
