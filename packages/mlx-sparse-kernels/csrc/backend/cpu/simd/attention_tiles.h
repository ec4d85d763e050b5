// The tiles of attention. A tile holds one query in each lane, so a softmax needs no sum across
// lanes, keys are read as scalars, and no width needs padding in the forward pass.
#pragma once

#include "backend/cpu/runtime/attention_kernels.h"
#include "backend/cpu/simd/exponential.h"

namespace sparse::cpu {
namespace {

constexpr int kTileVectors = kRegisters == 32 ? 4 : 3;

// The queries of a tile, which is also the length of its rows.
template <class R>
constexpr int64_t kTile = kTileVectors * kLanes<R>;

template <class R>
constexpr int64_t padded(int64_t width) {
  return round_up(width, kLanes<R>);
}

// The vectors of one row of a tile.
template <class R>
struct TileRow {
  ALWAYS_INLINE Full<R> operator[](int v) const { return load<kLanes<R>>(data + v * kLanes<R>); }
  ALWAYS_INLINE void set(int v, Full<R> value) const {
    store<kLanes<R>>(data + v * kLanes<R>, value);
  }

  R* data;
};

template <class R>
ALWAYS_INLINE TileRow<R> tile_row(R* tile, int64_t row) {
  return {tile + row * kTile<R>};
}

// Asks for the upcoming rows a few at a time, between pieces of arithmetic.
class Prefetcher {
 public:
  // `steps` is about how often `step` will be called.
  Prefetcher(const UpcomingRows* parts, int64_t steps) : next_(parts) {
    for (; parts && parts->data; ++parts) left_ += parts->count;
    rate_ = ceil_div(left_, steps + 1);
  }

  ALWAYS_INLINE void step() {
    for (int64_t i = 0; i < rate_ && left_ > 0; ++i, --left_) {
      while (row_ == next_->count) ++next_, row_ = 0;
      const char* const row = next_->data + row_++ * next_->step;
      for (int64_t at = 0; at < next_->bytes; at += kCacheLine) __builtin_prefetch(row + at, 0, 2);
      __builtin_prefetch(row + next_->bytes - 1, 0, 2);
    }
  }

