#include "backend/cpu/structure/product_pattern.h"

#include <atomic>
#include <bit>
#include <cstring>
#include <numeric>
#include <optional>

#include "backend/cpu/runtime/partition.h"
#include "backend/cpu/runtime/thread_pool.h"

namespace sparse::cpu {
namespace {

// Up to this many, counting beats a sort whose every comparison is an unpredictable branch.
constexpr int kMostRanked = 128;

// The place that each of these distinct keys takes in a sort. `ranks` has room for kMostRanked.
void rank_keys(const int32_t* keys, int size, int32_t* ranks) {
  using Lanes = int32_t __attribute__((vector_size(16)));
  for (int first = 0; first < size; first += 4) {
    const auto key = [&](int i) { return keys[first + i < size ? first + i : first]; };
    const Lanes mine{key(0), key(1), key(2), key(3)};
    // A true comparison is -1.
    Lanes rank{};
    for (int j = 0; j < size; ++j) rank -= keys[j] < mine;
    __builtin_memcpy(ranks + first, &rank, sizeof(rank));
  }
}

// On x86-64's baseline, std::popcount is a call into a library.
int32_t count_bits(uint64_t word) {
  word -= word >> 1 & 0x5555555555555555u;
  word = (word & 0x3333333333333333u) + (word >> 2 & 0x3333333333333333u);
  return ((word + (word >> 4)) & 0x0f0f0f0f0f0f0f0fu) * 0x0101010101010101u >> 56;
}

int64_t words_for(int32_t columns) {
  return ceil_div(columns, 64);
}

int64_t set_bytes(int32_t columns) {
  return round_up(12 * words_for(columns) + 4, 2 * kCacheLine);
}

// A pattern whose neighbouring columns are packed into words of a bitmap. Each row starts where it
// did, and for a mesh is several times shorter.
struct PackedRows {
  PackedRows(const Compressed& pattern, char* scratch)
      : starts(pattern.indptr),
        bits(reinterpret_cast<uint64_t*>(scratch)),
        words(reinterpret_cast<int32_t*>(bits + starts[pattern.rows])),
        stops(words + starts[pattern.rows]) {
    const double cost = RowRuns::units(pattern) / (pattern.rows + 1.0);
    parallel_ranges(pattern.rows, cost, [&](int64_t begin, int64_t end) {
      for (int64_t row = begin; row < end; ++row) pack(pattern.indices, row);
    });
  }

  void pack(const int32_t* indices, int64_t row) {
    int32_t at = starts[row] - 1, word = -1;
    uint64_t held = 0;
    for (int32_t p = starts[row], stop = starts[row + 1]; p < stop; ++p) {
      const uint32_t column = indices[p];
      const bool fresh = std::exchange(word, column / 64) != static_cast<int32_t>(column / 64);
      at += fresh;
      bits[at] = held = (fresh ? 0 : held) | uint64_t{1} << column % 64;
      words[at] = word;
    }
    stops[row] = at + 1;
  }

