// The "extended+i" formula of De Sterck, Falgout, Nolting and Yang (2008). In a fine point's
// equation, each strong neighbour that is no source is replaced by an average of the point itself
// and of the sources that they share, weighted by that neighbour's own row. Any other neighbour is
// replaced by the point.
#include "backend/cpu/structure/interpolation.h"

#include <cstring>

#include "backend/cpu/runtime/partition.h"
#include "backend/cpu/runtime/thread_pool.h"

namespace sparse::cpu {
namespace {

using Pair = double __attribute__((vector_size(16)));
using PairBits = int64_t __attribute__((vector_size(16)));

// Without a branch.
double positive_part(double value) {
  return 0.5 * (value + std::abs(value));
}

template <class T>
struct RowInterpolation {
  const Compressed a, sources;
  const T *const values, *const direct;  // on `a`, and its elements on `sources`

  // Adds the strong neighbours' entries to those of the first 2 N sources. These stay in registers,
  // as doubles because every instruction set can compare those.
  template <int N>
  void spread_neighbors(int32_t row, const RowStrength& strength, double* sums) const {
    const int32_t first = sources.indptr[row], count = sources.indptr[row + 1] - first;
    const auto source = [&](int s) {
      return 1.0 * sources.indices[first + std::min(s, count - 1)];
    };
    Pair own[N], added[N] = {};
    _Pragma("GCC unroll 12") for (int i = 0; i < N; ++i) {
      own[i] = Pair{2 * i < count ? source(2 * i) : -1, 2 * i + 1 < count ? source(2 * i + 1) : -1};
    }
    const auto is_strong = [&](int32_t p) {
      return strength.is_strong(values[p]) & (a.indices[p] != row);
    };
    for_entries_where(a, row, is_strong, [&](int32_t p) {
      const int32_t neighbor = a.indices[p];
      const int32_t begin = sources.indptr[neighbor], end = sources.indptr[neighbor + 1];
      if (begin == end || end - begin > kLongestNeighbor || sources.indices[begin] == neighbor) {
        return;
      }
      Pair pulls[N] = {}, total = {};
      for (int32_t s = begin; s < end; ++s) {
        const double point = sources.indices[s], pull = positive_part(-strength.sign * direct[s]);
        _Pragma("GCC unroll 12") for (int i = 0; i < N; ++i) {
          pulls[i] += Pair(PairBits(own[i] == point) & PairBits(Pair{pull, pull}));
        }
      }
      _Pragma("GCC unroll 12") for (int i = 0; i < N; ++i) total += pulls[i];
      const double back = positive_part(-strength.sign * element_of(a, values, neighbor, row));
      const double whole = total[0] + total[1] + back, share = whole > 0 ? values[p] / whole : 0;
      _Pragma("GCC unroll 12") for (int i = 0; i < N; ++i) added[i] += share * pulls[i];
    });
    std::memcpy(sums, added, sizeof(added));
  }

  void interpolate(int32_t row, T* out) const {
    constexpr int kMostSpread = 24;
    const int32_t first = sources.indptr[row], count = sources.indptr[row + 1] - first;
    const RowStrength strength(a, values, row);
    int32_t stored = 1, spread = 0;
    for (int32_t s = 0; s < count; ++s) stored += direct[first + s] != 0;
    double added[kMostSpread];
    if (stored < a.indptr[row + 1] - a.indptr[row]) {
      spread = std::min(count, kMostSpread);
      count <= 2    ? spread_neighbors<1>(row, strength, added)
      : count <= 4  ? spread_neighbors<2>(row, strength, added)
      : count <= 6  ? spread_neighbors<3>(row, strength, added)
      : count <= 12 ? spread_neighbors<6>(row, strength, added)
                    : spread_neighbors<kMostSpread / 2>(row, strength, added);
    }
    const auto pull = [&](int32_t s) {
      return -strength.sign * (direct[first + s] + (s < spread ? added[s] : 0));
    };
    double sum = 0, magnitude = 0;
    for (int32_t s = 0; s < count; ++s) sum += pull(s), magnitude += std::abs(pull(s));
    // The rest of the row falls on the point. Where that uses up the diagonal, these bounds keep
    // the weights from growing.
    const double diagonal =
        std::max(sum + std::max(strength.sign * strength.sum, 0.0), magnitude / 4);
    const double scale = diagonal > 0 ? 1 / diagonal : 0;
    for (int32_t s = 0; s < count; ++s) out[first + s] = scale * pull(s);
  }
};

}  // namespace

template <class T>
void interpolation_weights(
    const Compressed& a, const T* values, const Compressed& sources, int32_t fewest, T* direct,
    T* out) {
  const int threads = threads_for(4.0 * a.size);
  const RowRuns runs(a, 8192);
  parallel_for(runs.size(), threads, [&](int64_t run, int) {
    for (auto [row, end] = runs[run]; row < end; ++row) {
      for (int32_t s = sources.indptr[row]; s < sources.indptr[row + 1]; ++s) {
        direct[s] = element_of(a, values, row, sources.indices[s]);
      }
    }
  });
  parallel_for(runs.size(), threads, [&](int64_t run, int) {
    const RowInterpolation<T> rows{a, sources, values, direct};
    for (auto [row, end] = runs[run]; row < end; ++row) {
      const int32_t first = sources.indptr[row], count = sources.indptr[row + 1] - first;
      if (count == 1 && sources.indices[first] == row) {
        out[first] = 1;
      } else if (count >= fewest) {
        rows.interpolate(row, out);
      }
    }
  });
}

template void interpolation_weights(
    const Compressed&, const float*, const Compressed&, int32_t, float*, float*);
template void interpolation_weights(
    const Compressed&, const double*, const Compressed&, int32_t, double*, double*);

}  // namespace sparse::cpu
