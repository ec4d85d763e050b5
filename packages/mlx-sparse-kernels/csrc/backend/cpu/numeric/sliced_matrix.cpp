#include "backend/cpu/numeric/sliced_matrix.h"

#include <algorithm>
#include <array>
#include <numeric>
#include <vector>

#include "backend/cpu/numeric/double_pairs.h"
#include "backend/cpu/runtime/thread_pool.h"
#include "backend/cpu/structure/spmv_plan.h"

namespace sparse::cpu {
namespace {

constexpr int32_t kSliceRows = 8, kWindowRows = 2048, kLongestSliced = 64, kMostMeanRow = 32;

template <class Index, class Value>
class Window {
 public:
  Window() = default;
  Window(const Compressed& pattern, const double* values, int32_t begin, int32_t end) {
    const int32_t* indptr = pattern.indptr;
    const auto length_of = [=](int32_t row) { return indptr[row + 1] - indptr[row]; };
    const auto key_of = [=](int32_t row) { return std::min(length_of(row), kLongestSliced + 1); };
    std::array<int32_t, kLongestSliced + 3> starts{};
    for (int32_t row = begin; row < end; ++row) ++starts[key_of(row) + 1];
    std::partial_sum(starts.begin(), starts.end(), starts.begin());
    rows_.resize(end - begin);
    for (int32_t row = begin; row < end; ++row) rows_[starts[key_of(row)]++] = row;

    indices_.resize(indptr[end] - indptr[begin]), values_.resize(indices_.size());
    for (int32_t at = 0, to = 0; at < end - begin;) {
      const int32_t length = length_of(rows_[at]);
      const bool whole = length <= kLongestSliced && at + kSliceRows <= starts[length];
      const int32_t height = whole ? kSliceRows : 1;
      slices_.push_back({length, whole});
      for (int32_t p = 0; p < length; ++p) {
        for (int32_t i = 0; i < height; ++i, ++to) {
          const int32_t from = indptr[rows_[at + i]] + p;
          indices_[to] = pattern.indices[from], values_[to] = values[from];
        }
      }
      at += height;
    }
  }

  void multiply(const double* x, double* out) const {
    const int32_t* row = rows_.data();
    const Index* indices = indices_.data();
    const Value* values = values_.data();
    for (const auto [length, whole] : slices_) {
      const int64_t count = whole ? int64_t{length} * kSliceRows : length;
      if (whole) {
        DoublePair sums[kSliceRows / 2] = {};
        for (int64_t p = 0; p < count; p += kSliceRows) {
          add_four_terms(indices + p, values + p, x, sums);
          add_four_terms(indices + p + 4, values + p + 4, x, sums + 2);
        }
#pragma GCC unroll 8
        for (int i = 0; i < kSliceRows; ++i) out[*row++] = sums[i / 2][i % 2];
      } else {
        out[*row++] = row_times(indices, values, 0, count, x);
      }
      indices += count, values += count;
    }
  }

 private:
  // Not whole: one row, which is long or was left over.
  struct Slice {
    int32_t length;
    bool whole;
  };

  std::vector<Slice> slices_;
  std::vector<int32_t> rows_;
  std::vector<Index> indices_;
  std::vector<Value> values_;
};

template <class Index, class Value>
class Windows final : public SlicedMatrix {
 public:
  Windows(const Compressed& pattern, const double* values)
      : work_(1.0 * pattern.indptr[pattern.rows] + pattern.rows),
        windows_(ceil_div(pattern.rows, kWindowRows)) {
    parallel_for(windows_.size(), threads_for(4 * work_), [&](int64_t window, int) {
      const int64_t begin = window * kWindowRows;
      const int32_t end = std::min<int64_t>(begin + kWindowRows, pattern.rows);
      windows_[window] = {pattern, values, static_cast<int32_t>(begin), end};
    });
  }

  void multiply(const double* x, double* out) const override {
    parallel_for(windows_.size(), threads_for(work_), [&](int64_t window, int) {
      windows_[window].multiply(x, out);
    });
  }

 private:
  double work_;
  std::vector<Window<Index, Value>> windows_;
};

template <class Index>
std::unique_ptr<const SlicedMatrix> with_indices(const Compressed& pattern, const double* values) {
  const auto is_single = [](double value) { return static_cast<float>(value) == value; };
  if (std::all_of(values, values + pattern.indptr[pattern.rows], is_single)) {
    return std::make_unique<Windows<Index, float>>(pattern, values);
  }
  return std::make_unique<Windows<Index, double>>(pattern, values);
}

}  // namespace

std::unique_ptr<const SlicedMatrix> sliced(const Compressed& pattern, const double* values) {
  const int64_t used = pattern.indptr[pattern.rows];
  if (used == 0 || used >= int64_t{kMostMeanRow} * pattern.rows) return nullptr;
  if (!has_unrelated_rows(pattern)) return nullptr;
  return pattern.columns <= 65536 ? with_indices<uint16_t>(pattern, values)
                                  : with_indices<int32_t>(pattern, values);
}

}  // namespace sparse::cpu