  const int32_t* starts;
  uint64_t* bits;
  int32_t *words, *stops;
};

// A row of a product repeats the one before if the left row does, and is that one shifted if the
// left row and all the right rows that it picks are shifted.
RowReuse product_reuse(const Compressed& left, const Compressed& right, int32_t row) {
  if (left.reuse == nullptr) return RowReuse::none;
  if (left.reuse[row] != RowReuse::shifted) return left.reuse[row];
  if (right.reuse == nullptr) return RowReuse::none;
  bool shifted = true;
  for (int32_t p = left.indptr[row]; p < left.indptr[row + 1]; ++p) {
    shifted &= right.reuse[left.indices[p]] == RowReuse::shifted;
  }
  return shifted ? RowReuse::shifted : RowReuse::none;
}

// Whether a row has the columns of an earlier one, each larger by `step`.
bool is_moved(const Compressed& pattern, int32_t row, int32_t earlier, int32_t step) {
  if (earlier < 0) return false;
  const int32_t first = pattern.indptr[row], length = pattern.indptr[row + 1] - first;
  const int32_t from = pattern.indptr[earlier];
  if (pattern.indptr[earlier + 1] - from != length) return false;
  int32_t differences = 0;
  for (int32_t i = 0; i < length; ++i) {
    differences |= (pattern.indices[first + i] - pattern.indices[from + i]) ^ step;
  }
  return differences == 0;
}

// Between a grid and one of half its resolution, the columns of the right factor advance by one in
// every two rows. A left row that is an earlier one moved by two then gives that one's result,
// moved by one.
class HalvedRows {
 public:
  // `flags` has room for the rows of the right factor.
  HalvedRows(const Compressed& left, const Compressed& right, bool* flags) : left_(left) {
    constexpr int kSamples = 61;
    const auto is_halved = [&](int32_t row) { return is_moved(right, row, row - 2, 1); };
    if (right.rows < 64 * kSamples || left.size < right.rows) return;
    int found = 0;
    for (int64_t i = 0; i < kSamples; ++i) found += is_halved(i * right.rows / kSamples + i);
    if (found < 0.7 * kSamples) return;
    parallel_ranges(
        right.rows, 1.0 * RowRuns::units(right) / right.rows, [&](int64_t k, int64_t end) {
          for (; k < end; ++k) flags[k] = is_halved(k);
        });
    flags_ = flags;
  }

  bool apply() const { return flags_ != nullptr; }

  // How many rows earlier that result is, or zero.
  int32_t distance(int32_t row) const {
    if (flags_ == nullptr) return 0;
    bool halved = true;
    for (int32_t p = left_.indptr[row]; p < left_.indptr[row + 1]; ++p) {
      halved &= flags_[left_.indices[p]];
    }
    if (!halved) return 0;
    return is_moved(left_, row, row - 2, 2) ? 2 : is_moved(left_, row, row - 1, 2);
  }

 private:
  const Compressed left_;
  const bool* flags_ = nullptr;
};

// An earlier row of a product that gives this one, if `distance` is positive.
struct Repeat {
  int32_t distance, step;
};

// The columns of one row of a product, as a bitmap with a list of the words in use. Listing them in
// order then takes a sort of those words alone.
class ColumnSet {
 public:
  ColumnSet(char* scratch, int32_t columns)
      : bits_(reinterpret_cast<uint64_t*>(scratch)),
        used_(reinterpret_cast<int32_t*>(bits_ + words_for(columns))) {}

  // `packed` is the right factor again, or null.
  void fill(
      const Compressed& left, const Compressed& right, const PackedRows* packed, int32_t row) {
    packed ? fill<true>(left, right, row, packed->stops, packed->words, packed->bits)
           : fill<false>(left, right, row, right.indptr + 1, right.indices, nullptr);
  }

  // Both of these leave the set empty.
  int32_t take_count() {
    int32_t count = 0;
    for (int64_t i = 0; i < size_; ++i) count += count_bits(std::exchange(bits_[used_[i]], 0));
    return count;
  }

  void take_sorted(int32_t* out) {
    int32_t ranks[kMostRanked], sorted[kMostRanked];
    const int32_t* words = used_;
    if (std::is_sorted(used_, used_ + size_)) {
      // As is usual on a mesh.
    } else if (size_ <= kMostRanked) {
      rank_keys(used_, size_, ranks);
      for (int64_t i = 0; i < size_; ++i) sorted[ranks[i]] = used_[i];
      words = sorted;
    } else {
      std::sort(used_, used_ + size_);
    }
    for (int64_t i = 0; i < size_; ++i) {
      const int32_t first = words[i] * 64;
      for (uint64_t word = std::exchange(bits_[words[i]], 0); word != 0; word &= word - 1) {
        *out++ = first + std::countr_zero(word);
      }
    }
  }

