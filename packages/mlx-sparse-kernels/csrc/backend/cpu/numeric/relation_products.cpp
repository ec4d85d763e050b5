// Both products walk the output in blocks of rows and sort each block's pairs by tap. A tap's
// weights are then used many times in a row while the block's rows stay in cache, and nothing of
// size pairs x channels is ever stored.
#include <cstring>

#include "backend/cpu/numeric/computed_weights.h"
#include "backend/cpu/numeric/relation_blas.h"
#include "backend/cpu/runtime/partition.h"
#include "backend/cpu/runtime/thread_pool.h"

namespace sparse::cpu {
namespace {

// A dense multiply-add is this much cheaper than the sparse one that threads_for counts in.
constexpr double kDenseCost = 0.125;

// relation_outer takes no more runs of rows than this, nor than have their sums in this many bytes.
constexpr int64_t kMostRuns = 16, kMostSumBytes = 32 << 20;

// Each of its blocks reads and writes the sums of every tap, which long blocks do seldom.
constexpr int64_t kOuterBlockRows = 2048;

// The most pairs that are sorted at a time. A longer row is summed in segments of this length.
constexpr int32_t kMostPairs = 2 * kLongSum;

// Each group is a product of its own, except that depthwise ones share a vector in a single pass.
struct Groups {
  Groups(const Kernels& kernels, int64_t group_in, int64_t all_out, int64_t groups) {
    const bool depthwise = groups > 1 && group_in == 1 && all_out == groups && kernels.parts == 1;
    count = depthwise ? 1 : groups;
    const int64_t out = all_out / count * kernels.parts;
    channels = {
        group_in * kernels.parts, out, round_up(out, kernels.lanes), out * count, depthwise};
    in_bytes = group_in * kernels.value_size;
    out_bytes = all_out / count * kernels.value_size;
  }

