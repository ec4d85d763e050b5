#include "backend/cpu/numeric/host_matrix.h"

#include <algorithm>
#include <atomic>

#include "backend/cpu/numeric/double_pairs.h"
#include "backend/cpu/numeric/products.h"
#include "backend/cpu/runtime/thread_pool.h"
#include "backend/cpu/structure/spmv_plan.h"

namespace sparse::cpu {
namespace {

constexpr int64_t kLeastMeanRow = 32, kMostRuns = 32, kLeastRunEntries = 32768, kAhead = 1024;

// Null if any would change.
template <class To, class From>
std::unique_ptr<To[]> narrowed(const From* from, int64_t size) {
  std::unique_ptr<To[]> to(new To[size]);
  std::atomic<bool> exact{true};
  parallel_ranges(size, 1, [&](int64_t begin, int64_t end) {
    if (!exact) return;
    int changed = 0;
    for (int64_t p = begin; p < end; ++p) changed |= (to[p] = static_cast<To>(from[p])) != from[p];
    if (changed) exact = false;
  });
  return exact ? std::move(to) : nullptr;
}

}  // namespace

HostMatrix::HostMatrix(const Compressed& pattern, const double* values)
    : pattern_(pattern),
      values_(values),
      plan_(std::make_shared<SpmvPlan>()),
      sliced_(sliced(pattern, values)) {
  const int64_t used = pattern.indptr[pattern.rows];
  const int64_t count = std::clamp<int64_t>(
      used / std::max(kLeastRunEntries, 32 * int64_t{pattern.columns}), 2, kMostRuns);
  for (int64_t run = 0; run < count; ++run) {
    const int32_t* end = pattern.indptr + pattern.rows;
    runs_.push_back(std::lower_bound(pattern.indptr, end, used * run / count) - pattern.indptr);
  }
  runs_[0] = 0;
  runs_.push_back(pattern.rows);
  if (used >= kLeastMeanRow * pattern.rows && pattern.columns <= 65536) {
    short_indices_ = narrowed<uint16_t>(pattern.indices, used);
    short_values_ = narrowed<float>(values, used);
  }
}

template <class Body>
void HostMatrix::with_entries(Body body) const {
  if (!short_indices_) return body(pattern_.indices, values_);
  short_values_ ? body(short_indices_.get(), short_values_.get())
                : body(short_indices_.get(), values_);
}

void HostMatrix::multiply(const double* x, double* out) const {
  const int32_t* indptr = pattern_.indptr;
  if (pattern_.size == 0) return void(std::fill_n(out, pattern_.rows, 0.0));
  if (sliced_) return sliced_->multiply(x, out);
  if (short_values_) {
    return with_entries([&](const auto* indices, const auto* values) {
      parallel_ranges(
          pattern_.rows, 1.0 * pattern_.size / pattern_.rows, [&](int64_t row, int64_t end) {
            for (; row < end; ++row)
              out[row] = row_times(indices, values, indptr[row], indptr[row + 1], x);
          });
    });
  }
  spmv_now(pattern_, ValueType::float64, values_, x, plan_, out);
}

void HostMatrix::scatter(const double* x, bool gram, double* out) const {
  const int32_t* indptr = pattern_.indptr;
  const int64_t count = std::ssize(runs_) - 1, columns = pattern_.columns;
  const std::unique_ptr<double[]> partials(new double[(count - 1) * columns]);
  with_entries([&](const auto* indices, const auto* values) {
    parallel_for(count, threads_for(pattern_.size), [&](int64_t run, int) {
      double* const sums = run ? partials.get() + (run - 1) * columns : out;
      std::fill_n(sums, columns, 0.0);
      for (int32_t row = runs_[run]; row < runs_[run + 1]; ++row) {
        const int64_t begin = indptr[row], end = indptr[row + 1];
        // Reading each row twice hides the stream of entries from the processor's prefetcher.
        for (int64_t p = begin; p < std::min(end, begin + kAhead); p += 16) {
          __builtin_prefetch(indices + p + kAhead), __builtin_prefetch(values + p + kAhead);
        }
        const double factor = gram ? row_times(indices, values, begin, end, x) : x[row];
        int64_t p = begin;
        for (; p + 4 <= end; p += 4) {
          const DoublePair low = factor * pair_at(values + p),
                           high = factor * pair_at(values + p + 2);
          sums[indices[p]] += low[0], sums[indices[p + 1]] += low[1];
          sums[indices[p + 2]] += high[0], sums[indices[p + 3]] += high[1];
        }
        for (; p < end; ++p) sums[indices[p]] += factor * values[p];
      }
    });
  });
  parallel_ranges(columns, count / 4.0, [&](int64_t begin, int64_t end) {
    for (int64_t run = 0; run + 1 < count; ++run) {
      for (int64_t j = begin; j < end; ++j) out[j] += partials[run * columns + j];
    }
  });
}

void HostMatrix::scatter_block(const double* x, int64_t width, double* out) const {
  constexpr int64_t kStrip = 8;
  struct alignas(kCacheLine) Strip {
    DoublePair pairs[kStrip / 2];
  };
  const int32_t* indptr = pattern_.indptr;
  with_entries([&](const auto* indices, const auto* values) {
    const int threads = threads_for(1.0 * pattern_.size * width);
    parallel_for(ceil_div(width, kStrip), threads, [&](int64_t strip, int) {
      const int64_t first = strip * kStrip;
      const size_t bytes = std::min(kStrip, width - first) * sizeof(double);
      std::vector<Strip> sums(pattern_.columns);
      for (int64_t row = 0; row < pattern_.rows; ++row) {
        Strip padded{};
        std::memcpy(&padded, x + row * width + first, bytes);
        const Strip factors = padded;
        for (int64_t p = indptr[row], end = indptr[row + 1]; p < end; ++p) {
          Strip& sum = sums[indices[p]];
          const double value = values[p];
#pragma GCC unroll 4
          for (int i = 0; i < kStrip / 2; ++i) sum.pairs[i] += value * factors.pairs[i];
        }
      }
      for (int64_t j = 0; j < pattern_.columns; ++j)
        std::memcpy(out + j * width + first, &sums[j], bytes);
    });
  });
}

}  // namespace sparse::cpu
