// The winning entry of each row and channel.
#pragma once

#include "backend/cpu/simd/vector.h"

namespace sparse::cpu {
namespace {

// Complex numbers order as in MLX: by real part, then by imaginary part.
inline bool operator>(Complex a, Complex b) {
  return a.re > b.re || (a.re == b.re && a.im > b.im);
}

inline bool operator==(Complex a, Complex b) {
  return a.re == b.re && a.im == b.im;
}

inline Complex operator*(Complex a, Complex b) {
  return {a.re * b.re - a.im * b.im, a.re * b.im + a.im * b.re};
}

template <int N>
ALWAYS_INLINE Complex load(const Complex* from) {
  return *from;
}

template <class T, int N>
void argmax_rows(
    const Compressed& pattern, const T* values, Rows x, int32_t width, bool give_columns,
    int32_t* out) {
  // As wide as a real, so that one comparison's mask selects both.
  using Index = std::conditional_t<sizeof(Real<T>) == 8, int64_t, int32_t>;
  using Indices = Vec<Index, N>;
  const auto position = [&](int32_t p) { return pattern.order ? pattern.order[p] : p; };

  for (int32_t row = 0; row < pattern.rows; ++row) {
    const int32_t begin = pattern.indptr[row], end = pattern.indptr[row + 1];
    for (int64_t i = 0; i < width; i += N) {
      const int64_t at = lesser<int64_t>(i, width - N);
      const auto term = [&](int32_t p) {
        const auto value =
            load<N>(static_cast<const T*>(x.data) + pattern.indices[p] * x.stride + at);
        return values ? load<1>(values + position(p)) * value : value;
      };
      Indices entry = Indices{} - 1, column = entry;
      if (begin < end) {
        auto best = term(begin);
        entry = Indices{} + position(begin);
        column = Indices{} + pattern.indices[begin];
        for (int32_t p = begin + 1; p < end; ++p) {
          const auto value = term(p);
          const Indices candidate = Indices{} + pattern.indices[p];
          // NaN beats every number and ties with NaN. A tie goes to the lower column.
          const auto wins_tie = candidate < column;
          const auto greater = value > best, equal = value == best;
          const auto is_nan = value != value, best_is_number = best == best;
          const auto wins = greater | (equal & wins_tie) | (is_nan & (best_is_number | wins_tie));
          best = wins ? value : best;
          entry = wins ? Indices{} + position(p) : entry;
          column = wins ? candidate : column;
        }
      }
      const auto winner = convert<int32_t, N>(give_columns ? column : entry);
      std::memcpy(out + int64_t{row} * width + at, &winner, sizeof(winner));
    }
  }
}

template <class T>
void argmax(
    const Compressed& pattern, const void* values, Rows x, int32_t width, bool give_columns,
    int32_t* out) {
  with_lanes<kIsComplex<T> ? 1 : kLanes<T>>(width, [&]<int N>(Count<N>) {
    argmax_rows<T, N>(pattern, static_cast<const T*>(values), x, width, give_columns, out);
  });
}

}  // namespace
}  // namespace sparse::cpu
