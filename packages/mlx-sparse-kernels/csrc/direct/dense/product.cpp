#include "direct/dense/product.h"

#include <atomic>

#include "backend/cpu/runtime/blas.h"
#include "backend/cpu/runtime/thread_pool.h"
#include "backend/cpu/runtime/types.h"

namespace sparse::direct {
namespace {

// In doubles. One task multiplies this many rows by this depth, which stay in its cache. The rows
// are a whole number of tiles for every instruction set.
constexpr int32_t kTaskRows = 144, kFewestTaskRows = 48, kDepth = 256;

// A BLAS gets blocks of this size, and only products of at least this many multiply-adds.
constexpr int32_t kBlasRows = 256, kBlasColumns = 256;
constexpr double kWorkForBlas = 1e5;

// Below this many multiply-adds, a second thread does not pay.
constexpr double kWorkPerThread = 3e5;

using Dgemm = cpu::Gemm<double>;

double* aligned(Buffer<double>& buffer, int64_t size) {
  // Rounded up, so that a buffer grows only a few times.
  double* start = buffer.reserve((size + 8) / 8192 * 8192 + 8192);
  return start + -reinterpret_cast<uintptr_t>(start) % 64 / sizeof(double);
}

// A complex product is a real one: with the parts of each entry in two rows,
// a w^T = [a, i a] [Re w, Im w]^T. These two write the real operands, for columns from `first` on.
template <class T>
Block<double> copy_left(Block<T> a, int32_t rows, int32_t depth, double* out) {
  T* to = reinterpret_cast<T*>(out);
  for (int32_t k = 0; k < depth; ++k) {
    const T* from = a.column(k);
    to = std::copy_n(from, rows, to);
    if constexpr (kIsComplex<T>) {
      to = std::transform(from, from + rows, to, [](T x) { return T(-x.imag(), x.real()); });
    }
  }
  return {out, rows * kParts<T>};
}

template <class T>
void copy_right(
    Block<T> b, BlockDiagonal<T> d, int32_t rows, int32_t first, int32_t depth, Block<double> to) {
  for (int32_t k = 0; k < depth; ++k) {
    double* column = to.column(k * kParts<T>);
    for (int32_t i = 0; i < rows; ++i) {
      const T entry = d.weigh(b, i, first + k);
      column[i] = std::real(entry);
      if constexpr (kIsComplex<T>) column[to.stride + i] = entry.imag();
    }
  }
}

// `a` and `b` are plain columns here. A BLAS cannot write to a packed triangle, so it fills `sums`.
void multiply_by_blas(Dgemm* dgemm, const cpu::TileProduct& p, int32_t b_stride, double* sums) {
  for (int32_t first = 0; first < p.columns; first += kBlasColumns) {
    const int32_t columns = std::min(kBlasColumns, p.columns - first);
    dgemm(
        cpu::kColumnMajor, cpu::kPlain, cpu::kTransposed, p.rows, columns, p.depth, -1, p.a, p.rows,
        p.b + first, b_stride, 0, sums, p.rows);
    for (int32_t j = 0; j < columns; ++j) {
      double* to = p.c.column(first + j);
      const double* from = sums + j * p.rows;
      for (int32_t i = std::max(0, p.diagonal + p.slope * (first + j)); i < p.rows; ++i) {
        to[i] = p.overwrite ? from[i] : to[i] + from[i];
      }
    }
  }
}

template <class Body>
void each_task(int32_t tasks, int threads, Body body) {
  if (threads > 1) return parallel_in_order(tasks, threads, body);
  for (int32_t task = 0; task < tasks; ++task) body(task, 0);
}

}  // namespace

void bind_blas(const std::string& path) {
  Dgemm* dgemm = nullptr;
  cpu::Gemm<float>* sgemm = nullptr;
  if (!path.empty()) {
    const Library library(path);
    library.bind(dgemm, "cblas_dgemm");
    library.bind(sgemm, "cblas_sgemm");
    library.use_one_blas_thread();
  }
  cpu::bound_gemm<double> = dgemm;
  cpu::bound_gemm<float> = sgemm;
}

void parallel_in_order(int64_t tasks, int threads, const std::function<void(int64_t, int)>& body) {
  std::atomic<int64_t> next{0};
  cpu::parallel_for(tasks, threads, [&](int64_t, int worker) { body(next++, worker); });
}

template <class T>
void Multiplier::subtract(const Product<T>& p) {
  if (p.rows == 0 || p.columns == 0 || p.depth == 0) return;
  constexpr int parts = kParts<T>;
  const cpu::DenseKernels& kernels = cpu::dense_kernels();
  const double work = 1.0 * parts * parts * p.rows * p.columns * p.depth;
  const int threads = std::clamp<double>(work / kWorkPerThread, 1, this->threads());
  Dgemm* const dgemm = work >= kWorkForBlas ? cpu::bound_gemm<double>.load() : nullptr;
  // Our tiles give the same bits however the rows are divided. A BLAS may not.
  const bool few_rows = threads > 1 && p.rows * parts < 3 * threads * kTaskRows;
  const int32_t step = (dgemm ? kBlasRows : few_rows ? kFewestTaskRows : kTaskRows) / parts;
  const int32_t tasks = cpu::ceil_div(p.rows, step);
  const int32_t most = cpu::ceil_div(p.depth, cpu::ceil_div(p.depth, kDepth / parts));
  const bool plain = !kIsComplex<T> && !p.d.couplings;

  for (int32_t first = 0; first < p.depth; first += most) {
    const int32_t depth = std::min(most, p.depth - first), wide = depth * parts;
    double* const right = aligned(right_, int64_t{p.columns + kernels.tile_columns} * wide);
    each_task(cpu::ceil_div(p.columns, kTaskRows), threads, [&](int32_t task, int worker) {
      const int32_t j = task * kTaskRows, rows = std::min(kTaskRows, p.columns - j);
      const Block<T> b = p.b.from(j, 0);
      if (dgemm) return copy_right(b, p.d, rows, first, depth, {right + j, p.columns});
      Block<double> from = reals(b.from(0, first));
      if (!plain) {
        from = {aligned(left_[worker], rows * wide), rows};
        copy_right(b, p.d, rows, first, depth, from);
      }
      const double* scales = plain && p.d.diagonal ? reals(p.d.diagonal + first) : nullptr;
      kernels.pack_right(from, rows, wide, scales, right + int64_t{j} * wide);
    });
    each_task(tasks, threads, [&](int32_t task, int worker) {
      const int32_t i = (tasks - 1 - task) * step, rows = std::min(step, p.rows - i);
      const int32_t size = (rows * parts + kernels.tile_rows) * wide;
      const int32_t spare = dgemm ? kBlasRows * kBlasColumns : kIsComplex<T> ? size : 0;
      double* const left = aligned(left_[worker], size + spare);
      const cpu::TileProduct piece{
          .c = reals(p.c.from(i, 0)),
          .a = left,
          .b = right,
          .rows = rows * parts,
          .columns = p.lower ? std::min(p.columns, i + rows) : p.columns,
          .depth = wide,
          .diagonal = p.lower ? -i * parts : 0,
          .slope = p.lower ? parts : 0,
          .overwrite = p.overwrite && first == 0};
      const Block<T> a = p.a.from(i, first);
      if (dgemm) {
        copy_left(a, rows, depth, left);
        return multiply_by_blas(dgemm, piece, p.columns, left + size);
      }
      const Block<double> from = kIsComplex<T> ? copy_left(a, rows, depth, left + size) : reals(a);
      kernels.pack_left(from, piece.rows, wide, nullptr, left);
      kernels.multiply(piece);
    });
  }
}

template void Multiplier::subtract(const Product<double>&);
template void Multiplier::subtract(const Product<Complex>&);

}  // namespace sparse::direct