 private:
  const UpcomingRows* next_;
  int64_t row_ = 0, left_ = 0, rate_;
};

// A factor that is read one scalar at a time.
template <class R>
struct Scalars {
  const R* data;
  int64_t row_step, term_step;
};

template <int Height, int V, class R, class Finish>
ALWAYS_INLINE void multiply_rows(
    Scalars<R> a, const R* b, int64_t b_step, int64_t row, int64_t terms, Finish& finish) {
  Full<R> sums[Height][V] = {};
  const R* from = a.data + row * a.row_step;
  for (int64_t t = 0; t < terms; ++t, from += a.term_step, b += b_step) {
    Full<R> right[V];
    UNROLLED
    for (int v = 0; v < V; ++v) {
      right[v] = load<kLanes<R>>(b + v * kLanes<R>);
      keep_in_register(right[v]);
    }
    UNROLLED
    for (int r = 0; r < Height; ++r) {
      const R left = from[r * a.row_step];
      UNROLLED
      for (int v = 0; v < V; ++v) sums[r][v] += left * right[v];
    }
  }
  UNROLLED
  for (int r = 0; r < Height; ++r) {
    UNROLLED
    for (int v = 0; v < V; ++v) finish(row + r, v, sums[r][v]);
  }
}

// Calls finish(row, v, sums) for the first V vectors in each row of a @ b. Terms add in order.
template <int V, class R, class Finish>
ALWAYS_INLINE void multiply(
    Scalars<R> a, const R* b, int64_t b_step, int64_t rows, int64_t terms, Finish finish,
    Prefetcher* prefetcher = nullptr) {
  constexpr int kHeight = V == 1 || (V == 2 && kRegisters == 32) ? 8 : 4;
  int64_t row = 0;
  for (; row + kHeight <= rows; row += kHeight) {
    if (prefetcher) prefetcher->step();
    multiply_rows<kHeight, V>(a, b, b_step, row, terms, finish);
  }
  if (kHeight == 8 && row + 4 <= rows) {
    multiply_rows<4, V>(a, b, b_step, row, terms, finish);
    row += 4;
  }
  for (; row < rows; ++row) multiply_rows<1, V>(a, b, b_step, row, terms, finish);
}

// out += a @ b, for `vectors` vectors of each row.
template <class R>
__attribute__((noinline)) void add_product(
    Scalars<R> a, const R* b, int64_t step, int64_t rows, int64_t terms, int64_t vectors, R* out) {
  for (int64_t first = 0; first < vectors; first += kTileVectors) {
    R* const to = out + first * kLanes<R>;
    with_count<kTileVectors>(lesser<int64_t>(vectors - first, kTileVectors), [&]<int V>(Count<V>) {
      multiply<V>(a, b + first * kLanes<R>, step, rows, terms, [=](int64_t row, int v, auto sums) {
        const TileRow<R> line{to + row * step};
        line.set(v, line[v] + sums);
      });
    });
  }
}

// Interleaves the first halves of two vectors, or their second halves.
template <int Half, class R>
ALWAYS_INLINE Full<R> interleave(Full<R> a, Full<R> b) {
  constexpr int N = kLanes<R>;
  return [&]<int... I>(std::integer_sequence<int, I...>) {
    return __builtin_shufflevector(a, b, (Half * N / 2 + I / 2 + I % 2 * N)...);
  }(std::make_integer_sequence<int, N>{});
}

// Transposes and scales a matrix. Both have room for whole squares of lanes.
template <class R>
__attribute__((noinline)) void transpose(
    const R* from, int64_t from_step, int64_t rows, int64_t columns, R factor, R* to,
    int64_t to_step) {
  constexpr int N = kLanes<R>;
  for (int64_t row = 0; row < rows; row += N) {
    for (int64_t column = 0; column < columns; column += N) {
      Full<R> square[N], mixed[N];
      UNROLLED
      for (int i = 0; i < N; ++i) square[i] = load<N>(from + (row + i) * from_step + column);
      UNROLLED
      for (int round = 0; round < __builtin_ctz(N); ++round) {
        UNROLLED
        for (int i = 0; i < N / 2; ++i) {
          mixed[2 * i] = interleave<0, R>(square[i], square[i + N / 2]);
          mixed[2 * i + 1] = interleave<1, R>(square[i], square[i + N / 2]);
        }
        UNROLLED
        for (int i = 0; i < N; ++i) square[i] = mixed[i];
      }
      UNROLLED
      for (int i = 0; i < N; ++i) store<N>(to + (column + i) * to_step + row, square[i] * factor);
    }
  }
}

// Copies `count` rows of `width` values, widening or rounding them.
template <class From, class To>
ALWAYS_INLINE void copy_rows(
    const From* from, int64_t from_step, int64_t count, int64_t width, To* to, int64_t to_step) {
  if (width == 0) return;
  with_lanes<kLanes<From>>(width, [&]<int N>(Count<N>) {
    for (int64_t row = 0; row < count; ++row, from += from_step, to += to_step) {
      for (int64_t i = 0; i < width; i += N) {
        const int64_t at = lesser(i, width - N);
        store<N>(to + at, load<N>(from + at));
      }
    }
  });
}

template <class R>
ALWAYS_INLINE void clear(R* to, int64_t size) {
  std::memset(to, 0, size * sizeof(R));
}

// Reads rows into ones that are `step` apart, with zeros between them.
template <class T>
__attribute__((noinline)) void read_rows(
    Rows from, int64_t first, int64_t count, int64_t width, Real<T>* to, int64_t step) {
  if (step > width) clear(to, count * step);
  copy_rows(RealRows<T>(from)[first], from.stride, count, width, to, step);
}

template <class T>
__attribute__((noinline)) void write_rows(
    const Real<T>* from, int64_t count, int64_t width, OutputRows to, int64_t first) {
  T* const start = static_cast<T*>(to.data) + first * to.stride;
  copy_rows(from, padded<Real<T>>(width), count, width, start, to.stride);
}

// The rows of up to one tile of queries.
template <class T>
struct QueryBlock {
  using R = Real<T>;

  int vectors() const { return ceil_div(count, kLanes<R>); }

  // Fills a tile with the transposed rows, by way of `rows`. Lanes without a query get zeros.
  template <class Stored = T>
  void read(Rows from, int64_t width, R* rows, R* tile, R factor = 1) const {
    const int64_t step = padded<R>(width);
    read_rows<Stored>(from, first, count, width, rows, step);
    clear(rows + count * step, (padded<R>(count) - count) * step);
    transpose(rows, step, count, width, factor, tile, kTile<R>);
  }

  template <class Stored = T>
  void write(const R* tile, int64_t width, R* rows, OutputRows to, R factor = 1) const {
    transpose(tile, kTile<R>, width, count, factor, rows, padded<R>(width));
    write_rows<Stored>(rows, count, width, to, first);
  }

  int64_t first, count;
};

// Hands out scratch, one piece after another.
template <class R>
struct Arena {
  R* take(int64_t reals) {
    next += padded<R>(reals);
    return next - padded<R>(reals);
  }
  R* tile(int64_t width) { return take(padded<R>(width) * kTile<R>); }

  R* next;
};

}  // namespace
}  // namespace sparse::cpu
