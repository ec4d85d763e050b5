// One pass deals the entries into buckets of neighbouring groups, few enough to be written as
// streams. Each bucket is then small enough for a radix sort in cache. No step branches on a key.
#include <bit>
#include <numeric>
#include <span>

#include "backend/cpu/runtime/instruction_sets.h"
#include "backend/cpu/runtime/partition.h"
#include "backend/cpu/runtime/thread_pool.h"
#include "backend/cpu/structure/patterns.h"
#include "backend/cpu/structure/row_sorter.h"

namespace sparse::cpu {
namespace {

constexpr int64_t kBucketEntries = 8192, kMostBuckets = 1024, kMostChunks = 64;
constexpr int kMostDigitBits = 11;

int bits_below(int64_t limit) {
  return std::bit_width<uint64_t>(std::max<int64_t>(limit, 1) - 1);
}

// An entry is one word: its group within the bucket, then its index, then its own number.
struct Plan {
  Plan(int64_t groups, int64_t indices, int64_t size, int threads)
      : entry_bits(bits_below(size)), index_bits(bits_below(indices)) {
    const int64_t wanted = std::clamp<int64_t>(size / kBucketEntries, 1, kMostBuckets);
    group_bits = std::min(bits_below(ceil_div(groups, wanted)), 63 - entry_bits - index_bits);
    buckets = ceil_div(groups, int64_t{1} << group_bits);
    chunks = std::clamp<int64_t>(size / (8 * buckets + kBucketEntries), 1, kMostChunks);
    chunks = std::min<int64_t>(chunks, threads);
    cursors_apart = buckets + 2 * kCacheLine / sizeof(int32_t);
  }

