// Dense blocks in double precision; see runtime/dense_kernels.h.
#pragma once

#include "backend/cpu/runtime/dense_kernels.h"
#include "backend/cpu/simd/vector.h"

namespace sparse::cpu {
namespace {
namespace dense {

constexpr int kWidth = kLanes<double>;
constexpr int kTileVectors = 3, kTileRows = kTileVectors * kWidth, kTileColumns = kRegisters / 4;
using Doubles = Vec<double, kWidth>;

ALWAYS_INLINE Doubles get(const double* from) {
  Doubles value;
  std::memcpy(&value, from, sizeof(value));
  return value;
}

ALWAYS_INLINE void put(double* to, Doubles value) {
  std::memcpy(to, &value, sizeof(value));
}

// The lanes from `begin` to `end`, which may lie outside the vector. The others read as zero.
class Lanes {
 public:
#if defined(__AVX512F__)
  ALWAYS_INLINE Lanes(int32_t begin, int32_t end) : mask_(below(end) & ~below(begin)) {}
  ALWAYS_INLINE Doubles get(const double* from) const { return _mm512_maskz_loadu_pd(mask_, from); }
  ALWAYS_INLINE void put(double* to, Doubles value) const {
    _mm512_mask_storeu_pd(to, mask_, value);
  }

 private:
  static ALWAYS_INLINE unsigned below(int32_t end) {
    return (1u << lesser(end < 0 ? 0 : end, kWidth)) - 1;
  }
  __mmask8 mask_;
#elif defined(__AVX2__)
  ALWAYS_INLINE Lanes(int64_t begin, int64_t end) {
    const __m256i lane{0, 1, 2, 3};
    mask_ = (lane >= begin) & (lane < end);
  }
  ALWAYS_INLINE Doubles get(const double* from) const { return _mm256_maskload_pd(from, mask_); }
  ALWAYS_INLINE void put(double* to, Doubles value) const { _mm256_maskstore_pd(to, mask_, value); }

 private:
  __m256i mask_;
#else
  ALWAYS_INLINE Lanes(int32_t begin, int32_t end)
      : first_(begin <= 0 && end > 0), second_(begin <= 1 && end > 1) {}
  ALWAYS_INLINE Doubles get(const double* from) const {
    return Doubles{first_ ? from[0] : 0, second_ ? from[1] : 0};
  }
  ALWAYS_INLINE void put(double* to, Doubles value) const {
    if (first_) to[0] = value[0];
    if (second_) to[1] = value[1];
  }

