#include "backend/cpu/numeric/multigrid.h"

#include "backend/cpu/runtime/thread_pool.h"
#include "backend/cpu/structure/interpolation.h"

namespace sparse::cpu {
namespace {

// Up to this length, one plain pass finds both a row's sum and its diagonal soonest.
constexpr int32_t kShortRow = 12;

// Four sums, so that one addition need not wait for the last.
template <class Term>
double sum_over_row(const Compressed& a, int64_t row, Term term) {
  double sums[4] = {};
  int32_t p = a.indptr[row];
  const int32_t stop = a.indptr[row + 1];
  for (; stop - p >= 4; p += 4) {
    for (int i = 0; i < 4; ++i) sums[i] += term(p + i);
  }
  for (; p < stop; ++p) sums[0] += term(p);
  return (sums[0] + sums[1]) + (sums[2] + sums[3]);
}

}  // namespace

template <class T>
void row_norms(const Compressed& a, const T* values, T* weights, T* diagonal, T* norms) {
  const double cost = 1 + a.size / (a.rows + 1.0);
  parallel_ranges(weights ? a.rows : 0, cost, [&](int64_t begin, int64_t end) {
    for (int64_t row = begin; row < end; ++row) {
      diagonal[row] = element_of(a, values, row, row);
      weights[row] = diagonal[row] == 0 ? 1 : 1 / std::sqrt(std::abs(diagonal[row]));
    }
  });
  const auto plain = [&](int32_t p) { return std::abs(values[p]); };
  const auto weighted = [&](int32_t p) { return plain(p) * weights[a.indices[p]]; };
  parallel_ranges(a.rows, cost, [&](int64_t begin, int64_t end) {
    for (int64_t row = begin; row < end; ++row) {
      const int32_t first = a.indptr[row], stop = a.indptr[row + 1];
      double sum = 0;
      if (weights) {
        sum = sum_over_row(a, row, weighted) / weights[row];
      } else if (stop - first > kShortRow) {
        sum = sum_over_row(a, row, plain);
        diagonal[row] = element_of(a, values, row, row);
      } else {
        int32_t at = first;
        for (int32_t p = first; p < stop; ++p) sum += plain(p), at += a.indices[p] < row;
        diagonal[row] = at < stop && a.indices[at] == row ? values[at] : 0;
      }
      norms[row] = diagonal[row] < 0 ? -sum : sum;
    }
  });
}

template <class T>
void finish_relaxation(
    int64_t rows, int64_t width, T weight, const T* b, const T* scale, const T* base, T* product) {
  parallel_ranges(rows, width / 2.0, [=](int64_t begin, int64_t end) {
    const auto finish = [=](int64_t row, int64_t i) {
      const T step = (scale ? weight * scale[row] : weight) * ((b ? b[i] : 0) - product[i]);
      product[i] = base ? base[i] + step : step;
    };
    if (width == 1) {
      for (int64_t row = begin; row < end; ++row) finish(row, row);
      return;
    }
    for (int64_t row = begin; row < end; ++row) {
      for (int64_t i = row * width; i < (row + 1) * width; ++i) finish(row, i);
    }
  });
}

#define INSTANTIATE(T)                                              \
  template void row_norms(const Compressed&, const T*, T*, T*, T*); \
  template void finish_relaxation(int64_t, int64_t, T, const T*, const T*, const T*, T*);
INSTANTIATE(float)
INSTANTIATE(double)

}  // namespace sparse::cpu
