#include "backend/cpu/numeric/subspaces.h"

#include <algorithm>
#include <cmath>
#include <memory>
#include <vector>

#include "backend/cpu/runtime/basis_kernels.h"
#include "backend/cpu/runtime/instruction_sets.h"
#include "backend/cpu/runtime/thread_pool.h"

namespace sparse::cpu {
namespace {

// A pass that shortens a vector by more than this leaves rounding errors that need another.
constexpr double kShrinkage = 0.5;
constexpr int kMostPasses = 4;

const BasisKernels& basis_kernels() {
  return vector_kernels<BasisKernels>(ValueType::float64);
}

// Sums over pieces of the columns. The pieces depend on the size alone, so no sum depends on the
// number of threads. Every pass has the same threads, so a piece stays in one core's cache.
class PieceSums {
 public:
  PieceSums(int64_t size, int count)
      : size_(size),
        piece_(std::clamp<int64_t>(round_up(size / 8, 64), 256, 2048)),
        pieces_(ceil_div(size, piece_)),
        stride_(round_up(count + 1, 16)),
        threads_(threads_for(size * (4 + count / 2.0))),
        partials_(new double[pieces_ * stride_]) {}

  // body(first column, columns, where its `count` sums go)
  template <class Body>
  void run(int count, double* totals, Body body) {
    parallel_for(pieces_, threads_, [&](int64_t piece, int) {
      const int64_t at = piece * piece_;
      body(at, std::min(piece_, size_ - at), partials_.get() + piece * stride_);
    });
    std::fill_n(totals, count, 0.0);
    for (int64_t piece = 0; piece < pieces_; ++piece) {
      for (int i = 0; i < count; ++i) totals[i] += partials_[piece * stride_ + i];
    }
  }

 private:
  int64_t size_, piece_, pieces_, stride_;
  int threads_;
  std::unique_ptr<double[]> partials_;
};

}  // namespace

void orthogonalize(
    Basis basis, Basis dual, int first, double negligible, double* w, double* unit, double* out) {
  const BasisKernels& kernels = basis_kernels();
  const int count = basis.count;
  PieceSums sums(basis.size, count);
  std::vector<const double*> duals(count), chosen;
  std::vector<double> found(count + 1), factors;
  for (int i = 0; i < count; ++i) duals[i] = dual[i];
  std::fill_n(out, count, 0.0);

  const auto choose = [&](int from, double least) {
    chosen.clear(), factors.clear();
    for (int i = from; i < count; ++i) {
      if (std::abs(found[i]) <= least) continue;
      chosen.push_back(basis[i]), factors.push_back(found[i]);
      out[i] += found[i];
    }
  };
  const auto subtract = [&](int64_t at, int64_t size) {
    return kernels.subtract(chosen.data(), factors.data(), chosen.size(), at, size, w);
  };

  sums.run(count - first, found.data() + first, [&](int64_t at, int64_t size, double* to) {
    kernels.dots(duals.data() + first, count - first, at, size, w, to);
  });
  choose(first, 0);
  double length = 0;
  for (int pass = 1; pass < kMostPasses; ++pass) {
    sums.run(count + 1, found.data(), [&](int64_t at, int64_t size, double* to) {
      to[count] = subtract(at, size);
      kernels.dots(duals.data(), count, at, size, w, to);
    });
    const double before = length = std::sqrt(found[count]);
    choose(0, negligible * before);
    if (chosen.empty()) break;
    sums.run(1, &length, [&](int64_t at, int64_t size, double* to) { *to = subtract(at, size); });
    length = std::sqrt(length);
    if (!(length < kShrinkage * before)) break;
    chosen.clear();
  }
  out[count] = length;
  sums.run(0, out, [&](int64_t at, int64_t size, double*) {
    kernels.scale(w + at, size, length > 0 ? 1 / length : 0, unit + at);
  });
}

void combine_rows(const double* weights, int kept, Basis basis) {
  const int count = basis.count;
  const BasisKernels& kernels = basis_kernels();
  const int threads = threads_for(basis.size * (kept * (count / 16.0)));
  std::vector<double> copies(threads * count * kCombinedColumns);
  parallel_for(ceil_div(basis.size, kCombinedColumns), threads, [&](int64_t piece, int worker) {
    const int64_t at = piece * kCombinedColumns;
    kernels.combine(
        weights, kept, count, basis.data + at, basis.size,
        std::min(kCombinedColumns, basis.size - at),
        copies.data() + worker * count * kCombinedColumns);
  });
}

}  // namespace sparse::cpu