 private:
  bool first_, second_;
#endif
};

struct AllLanes {
  ALWAYS_INLINE Doubles get(const double* from) const { return dense::get(from); }
  ALWAYS_INLINE void put(double* to, Doubles value) const { dense::put(to, value); }
};

// Calls body(i, lanes) for the vectors that cover the range.
template <class Body>
ALWAYS_INLINE void each_vector(int32_t begin, int32_t end, Body body) {
  for (; begin + kWidth <= end; begin += kWidth) body(begin, AllLanes{});
  if (begin < end) body(begin, Lanes(0, end - begin));
}

// Multiplies complex numbers by i.
template <size_t... kLane>
ALWAYS_INLINE Doubles rotate(Doubles x, std::index_sequence<kLane...>) {
  return __builtin_shufflevector(x, -x, (kLane % 2 ? kLane - 1 : kWidth + kLane + 1)...);
}

ALWAYS_INLINE Doubles rotate(Doubles x) {
  return rotate(x, std::make_index_sequence<kWidth>());
}

template <int kStrip>
void pack(DenseBlock<double> from, int32_t rows, int32_t depth, const double* scales, double* out) {
  // A few columns at a time, so that reads follow them and writes are still runs.
  constexpr int kColumns = 8;
  for (int32_t first = 0; first < depth; first += kColumns) {
    const int32_t last = lesser(depth, first + kColumns);
    for (int32_t i = 0; i < rows; i += kStrip) {
      const auto copy = [&](auto lanes_from) {
        DenseBlock<double> at = from.from(i, first);
        double* to = out + int64_t{i} * depth + first * kStrip;
        for (int32_t k = first; k < last; ++k, to += kStrip, at = at.from(0, 1)) {
          const double scale = scales ? scales[k] : 1;
          UNROLLED
          for (int v = 0; v < kStrip; v += kWidth) {
            put(to + v, lanes_from(v).get(at.data + v) * scale);
          }
        }
      };
      if (i + kStrip <= rows) {
        copy([](int) { return AllLanes{}; });
      } else {
        copy([&](int v) { return Lanes(0, rows - i - v); });
      }
    }
  }
}

// The tile of kVectors vectors from row i of the columns from j on.
template <int kVectors>
ALWAYS_INLINE void multiply_tile(const TileProduct& p, int32_t i, int32_t j, const double* a) {
  const double* b = p.b + int64_t{j} * p.depth;
  const int32_t columns = lesser(kTileColumns, p.columns - j);
  DenseBlock<double> c = p.c.from(i, j);
  if (p.depth >= 16) {
    for (int n = 0; n < columns; ++n) {
      for (int v = 0; v <= kVectors * kWidth; v += 8) __builtin_prefetch(c.column(n) + v, 1);
    }
  }
  Doubles sums[kTileColumns][kVectors] = {};
  _Pragma("GCC unroll 2") for (int32_t k = p.depth; k > 0; --k, a += kTileRows, b += kTileColumns) {
    Doubles left[kVectors];
    UNROLLED
    for (int v = 0; v < kVectors; ++v) left[v] = get(a + v * kWidth);
    if constexpr (kWidth == 8) __builtin_prefetch(b + 32 * kTileColumns);
    UNROLLED
    for (int n = 0; n < kTileColumns; ++n) {
      UNROLLED
      for (int v = 0; v < kVectors; ++v) sums[n][v] += left[v] * b[n];
    }
  }
  const int32_t top = p.diagonal + p.slope * j - i, bottom = p.rows - i;
  const bool overwrite = p.overwrite;
  const auto finish = [&](auto lanes_from) __attribute__((always_inline)) {
    UNROLLED
    for (int n = 0; n < kTileColumns; ++n) {
      if (n >= columns) break;
      UNROLLED
      for (int v = 0; v < kVectors; ++v) {
        const auto lanes = lanes_from(n, v * kWidth);
        double* to = c.data + v * kWidth;
        lanes.put(to, (overwrite ? Doubles{} : lanes.get(to)) - sums[n][v]);
      }
      c = c.from(0, 1);
    }
  };
  if (const int32_t slope = p.slope;
      top + slope * (kTileColumns - 1) > 0 || bottom < kVectors * kWidth) {
    finish([&](int n, int row) { return Lanes(top + slope * n - row, bottom - row); });
  } else {
    finish([](int, int) { return AllLanes{}; });
  }
}

void multiply(const TileProduct& p) {
  for (int32_t j = 0; j < p.columns; j += kTileColumns) {
    const int32_t top = p.diagonal + p.slope * j;
    for (int32_t i = top > 0 ? top / kWidth * kWidth : 0; i < p.rows;) {
      const int32_t strip = i / kTileRows * kTileRows, end = lesser(strip + kTileRows, p.rows);
      const double* a = p.a + int64_t{strip} * p.depth + (i - strip);
      if (end - i > 2 * kWidth) {
        multiply_tile<3>(p, i, j, a);
      } else if (end - i > kWidth) {
        multiply_tile<2>(p, i, j, a);
      } else {
        multiply_tile<1>(p, i, j, a);
      }
      i = end;
    }
  }
}

double largest(const double* x, int32_t size) {
  Doubles high{}, low{};
  each_vector(0, size, [&](int32_t i, auto lanes) {
    const Doubles value = lanes.get(x + i);
    high = value > high ? value : high;
    low = value < low ? value : low;
  });
  high = -low > high ? -low : high;
  double result = 0;
  UNROLLED
  for (int lane = 0; lane < kWidth; ++lane) {
    result = high[lane] > result ? high[lane] : result;
  }
  return result;
}

void scale(const double* x, int32_t size, double factor, double* out) {
  each_vector(
      0, size, [&](int32_t i, auto lanes) { lanes.put(out + i, lanes.get(x + i) * factor); });
}

// Products with a few columns, of scalars that are kParts doubles. A row of x or y has kCount
// scalars: vectors run down the columns if that is one, and along the rows otherwise.
template <int kParts, int kCount>
struct Panel {
  static constexpr int kRow = kParts * kCount, kGroup = 4;