 private:
  // The keys are words with their `bits`, or else columns. Short rows are first copied end to end,
  // so that no branch depends on their lengths and their reads overlap.
  template <bool Packed>
  void fill(
      const Compressed left, const Compressed right, int32_t row, const int32_t* stops,
      const int32_t* keys, const uint64_t* bits) {
    constexpr int kShort = 8, kMostCopied = 256;
    int32_t copied_keys[kMostCopied + kShort];
    uint64_t copied_bits[kMostCopied + kShort];
    int64_t size = 0, copied = 0;
    const auto insert = [&](const int32_t* keys, const uint64_t* bits, int64_t i, int64_t end) {
      for (; i < end; ++i) {
        const uint32_t key = keys[i], word = Packed ? key : key / 64;
        const uint64_t before = bits_[word];
        bits_[word] = before | (Packed ? bits[i] : uint64_t{1} << key % 64);
        used_[size] = word;
        size += before == 0;
      }
    };
    const int64_t last_start = int64_t{right.indptr[right.rows]} - kShort;
    int32_t previous = -2;
    for (int32_t p = left.indptr[row], last = left.indptr[row + 1]; p < last; ++p) {
      const int32_t k = left.indices[p];
      if (right.reuse && std::exchange(previous, k) == k - 1 && right.reuse[k] == RowReuse::same)
        continue;
      int64_t q = right.indptr[k];
      const int64_t stop = stops[k];
      if (stop - q > 4 * kShort || stop > last_start) {
        insert(keys, bits, q, stop);
        continue;
      }
      if (copied + stop - q > kMostCopied)
        insert(copied_keys, copied_bits, 0, std::exchange(copied, 0));
      int64_t to = std::exchange(copied, copied + stop - q);
      do {
        std::memcpy(copied_keys + to, keys + q, kShort * sizeof(*keys));
        if (Packed) std::memcpy(copied_bits + to, bits + q, kShort * sizeof(*bits));
      } while (to += kShort, (q += kShort) < stop);
    }
    insert(copied_keys, copied_bits, 0, copied);
    size_ = size;
  }