  Channels channels;
  int64_t count, in_bytes, out_bytes;
};

Rows shifted(Rows rows, int64_t bytes) {
  return {static_cast<const char*>(rows.data) + bytes, rows.stride};
}

// The rows whose sums take a fair part of a core's second-level cache.
int64_t block_rows(const Kernels& kernels, const Channels& channels) {
  return std::clamp<int64_t>((192 << 10) / (channels.padded_out * kernels.real_size), 192, 1024);
}

double sorting_bytes(const Relation& relation) {
  return sizeof(int32_t) *
         (relation.tap_count + 2.0 + 3 * std::min(relation.pattern.size, kMostPairs));
}

// Sorts the `count` pairs from `first` on, which lie in the rows from `begin` to `end`. Their
// targets count from `begin`.
TapPairs sort_by_tap(
    const Relation& relation, int32_t begin, int32_t end, int32_t first, int64_t count,
    char* scratch) {
  const Compressed& pattern = relation.pattern;
  const auto tap_of = [&](int32_t p) {
    return relation.taps[pattern.order ? pattern.order[p] : p];
  };
  const int64_t slots = relation.tap_count + int64_t{2};
  int32_t* starts = reinterpret_cast<int32_t*>(scratch);
  int32_t *sources = starts + slots, *targets = sources + count, *row_of = targets + count;
  std::fill_n(starts, slots, 0);
  for (int64_t i = 0; i < count; ++i) ++(starts + 2)[tap_of(first + i)];
  for (int64_t tap = 2; tap < slots; ++tap) starts[tap] += starts[tap - 1];
  if (count > 0)
    rows_of({.indptr = pattern.indptr + begin, .rows = end - begin}, first, count, row_of);
  // Each cursor ends where the next tap starts, which leaves `starts` as its name says.
  for (int64_t i = 0; i < count; ++i) {
    const int32_t at = (starts + 1)[tap_of(first + i)]++;
    sources[at] = pattern.indices[first + i];
    targets[at] = row_of[i];
  }
  return {starts, sources, targets, relation.tap_count};
}

struct Block {
  int32_t begin, end;  // rows
  TapPairs pairs;
  bool is_segment, is_first;  // of one long row
};

// Calls body(block) for blocks of at most `most` rows and kMostPairs pairs.
template <class Body>
void for_blocks(
    const Relation& relation, std::pair<int32_t, int32_t> run, int64_t most, char* scratch,
    Body body) {
  const int32_t* const indptr = relation.pattern.indptr;
  const int64_t rows = run.second - run.first, blocks = ceil_div(rows, most);
  int32_t begin = run.first;
  for (int64_t block = 1; block <= blocks; ++block) {
    for (const int32_t stop = run.first + rows * block / blocks; begin < stop;) {
      const int64_t limit = int64_t{indptr[begin]} + kMostPairs;
      const int32_t end =
          std::upper_bound(indptr + begin + 2, indptr + stop + 1, limit) - indptr - 1;
      int64_t first = indptr[begin];
      do {
        const int64_t count = std::min<int64_t>(kMostPairs, indptr[end] - first);
        const TapPairs pairs = sort_by_tap(relation, begin, end, first, count, scratch);
        body(Block{begin, end, pairs, indptr[end] > limit, first == indptr[begin]});
      } while ((first += kMostPairs) < indptr[end]);
      begin = end;
    }
  }
}

int threads_of(const Relation& relation, const Groups& groups) {
  const double products = 1.0 * groups.count * groups.channels.in * groups.channels.padded_out;
  return threads_for(
      (1.0 * relation.pattern.rows + relation.pattern.size) * (8 + kDenseCost * products));
}

}  // namespace

Task relation_matmul(
    const Relation& relation, const Operand& x, const Operand& weights, const Operand& bias,
    int32_t group_count, const Result& result, Scratch& scratch) {
  return relation_matmul(relation, x, weights, bias, group_count, result, scratch, {});
}

Task relation_matmul(
    const Relation& relation, const Operand& x, const Operand& weights, const Operand& bias,
    int32_t group_count, const Result& result, Scratch& scratch, const ComputedWeights& computed) {
  const Kernels& kernels = result.kernels;
  const Groups groups(kernels, weights.extent(-2), weights.extent(-1), group_count);
  const Channels channels = groups.channels;
  const RelationBlas blas(kernels, channels);
  const int64_t row_bytes = channels.padded_out * kernels.real_size,
                tap_bytes = channels.in * row_bytes;
  const int64_t most_rows = std::min<int64_t>(relation.pattern.rows, block_rows(kernels, channels));
  const int threads = threads_of(relation, groups);
  char* const panels = scratch.take(1.0 * groups.count * relation.tap_count * tap_bytes);
  const Pieces sorted = scratch.take_pieces(sorting_bytes(relation), threads);
  // Each group's total for a long row, and then the kernel's scratch, which starts with its sums.
  const int64_t totals_bytes = groups.count * row_bytes;
  const Pieces reals = scratch.take_pieces(
      totals_bytes + most_rows * row_bytes + kMatmulPairs * channels.in * kernels.real_size +
          blas.scratch_bytes(),
      threads);

  const int writers = std::min<int64_t>(
      relation.tap_count, threads_for(groups.count * relation.tap_count * (tap_bytes / 4.0)));
  const Pieces written = scratch.take_pieces(
      computed.write_tap ? 1.0 * count_of(weights.shape) * kernels.value_size : 0, writers);

  const auto pack = [=, &kernels](const char* matrix, int64_t group, int64_t tap) {
    const int64_t in_stride = weights.stride(-2), out_stride = weights.stride(-1);
    const char* const from = matrix + group * groups.out_bytes * out_stride;
    char* const to = panels + (group * relation.tap_count + tap) * tap_bytes;
    if (blas.gemm) return blas.pack_weights(from, in_stride, out_stride, to);
    kernels.pack_weights(from, in_stride, out_stride, channels, to);
  };
  const auto multiply = [=, &kernels](int64_t member, int worker, const Block& block) {
    const char* biases = block.is_first ? bias.member(result.batch, member) : nullptr;
    const int64_t row = member * relation.pattern.rows + block.begin;
    char* const sums = reals[worker] + totals_bytes;
    for (int64_t group = 0; group < groups.count; ++group) {
      char* const out = result.data + (row * groups.count + group) * groups.out_bytes;
      const Rows from = shifted(x.rows(result.batch, member), group * groups.in_bytes);
      const char* const own_panels = panels + group * relation.tap_count * tap_bytes;
      const char* const own_bias = biases ? biases + group * groups.out_bytes : nullptr;
      const int32_t rows = block.end - block.begin;
      if (blas.gemm) {
        blas.relation_matmul(block.pairs, from, own_panels, own_bias, rows, sums, out);
      } else {
        kernels.relation_matmul(block.pairs, from, own_panels, own_bias, channels, rows, sums, out);
      }
      if (!block.is_segment) continue;
      char* const total = reals[worker] + group * row_bytes;
      result.real_kernels().sum_partials(
          sums, block.is_first ? 1 : 2, (total - sums) / kernels.real_size, channels.padded_out,
          total);
      kernels.sum_partials(total, 1, 0, channels.out, out);
    }
  };

  return [=] {
    // Each run reads all the weights, so a small relation gets few runs.
    const int64_t runs_per_thread =
        std::clamp<int64_t>(relation.pattern.rows / most_rows / threads, 1, 16);
    // The bits that a BLAS gives depend on the blocks, so these must not depend on the threads.
    const int64_t wanted =
        blas.gemm ? ceil_div(relation.pattern.rows, most_rows) : threads * runs_per_thread;
    const RowRuns runs(relation.pattern, ceil_div(RowRuns::units(relation.pattern), wanted));
    const char* packed = nullptr;
    for (int64_t member = 0; member < count_of(result.batch); ++member) {
      if (computed.write_tap) {
        const int64_t taps = member == 0 || computed.batched ? relation.tap_count : 0;
        parallel_for(taps, writers, [&](int64_t tap, int worker) {
          computed.write_tap(member, tap, written[worker]);
          for (int64_t group = 0; group < groups.count; ++group) pack(written[worker], group, tap);
        });
      } else if (const char* taps = weights.member(result.batch, member); taps != packed) {
        packed = taps;
        const int64_t count = relation.tap_count, step = weights.stride(-3) * weights.value_size;
        parallel_ranges(groups.count * count, tap_bytes / 4.0, [&](int64_t i, int64_t end) {
          for (; i < end; ++i) pack(taps + i % count * step, i / count, i % count);
        });
      }
      parallel_for(runs.size(), threads, [&](int64_t run, int worker) {
        for_blocks(relation, runs[run], most_rows, sorted[worker], [&](const Block& block) {
          multiply(member, worker, block);
        });
      });
    }
  };
}

Task relation_outer(
    const Relation& relation, const Operand& a, const Operand& b, int32_t group_count,
    const Result& result, Scratch& scratch) {
  const Kernels& kernels = result.kernels;
  const int64_t group_in = a.extent(-1) / group_count, taps = relation.tap_count;
  const Groups groups(kernels, group_in, b.extent(-1), group_count);
  const Channels channels = groups.channels;
  const RelationBlas blas(kernels, channels);
  const int64_t group_bytes = channels.in * channels.padded_out * kernels.real_size;
  const int64_t tap_bytes = groups.count * group_bytes, tap_reals = tap_bytes / kernels.real_size;

  // Each run of rows has sums of its own, and is long enough to repay clearing and adding them.
  const auto runs_for = [=](int64_t units) {
    const int64_t affordable = kMostSumBytes / (taps * tap_bytes);
    return std::clamp<int64_t>(std::min(units / (256 * taps), affordable), 1, kMostRuns);
  };
  const int64_t most_runs = runs_for(int64_t{relation.pattern.rows} + relation.pattern.size);
  const int threads = threads_of(relation, groups);
  char* const sums = scratch.take(1.0 * most_runs * taps * tap_bytes);
  const Pieces sorted = scratch.take_pieces(sorting_bytes(relation), threads);
  const Pieces reals = scratch.take_pieces(
      kOuterPairs * (channels.padded_out + channels.in + 2 * kOuterSkew) * kernels.real_size +
          blas.scratch_bytes(),
      threads);

  return [=, &kernels] {
    const int64_t units = RowRuns::units(relation.pattern), wanted = runs_for(units);
    const RowRuns runs(relation.pattern, ceil_div(units, wanted));
    // Few runs are also split by tap, which changes no sum.
    const int64_t shares = threads == 1 ? 1 : std::min(taps, ceil_div(4 * threads, wanted));
    for (int64_t member = 0; member < count_of(result.batch); ++member) {
      parallel_for(runs.size() * shares, threads, [&](int64_t task, int worker) {
        const int64_t run = task / shares, share = task % shares;
        const auto sums_of = [&](int64_t tap) { return sums + (run * taps + tap) * tap_bytes; };
        for (int64_t tap = share; tap < taps; tap += shares)
          std::memset(sums_of(tap), 0, tap_bytes);
        const auto add = [&](const Block& block) {
          const TapPairs& pairs = block.pairs;
          Rows rows = b.rows(result.batch, member);
          rows = shifted(rows, block.begin * rows.stride * kernels.value_size);
          for (int64_t tap = share; tap < taps; tap += shares) {
            const int32_t first = pairs.starts[tap], count = pairs.starts[tap + 1] - first;
            for (int64_t group = 0; group < groups.count && count > 0; ++group) {
              const int32_t *sources = pairs.sources + first, *targets = pairs.targets + first;
              const Rows left = shifted(a.rows(result.batch, member), group * groups.in_bytes);
              const Rows right = shifted(rows, group * groups.out_bytes);
              char* const to = sums_of(tap) + group * group_bytes;
              if (blas.gemm) {
                blas.relation_outer(sources, targets, count, left, right, reals[worker], to);
              } else {
                kernels.relation_outer(
                    sources, targets, count, left, right, channels, reals[worker], to);
              }
            }
          }
        };
        for_blocks(relation, runs[run], kOuterBlockRows, sorted[worker], add);
      });
      const int64_t out_bytes = group_in * b.extent(-1) * kernels.value_size;
      parallel_ranges(taps, kDenseCost * runs.size() * tap_reals, [&](int64_t tap, int64_t end) {
        for (; tap < end; ++tap) {
          for (int64_t group = 0; group < groups.count; ++group) {
            kernels.finish_outer(
                sums + tap * tap_bytes + group * group_bytes, runs.size(), taps * tap_reals,
                channels,
                result.data + (member * taps + tap) * out_bytes + group * groups.out_bytes);
          }
        }
      });
    }
  };
}

}  // namespace sparse::cpu