  // y -= a x
  template <int kColumns>
  static ALWAYS_INLINE void subtract(
      DenseBlock<double> a, int32_t rows, const double* x, double* y) {
    const double* column[kColumns];
    UNROLLED
    for (int n = 0; n < kColumns; ++n) column[n] = a.column(n);
    if constexpr (kCount == 1) {
      double factors[kColumns][kParts];
      std::memcpy(factors, x, sizeof(factors));
      each_vector(0, rows * kParts, [&](int32_t i, auto lanes) {
        Doubles sum = lanes.get(y + i), imaginary{};
        UNROLLED
        for (int n = 0; n < kColumns; ++n) {
          const Doubles entries = lanes.get(column[n] + i);
          sum -= entries * factors[n][0];
          if constexpr (kParts == 2) imaginary += entries * factors[n][1];
        }
        lanes.put(y + i, kParts == 2 ? sum - rotate(imaginary) : sum);
      });
    } else {
      for (int v = 0; v < kRow; v += kWidth) {
        Doubles factors[kColumns];
        UNROLLED
        for (int n = 0; n < kColumns; ++n) factors[n] = get(x + n * kRow + v);
        for (int64_t i = 0; i < rows; ++i) {
          Doubles sum = get(y + i * kRow + v), imaginary{};
          UNROLLED
          for (int n = 0; n < kColumns; ++n) {
            sum -= factors[n] * column[n][i * kParts];
            if constexpr (kParts == 2) imaginary += factors[n] * column[n][i * kParts + 1];
          }
          put(y + i * kRow + v, kParts == 2 ? sum - rotate(imaginary) : sum);
        }
      }
    }
  }

  // x -= a^T y
  template <int kColumns>
  static ALWAYS_INLINE void subtract_dots(
      DenseBlock<double> a, int32_t rows, double* x, const double* y) {
    const double* column[kColumns];
    UNROLLED
    for (int n = 0; n < kColumns; ++n) column[n] = a.column(n);
    if constexpr (kCount == 1) {
      Doubles sums[kColumns] = {}, turned[kColumns] = {};
      each_vector(0, rows * kParts, [&](int32_t i, auto lanes) {
        const Doubles known = lanes.get(y + i);
        UNROLLED
        for (int n = 0; n < kColumns; ++n) {
          const Doubles entries = lanes.get(column[n] + i);
          sums[n] += entries * known;
          if constexpr (kParts == 2) turned[n] += entries * rotate(known);
        }
      });
      UNROLLED
      for (int n = 0; n < kColumns; ++n) {
        double even = 0, odd = 0, crossed = 0;
        UNROLLED
        for (int lane = 0; lane < kWidth; lane += 2) {
          even += sums[n][lane];
          odd += sums[n][lane + 1];
          crossed += turned[n][lane + 1] - turned[n][lane];
        }
        x[n * kParts] -= kParts == 2 ? even - odd : even + odd;
        if constexpr (kParts == 2) x[n * kParts + 1] -= crossed;
      }
    } else {
      for (int v = 0; v < kRow; v += kWidth) {
        Doubles sums[kColumns] = {}, imaginary[kColumns] = {};
        for (int64_t i = 0; i < rows; ++i) {
          const Doubles known = get(y + i * kRow + v);
          UNROLLED
          for (int n = 0; n < kColumns; ++n) {
            sums[n] += known * column[n][i * kParts];
            if constexpr (kParts == 2) imaginary[n] += known * column[n][i * kParts + 1];
          }
        }
        UNROLLED
        for (int n = 0; n < kColumns; ++n) {
          if constexpr (kParts == 2) sums[n] += rotate(imaginary[n]);
          put(x + n * kRow + v, get(x + n * kRow + v) - sums[n]);
        }
      }
    }
  }