  uint64_t* bits_;
  int32_t* used_;
  int64_t size_ = 0;
};

// Whether a sample of the rows has three or more columns to a word of a bitmap.
bool packs_well(const Compressed& pattern) {
  constexpr int64_t kSamples = 61, kLongest = 256;
  int64_t columns = 0, words = 0;
  for (int64_t i = 0; i < kSamples && pattern.rows > 0; ++i) {
    const int32_t* const span = pattern.indptr + i * pattern.rows / kSamples;
    const int32_t* const row = pattern.indices + span[0];
    for (int64_t p = 0; p < std::min<int64_t>(span[1] - span[0], kLongest); ++p) {
      ++columns, words += p == 0 || row[p] / 64 != row[p - 1] / 64;
    }
  }
  return columns >= 3 * words;
}

// Whether the right factor's rows shrink enough, and are read often enough, to repay packing them.
bool repays_packing(const Compressed& left, const Compressed& right) {
  const int64_t related =
      left.reuse && right.reuse
          ? left.rows - std::count(left.reuse, left.reuse + left.rows, RowReuse::none)
          : 0;
  return left.indptr[left.rows] * (1 - related / (left.rows + 1.0)) > 3.0 * right.rows &&
         packs_well(right);
}

// Calls body(begin, end, packed right factor or null, set, repeat) on runs of the left factor's
// rows.
template <class Body>
void for_product_rows(
    const Compressed& left, const Compressed& right, int threads, char* scratch, Body body) {
  const int64_t bytes = set_bytes(right.columns), units = RowRuns::units(left);
  std::optional<PackedRows> packed;
  char* const rest = scratch + threads * bytes;
  const HalvedRows halved(left, right, reinterpret_cast<bool*>(rest));
  if (!halved.apply() && repays_packing(left, right)) packed.emplace(right, rest);
  threads =
      std::min(threads, threads_for(1.0 * units * RowRuns::units(right) / (right.rows + 1.0)));
  for (int i = 0; i < threads; ++i)
    std::memset(scratch + i * bytes, 0, 8 * words_for(right.columns));
  const RowRuns runs(left, std::min<int64_t>(4096, units / (16 * threads)));
  parallel_for(runs.size(), threads, [&](int64_t run, int worker) {
    ColumnSet set(scratch + worker * bytes, right.columns);
    const auto [begin, end] = runs[run];
    const auto repeat = [&, first = begin](int32_t row) -> Repeat {
      const RowReuse reuse = row > first ? product_reuse(left, right, row) : RowReuse::none;
      if (reuse != RowReuse::none) return {1, reuse == RowReuse::shifted};
      return {row - first >= 2 ? halved.distance(row) : 0, 1};
    };
    body(begin, end, packed ? &*packed : nullptr, set, repeat);
  });
}

}  // namespace

void merge_duplicates(const Compressed& sorted, int32_t* indptr, int32_t* indices, int32_t* runs) {
  const int32_t size = sorted.size;
  // Calls keep(entry) for the first entry of each run in a row.
  const auto for_runs = [&](int64_t row, auto keep) {
    int32_t previous = -1;
    for (int32_t p = sorted.indptr[row]; p < sorted.indptr[row + 1]; ++p) {
      if (std::exchange(previous, sorted.indices[p]) != sorted.indices[p]) keep(p);
    }
  };
  const double cost = 1 + size / (sorted.rows + 1.0);
  indptr[0] = 0;
  parallel_ranges(sorted.rows, cost, [&](int64_t begin, int64_t end) {
    for (int64_t row = begin; row < end; ++row) {
      int32_t count = 0;
      for_runs(row, [&](int32_t) { ++count; });
      indptr[row + 1] = count;
    }
  });
  std::partial_sum(indptr, indptr + sorted.rows + 1, indptr);
  parallel_ranges(sorted.rows, cost, [&](int64_t begin, int64_t end) {
    int32_t at = indptr[begin];
    for (int64_t row = begin; row < end; ++row) {
      for_runs(row, [&](int32_t p) {
        indices[at] = sorted.indices[p];
        runs[at++] = p;
      });
    }
  });
  const int32_t count = indptr[sorted.rows];
  std::fill(indices + count, indices + size, 0);
  std::fill(runs + count, runs + size + 1, sorted.indptr[sorted.rows]);
}

int64_t product_scratch_bytes(int32_t rows, int32_t columns, int32_t entries, int threads) {
  return threads * set_bytes(columns) + 12 * int64_t{entries} + 4 * int64_t{rows};
}

void count_product(
    const Compressed& left, const Compressed& right, int threads, char* scratch, int32_t* indptr) {
  std::atomic<int64_t> total{0};
  for_product_rows(
      left, right, threads, scratch,
      [&](int32_t begin, int32_t end, const PackedRows* packed, ColumnSet& set, auto repeat) {
        int64_t found = 0;
        for (int32_t row = begin; row < end && total + found <= INT32_MAX; ++row) {
          if (const int32_t distance = repeat(row).distance) {
            found += indptr[row + 1] = indptr[row + 1 - distance];
            continue;
          }
          set.fill(left, right, packed, row);
          found += indptr[row + 1] = set.take_count();
        }
        total += found;
      });
  indptr[0] = 0;
  if (total > INT32_MAX) {
    indptr[left.rows] = -1;
  } else {
    std::partial_sum(indptr, indptr + left.rows + 1, indptr);
  }
}

void list_product(
    const int32_t* indptr, const Compressed& left, const Compressed& right, int threads,
    char* scratch, int32_t* indices) {
  for_product_rows(
      left, right, threads, scratch,
      [&](int32_t begin, int32_t end, const PackedRows* packed, ColumnSet& set, auto repeat) {
        for (int32_t row = begin; row < end; ++row) {
          int32_t* out = indices + indptr[row];
          if (const auto [distance, step] = repeat(row); distance > 0) {
            const int32_t length = indptr[row + 1] - indptr[row];
            const int32_t* const earlier = indices + indptr[row - distance];
            for (int32_t i = 0; i < length; ++i) out[i] = earlier[i] + step;
            continue;
          }
          set.fill(left, right, packed, row);
          set.take_sorted(out);
        }
      });
}

}  // namespace sparse::cpu