  int entry_bits, index_bits, group_bits;
  int64_t buckets;
  int64_t chunks;         // of the entries, each dealt by one thread with cursors of its own
  int64_t cursors_apart;  // so that no two chunks count in one cache line
};

// Sorts by `bits` bits from `low` on, keeping ties in order. Returns the buffer that has the
// result.
uint64_t* radix_sort(uint64_t* words, uint64_t* spare, int64_t size, int low, int bits) {
  if (size < 48) {
    std::sort(words, words + size);
    return words;
  }
  const int passes = ceil_div(bits, std::min(kMostDigitBits, bits_below(size)));
  for (int pass = 0; pass < passes; ++pass) {
    const int digit_bits = ceil_div(bits, passes), shift = low + pass * digit_bits;
    if (shift >= low + bits) break;
    const uint64_t mask = (uint64_t{1} << digit_bits) - 1;
    int32_t cursors[1 << kMostDigitBits];
    std::fill_n(cursors, mask + 1, 0);
    for (int64_t i = 0; i < size; ++i) ++cursors[words[i] >> shift & mask];
    std::exclusive_scan(cursors, cursors + mask + 1, cursors, 0);
    for (int64_t i = 0; i < size; ++i) spare[cursors[words[i] >> shift & mask]++] = words[i];
    std::swap(words, spare);
  }
  return words;
}

// Fills `words` bucket by bucket. Returns where each bucket ends.
const int32_t* deal(
    const Entries& entries, bool by_column, const Plan plan, int32_t* cursors, uint64_t* words) {
  const int64_t used = used_entries(entries);
  const auto for_entries = [&](auto visit) {
    parallel_for(plan.chunks, plan.chunks, [&](int64_t chunk, int) {
      int32_t* mine = cursors + chunk * plan.cursors_apart;
      for_entry_blocks(
          entries, used * chunk / plan.chunks, used * (chunk + 1) / plan.chunks,
          [=](int64_t first, int64_t count, const int32_t* groups, const int32_t* indices) {
            if (by_column) std::swap(groups, indices);
            const Plan local = plan;  // which no store can alias
            for (int64_t i = 0; i < count; ++i) {
              visit(local, mine[groups[i] >> local.group_bits], groups[i], indices[i], first + i);
            }
          });
    });
  };

  std::fill_n(cursors, plan.chunks * plan.cursors_apart, 0);
  for_entries([](const Plan&, int32_t& count, auto...) { ++count; });
  for (int64_t bucket = 0, total = 0; bucket < plan.buckets; ++bucket) {
    for (int64_t chunk = 0; chunk < plan.chunks; ++chunk) {
      total += std::exchange(cursors[chunk * plan.cursors_apart + bucket], total);
    }
  }
  for_entries(
      [words](const Plan& plan, int32_t& at, uint64_t group, uint64_t index, uint64_t entry) {
        group &= (uint64_t{1} << plan.group_bits) - 1;
        __builtin_prefetch(words + at + kCacheLine / 8, 1);
        words[at++] = (group << plan.index_bits | index) << plan.entry_bits | entry;
      });
  return cursors + (plan.chunks - 1) * plan.cursors_apart;
}

// Writes out a sorted bucket that starts at `begin`, and where each of its groups ends.
void unpack(
    const Plan plan, const uint64_t* words, int32_t begin, int32_t size, int32_t* ends,
    int64_t groups, const Grouping out) {
  for (int32_t i = 0; i < size; ++i) {
    out.order[begin + i] = words[i] & ((uint64_t{1} << plan.entry_bits) - 1);
    out.indices[begin + i] = words[i] >> plan.entry_bits & ((uint64_t{1} << plan.index_bits) - 1);
  }
  std::fill_n(ends, groups, begin);
  const int shift = plan.entry_bits + plan.index_bits;
  for (int32_t i = 0; i < size; ++i) ends[words[i] >> shift] = begin + i + 1;
  for (int64_t group = 1; group < groups; ++group) {
    ends[group] = std::max(ends[group], ends[group - 1]);
  }
}

}  // namespace

RowSorter::RowSorter()
    : sort_short_(vector_kernels<IndexKernels>(ValueType::float32).sort_short_row) {}

void RowSorter::sort_long(int32_t* indices, int32_t* sources, int32_t count) {
  if (std::ssize(words_) < 2 * int64_t{count}) words_.resize(2 * int64_t{count});
  const auto [least, most] = std::ranges::minmax(std::span(indices, count));
  for (int32_t i = 0; i < count; ++i) words_[i] = uint64_t(indices[i] - least) << 32 | sources[i];
  const uint64_t* sorted = radix_sort(
      words_.data(), words_.data() + count, count, 32, bits_below(most - least + int64_t{1}));
  for (int32_t i = 0; i < count; ++i) {
    indices[i] = (sorted[i] >> 32) + least, sources[i] = static_cast<int32_t>(sorted[i]);
  }
}

int64_t sorting_scratch_bytes(int32_t groups, int32_t indices, int32_t size, int threads) {
  const Plan plan(groups, indices, size, threads);
  return 16 * int64_t{size} + 4 * plan.chunks * plan.cursors_apart;
}

void sort_entries(
    const Entries& entries, bool by_column, int threads, char* scratch, const Grouping& out) {
  const int64_t groups = by_column ? entries.columns : entries.rows, size = entries.size;
  const Plan plan(groups, by_column ? entries.rows : entries.columns, size, threads);
  uint64_t *words = reinterpret_cast<uint64_t*>(scratch), *spare = words + size;
  const int32_t* ends =
      deal(entries, by_column, plan, reinterpret_cast<int32_t*>(spare + size), words);
  const auto begin_of = [=](int64_t bucket) { return bucket == 0 ? 0 : ends[bucket - 1]; };

  // Each worker takes spare room for the largest bucket. The rest is never touched.
  int64_t largest = 1;
  for (int64_t bucket = 0; bucket < plan.buckets; ++bucket) {
    largest = std::max<int64_t>(largest, ends[bucket] - begin_of(bucket));
  }
  const int workers = std::clamp<int64_t>(size / largest, 1, threads_for(8.0 * size));
  out.indptr[0] = 0;
  parallel_for(plan.buckets, workers, [&](int64_t bucket, int worker) {
    const int32_t begin = begin_of(bucket), count = ends[bucket] - begin;
    const uint64_t* sorted = radix_sort(
        words + begin, spare + worker * largest, count, plan.entry_bits,
        plan.index_bits + plan.group_bits);
    const int64_t first = bucket << plan.group_bits;
    const int64_t own = std::min(groups - first, int64_t{1} << plan.group_bits);
    unpack(plan, sorted, begin, count, out.indptr + first + 1, own, out);
  });
  pad_grouping(entries, out);
}

}  // namespace sparse::cpu