  // One row of y -= entry * one row of x.
  static ALWAYS_INLINE void subtract_row(const double* entry, const double* x, double* y) {
    if constexpr (kCount > 1) {
      subtract<1>({const_cast<double*>(entry), 0}, 1, x, y);
    } else if constexpr (kParts == 1) {
      y[0] -= entry[0] * x[0];
    } else {
      y[0] -= entry[0] * x[0] - entry[1] * x[1];
      y[1] -= entry[0] * x[1] + entry[1] * x[0];
    }
  }

  static void subtract_columns(
      DenseBlock<double> a, int32_t rows, int32_t columns, const double* x, double* y) {
    int32_t j = 0;
    for (; j + 8 <= columns; j += 8) subtract<8>(a.from(0, j), rows, x + j * kRow, y);
    if (j + 4 <= columns) subtract<4>(a.from(0, j), rows, x + j * kRow, y), j += 4;
    if (j + 2 <= columns) subtract<2>(a.from(0, j), rows, x + j * kRow, y), j += 2;
    if (j < columns) subtract<1>(a.from(0, j), rows, x + j * kRow, y);
  }

  template <int kColumns, bool kForward>
  static ALWAYS_INLINE void solve_group(
      DenseBlock<double> lower, int32_t rows, int64_t j, double* x) {
    const DenseBlock<double> triangle = lower.from(j * kParts, j);
    const DenseBlock<double> below = triangle.from(kColumns * kParts, 0);
    x += j * kRow;
    rows -= j + kColumns;
    if constexpr (!kForward) subtract_dots<kColumns>(below, rows, x, x + kColumns * kRow);
    UNROLLED
    for (int step = 1; step < kColumns; ++step) {
      const int i = kForward ? step : kColumns - step;
      UNROLLED
      for (int n = 0; n < i; ++n) {
        const double* entry = triangle.column(n) + i * kParts;
        subtract_row(entry, x + (kForward ? n : i) * kRow, x + (kForward ? i : n) * kRow);
      }
    }
    if constexpr (kForward) subtract<kColumns>(below, rows, x, x + kColumns * kRow);
  }

  static void forward(DenseBlock<double> lower, int32_t rows, int32_t columns, double* x) {
    int32_t j = 0;
    for (; j + kGroup <= columns; j += kGroup) solve_group<kGroup, true>(lower, rows, j, x);
    for (; j < columns; ++j) solve_group<1, true>(lower, rows, j, x);
  }

  static void backward(DenseBlock<double> lower, int32_t rows, int32_t columns, double* x) {
    int32_t j = columns;
    while (j % kGroup) solve_group<1, false>(lower, rows, --j, x);
    while (j > 0) solve_group<kGroup, false>(lower, rows, j -= kGroup, x);
  }
};

template <int kParts>
constexpr PanelKernels panel_kernels() {
  using One = Panel<kParts, 1>;
  using Wide = Panel<kParts, kWideSolve>;
  return {One::subtract_columns, {One::forward, Wide::forward}, {One::backward, Wide::backward}};
}

constexpr DenseKernels kKernels{
    .tile_rows = kTileRows,
    .tile_columns = kTileColumns,
    .pack_left = pack<kTileRows>,
    .pack_right = pack<kTileColumns>,
    .multiply = multiply,
    .largest = largest,
    .scale = scale,
    .panels = {panel_kernels<1>(), panel_kernels<2>()},
};

}  // namespace dense
}  // namespace
}  // namespace sparse::cpu
