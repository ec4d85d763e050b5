#include "backend/cpu/numeric/rows.h"

#include <algorithm>
#include <cstring>

#include "backend/cpu/runtime/thread_pool.h"

namespace sparse::cpu {
namespace {

// What one element costs, in the pool's multiply-adds.
constexpr double kElementCost = 2;

// The gradients of a weight and a bias have sums of their own for each run of this many rows.
constexpr int64_t kSummedRows = 128;

// Finds the longest runs of rows that are evenly spaced in both operands.
struct RowRuns {
  explicit RowRuns(const RowOperands& in) : in(in), rows(count_of(in.batch)) {
    for (int axis = -2; axis >= -1 - std::ssize(in.batch); --axis) {
      const auto stride = [&](const Operand& a) {
        return -axis <= std::ssize(a.shape) && a.extent(axis) > 1 ? a.stride(axis) : 0;
      };
      const int64_t extent = in.batch.end()[axis + 1];
      if (extent <= 1) continue;
      if (length == 1) x_step = stride(in.x), cotangent_step = stride(in.cotangent);
      if (stride(in.x) != x_step * length || stride(in.cotangent) != cotangent_step * length) break;
      length *= extent;
    }
  }

  bool is_contiguous() const {
    const auto joins = [&](int64_t step) { return rows == 1 || step == width; };
    return length == rows && joins(x_step) && (!in.cotangent.data || joins(cotangent_step));
  }

  void run(int64_t begin, int64_t end, void* sums = nullptr) const {
    for (int64_t count; begin < end; begin += count) {
      count = std::min(end - begin, length - begin % length);
      in.kernel(
          {{in.x.member(in.batch, begin), x_step},
           {in.cotangent.member(in.batch, begin), cotangent_step},
           in.weight,
           in.bias,
           in.eps,
           count,
           width,
           in.out + begin * width * in.x.value_size,
           sums});
    }
  }

  RowOperands in;
  int64_t rows, width = in.x.extent(-1), length = 1, x_step = 0, cotangent_step = 0;
};

}  // namespace

Task map_rows(const RowOperands& in) {
  return [runs = RowRuns(in)] {
    parallel_ranges(runs.rows, kElementCost * runs.width, [&](int64_t begin, int64_t end) {
      runs.run(begin, end);
    });
  };
}

Task map_elements(const RowOperands& in) {
  if (!RowRuns(in).is_contiguous()) return map_rows(in);
  return [=] {
    // Cut at whole vectors, so that each element meets the same code for any number of threads.
    constexpr int64_t kPiece = 64;
    const int64_t size = count_of(in.batch) * in.x.extent(-1);
    parallel_ranges(ceil_div(size, kPiece), kElementCost * kPiece, [&](int64_t begin, int64_t end) {
      const int64_t skipped = begin * kPiece * in.x.value_size;
      in.kernel(
          {.x = {in.x.data + skipped, 0},
           .cotangent = {in.cotangent.data ? in.cotangent.data + skipped : nullptr, 0},
           .rows = 1,
           .width = std::min(end * kPiece, size) - begin * kPiece,
           .out = in.out + skipped});
    });
  };
}

Task layer_norm_gradient(
    const RowOperands& in, const Kernels& kernels, char* dweight, char* dbias, Scratch& scratch) {
  const RowRuns runs(in);
  const int64_t count = ceil_div(runs.rows, kSummedRows), bytes = runs.width * kernels.real_size;
  const Pieces sums = scratch.take_pieces(2.0 * bytes, count);
  return [=, &kernels] {
    parallel_ranges(count, kElementCost * kSummedRows * runs.width, [&](int64_t i, int64_t end) {
      for (; i < end; ++i) {
        std::memset(sums[i], 0, 2 * bytes);
        runs.run(i * kSummedRows, std::min(runs.rows, (i + 1) * kSummedRows), sums[i]);
      }
    });
    const int64_t stride = sums.stride / kernels.real_size;
    kernels.sum_partials(sums.start, count, stride, runs.width, dweight);
    kernels.sum_partials(sums.start + (count ? bytes : 0), count, stride, runs.width, dbias);
  };
}

}  // namespace sparse::cpu
