// Compiled once for each instruction set, which INSTRUCTION_SET names.
#include "backend/cpu/runtime/basis_kernels.h"
#include "backend/cpu/runtime/instruction_sets.h"
#include "backend/cpu/simd/vector.h"

namespace sparse::cpu {
namespace {

constexpr int N = kLanes<double>;
using Doubles = Vec<double, N>;

// Rows that are read together, which share the loads of w.
constexpr int kRowGroup = 6;

void dots(
    const double* const* rows, int count, int64_t at, int64_t size, const double* w, double* out) {
  const int64_t end = at + size;
  for (int first = 0; first < count; first += kRowGroup) {
    with_count<kRowGroup>(lesser(kRowGroup, count - first), [&]<int G>(Count<G>) {
      Doubles even[G] = {}, odd[G] = {};
      int64_t p = at;
      for (; p + 2 * N <= end; p += 2 * N) {
        const Doubles low = load<N>(w + p), high = load<N>(w + p + N);
        UNROLLED
        for (int g = 0; g < G; ++g) {
          even[g] += low * load<N>(rows[first + g] + p);
          odd[g] += high * load<N>(rows[first + g] + p + N);
        }
      }
      for (int g = 0; g < G; ++g) {
        double sum = fold<double, N>(even[g] + odd[g]);
        for (int64_t q = p; q < end; ++q) sum += w[q] * rows[first + g][q];
        out[first + g] = sum;
      }
    });
  }
}

double subtract(
    const double* const* rows, const double* factors, int count, int64_t at, int64_t size,
    double* w) {
  const int64_t end = at + size;
  for (int first = 0; first < count; first += kRowGroup) {
    with_count<kRowGroup>(lesser(kRowGroup, count - first), [&]<int G>(Count<G>) {
      const double* from[G];
      double by[G];
      for (int g = 0; g < G; ++g) from[g] = rows[first + g], by[g] = factors[first + g];
      int64_t p = at;
      for (; p + N <= end; p += N) {
        Doubles rest = load<N>(w + p);
        UNROLLED
        for (int g = 0; g < G; ++g) rest -= by[g] * load<N>(from[g] + p);
        store<N>(w + p, rest);
      }
      for (; p < end; ++p) {
        for (int g = 0; g < G; ++g) w[p] -= by[g] * from[g][p];
      }
    });
  }
  double squares;
  dots(&w, 1, at, size, w, &squares);
  return squares;
}

void scale(const double* w, int64_t size, double factor, double* out) {
  for (int64_t p = 0; p < size; ++p) out[p] = w[p] * factor;
}

void combine(
    const double* weights, int kept, int count, double* basis, int64_t stride, int64_t size,
    double* scratch) {
  constexpr int kVectors = kRegisters / 8, kWidth = kVectors * N;
  for (int i = 0; i < count; ++i) {
    double* copy = scratch + i * kCombinedColumns;
    copy_reals(basis + i * stride, size, copy);
    for (int64_t p = size; p < kCombinedColumns; ++p) copy[p] = 0;
  }
  for (int64_t p = 0; p < size; p += kWidth) {
    for (int first = 0; first < kept; first += kRowGroup) {
      with_count<kRowGroup>(lesser(kRowGroup, kept - first), [&]<int G>(Count<G>) {
        Doubles sums[G][kVectors] = {};
        for (int i = 0; i < count; ++i) {
          UNROLLED
          for (int g = 0; g < G; ++g) {
            const double weight = weights[int64_t{first + g} * count + i];
            UNROLLED
            for (int v = 0; v < kVectors; ++v) {
              sums[g][v] += weight * load<N>(scratch + i * kCombinedColumns + p + v * N);
            }
          }
        }
        UNROLLED
        for (int g = 0; g < G; ++g) {
          double last[kWidth];
          double* const to = basis + (first + g) * stride + p;
          const bool whole = p + kWidth <= size;
          UNROLLED
          for (int v = 0; v < kVectors; ++v) store<N>((whole ? to : last) + v * N, sums[g][v]);
          if (!whole) std::memcpy(to, last, (size - p) * sizeof(double));
        }
      });
    }
  }
}

constexpr BasisKernels kBasisKernels{dots, subtract, scale, combine};

}  // namespace

template <>
const BasisKernels& compiled_kernels<BasisKernels, InstructionSet::INSTRUCTION_SET>(ValueType) {
  return kBasisKernels;
}

}  // namespace sparse::cpu
