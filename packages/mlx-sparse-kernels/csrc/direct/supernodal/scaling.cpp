#include "direct/supernodal/scaling.h"

#include "direct/ordering/matching.h"

namespace sparse::direct {
namespace {

// A diagonal is weak if, after scaling, an entry is less than this times the largest of its column.
constexpr double kWeakDiagonal = 0.05;

// A matching's exponents can grow along a chain until solutions would overflow.
constexpr double kLargestExponent = 400;

// About size^(-1 / root), or one for zero.
double reciprocal(double size, int root = 1) {
  return size == 0 ? 1 : std::ldexp(1.0, std::clamp(-std::ilogb(size) / root, -1022, 1022));
}

}  // namespace

template <class T>
Scaling find_scaling(const Columns& a, const T* values, Form form, bool plain) {
  const int32_t n = a.size();
  Scaling result{{std::vector<double>(n), std::vector<double>(n)}};
  std::vector<double>&rows = result.factors[0], &columns = result.factors[1];
  std::vector<double> diagonal(n);
  for (int32_t j = 0; j < n; ++j) {
    if (const int32_t p = a.find(j, j); p >= 0) diagonal[j] = magnitude(values[p]);
  }
  if (form == Form::general) {
    for (int32_t p = 0; p < a.entries(); ++p) {
      rows[a.rows[p]] = std::max(rows[a.rows[p]], magnitude(values[p]));
    }
    for (double& row : rows) row = reciprocal(row);
  } else {
    for (int32_t j = 0; j < n; ++j) rows[j] = columns[j] = reciprocal(diagonal[j], 2);
    if (form == Form::definite) return result;
  }
  const auto largest_in = [&](int32_t j) {
    double largest = 0;
    for (int32_t p = a.starts[j]; p < a.starts[j + 1]; ++p) {
      largest = std::max(largest, magnitude(values[p]) * rows[a.rows[p]]);
    }
    return largest;
  };
  bool weak = false;
  for (int32_t j = 0; j < n; ++j) {
    const double largest = largest_in(j);
    weak |= diagonal[j] * rows[j] <= kWeakDiagonal * largest;
    if (form == Form::general) columns[j] = reciprocal(largest);
  }
  if (!weak) return result;

  std::vector<double> sizes(a.entries());
  std::transform(values, values + a.entries(), sizes.begin(), magnitude<T>);
  Matching matching = heaviest_matching(a, sizes);
  std::vector<double>&left = matching.row_exponents, &right = matching.column_exponents;
  bool in_range = !plain;
  for (int32_t j = 0; j < n; ++j) {
    if (form != Form::general) left[j] = right[j] = (left[j] + right[j]) / 2;
    in_range &= std::max(std::abs(left[j]), std::abs(right[j])) < kLargestExponent;
  }
  if (in_range) {
    const auto power = [](double exponent) { return std::ldexp(1.0, std::lround(exponent)); };
    std::ranges::transform(left, rows.begin(), power);
    std::ranges::transform(right, columns.begin(), power);
  } else if (form != Form::general) {
    std::ranges::fill(rows, 1);
    for (int32_t j = 0; j < n; ++j) columns[j] = reciprocal(largest_in(j), 2);
    rows = columns;
  }
  if (!std::ranges::is_sorted(matching.columns)) result.matched = std::move(matching.columns);
  return result;
}

template Scaling find_scaling(const Columns&, const double*, Form, bool);
template Scaling find_scaling(const Columns&, const Complex*, Form, bool);

}  // namespace sparse::direct
