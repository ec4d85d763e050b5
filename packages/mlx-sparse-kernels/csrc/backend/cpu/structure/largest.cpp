// The largest entry of each row or column, found in the stored order.
#include <bit>
#include <limits>

#include "backend/cpu/runtime/partition.h"
#include "backend/cpu/runtime/thread_pool.h"
#include "backend/cpu/structure/builders.h"

namespace sparse::cpu {
namespace {

// Values are compared as integers in the same order, which takes no branch. Both zeros are 0, and
// NaN is `nan`.
template <class Key>
Key key_of(Key bits, Key nan) {
  using Real = std::conditional_t<sizeof(Key) == 4, float, double>;
  constexpr Key kMost = std::numeric_limits<Key>::max();
  constexpr Key kInfinity = std::bit_cast<Key>(std::numeric_limits<Real>::infinity());
  const Key magnitude = bits & kMost, sign = bits >> (8 * sizeof(Key) - 1);
  return magnitude > kInfinity ? nan : (magnitude ^ sign) - sign;
}

template <class Key>
struct Largest {
  Key key = std::numeric_limits<Key>::min();
  int32_t entry = kAbsent, count = 0;

  void add(const Largest& later) {
    entry ^= (entry ^ later.entry) & -int32_t{later.key > key};
    key = std::max(key, later.key);
    count += later.count;
  }
  int32_t winner(int64_t full) const { return ((count < full) & (key < 0)) ? kAbsent : entry; }
};

template <class Key>
void find_largest(
    const Entries a, bool by_column, const Key* values, int64_t full, bool skip_nan,
    BuilderMemory& memory) {
  const Key nan = std::numeric_limits<Key>::max() * (skip_nan ? -1 : 1);
  const int64_t groups = by_column ? a.columns : a.rows, used = used_entries(a);
  int32_t* const out = memory.result(groups);
  if (a.indptr && !by_column) {
    return for_balanced_rows({a.indptr, a.column, nullptr, a.rows}, used, [=](int row, int end) {
      for (; row < end; ++row) {
        Largest<Key> largest;
        for (int32_t p = a.indptr[row], last = a.indptr[row + 1]; p < last; ++p) {
          largest.add({key_of(values[p], nan), p, 1});
        }
        out[row] = largest.winner(full);
      }
    });
  }
  const int chunks = std::clamp<int64_t>(used / (2 * groups + 1), 1, threads_for(used));
  Largest<Key>* const found = memory.scratch_of<Largest<Key>>(chunks * groups);
  parallel_for(chunks, chunks, [=](int64_t chunk, int) {
    const int32_t* const group_of = by_column ? a.column : a.row;
    const Key* const from = values;
    Largest<Key>* const mine = found + chunk * groups;
    std::fill_n(mine, groups, Largest<Key>{});
    for (int32_t p = used * chunk / chunks, end = used * (chunk + 1) / chunks; p < end; ++p) {
      mine[group_of[p]].add({key_of(from[p], nan), p, 1});
    }
  });
  parallel_ranges(groups, chunks, [=](int64_t begin, int64_t end) {
    for (int64_t group = begin; group < end; ++group) {
      Largest<Key> largest;
      for (int chunk = 0; chunk < chunks; ++chunk) largest.add(found[chunk * groups + group]);
      out[group] = largest.winner(full);
    }
  });
}

}  // namespace

void largest_entries(
    const Entries& a, bool by_column, const void* values, int value_size, int64_t full,
    bool skip_nan, BuilderMemory& memory) {
  const auto as = [&]<class Key>(Key) {
    find_largest(a, by_column, static_cast<const Key*>(values), full, skip_nan, memory);
  };
  value_size == 4 ? as(int32_t{}) : as(int64_t{});
}

}  // namespace sparse::cpu
