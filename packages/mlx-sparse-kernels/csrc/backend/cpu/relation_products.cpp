// Both products walk the output in blocks of rows and sort each block's pairs by tap. A tap's
// weights are then used many times in a row while the block's rows stay in cache, and nothing of
// size pairs x channels is ever stored.
#include <cstring>

#include "backend/cpu/products.h"
#include "backend/cpu/runtime/partition.h"
#include "backend/cpu/runtime/scratch.h"
#include "backend/cpu/runtime/thread_pool.h"

namespace sparse::cpu {
namespace {

// A dense multiply-add is this much cheaper than the sparse one that threads_for counts in.
constexpr double kDenseCost = 0.125;

// relation_outer takes no more runs of rows than this, nor than have their sums in this many bytes.
constexpr int64_t kMostRuns = 16, kMostSumBytes = 32 << 20;

struct Worker {
  Scratch pairs, reals;
};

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

// Calls body(first row, end row, pairs) for equal blocks of at most `most` rows. The pairs' targets
// count from the block's first row.
template <class Body>
void for_blocks(
    const Relation& relation, std::pair<int32_t, int32_t> run, int64_t most, Scratch& scratch,
    Body body) {
  const Compressed& pattern = relation.pattern;
  const auto tap_of = [&](int32_t p) {
    return relation.taps[pattern.order ? pattern.order[p] : p];
  };
  const int64_t rows = run.second - run.first, blocks = ceil_div(rows, most);
  for (int64_t block = 0; block < blocks; ++block) {
    const int32_t begin = run.first + rows * block / blocks;
    const int32_t end = run.first + rows * (block + 1) / blocks;
    const int32_t first = pattern.indptr[begin];
    const int64_t count = pattern.indptr[end] - first, slots = relation.tap_count + int64_t{2};

    int32_t* starts = scratch.get<int32_t>(slots + 3 * count);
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
    body(begin, end, TapPairs{starts, sources, targets, relation.tap_count});
  }
}

double work_of(int64_t units, const Groups& groups) {
  const double products = 1.0 * groups.count * groups.channels.in * groups.channels.padded_out;
  return units * (8 + kDenseCost * products);
}

}  // namespace

void relation_matmul(
    const Relation& relation, const Operand& x, const Operand& weights, const Operand& bias,
    int32_t group_count, const Result& result) {
  const Kernels& kernels = result.kernels;
  const Groups groups(kernels, weights.extent(-2), weights.extent(-1), group_count);
  const Channels& channels = groups.channels;
  const int64_t tap_bytes = channels.in * channels.padded_out * kernels.real_size;
  const auto panels = allocate(groups.count * relation.tap_count * tap_bytes);

  const int threads = threads_for(work_of(RowRuns::units(relation.pattern), groups));
  const int64_t most_rows = block_rows(kernels, channels);
  // Each run reads all the weights, so a small relation gets few runs.
  const int64_t runs_per_thread =
      std::clamp<int64_t>(relation.pattern.rows / most_rows / threads, 1, 16);
  const RowRuns runs(
      relation.pattern, ceil_div(RowRuns::units(relation.pattern), threads * runs_per_thread));
  std::vector<Worker> workers(threads);

  const char* packed = nullptr;
  for (int64_t member = 0; member < count_of(result.batch); ++member) {
    if (const char* taps = weights.member(result.batch, member); taps != packed) {
      packed = taps;
      const int64_t count = groups.count * relation.tap_count;
      parallel_ranges(count, tap_bytes / 4.0, [&](int64_t i, int64_t end) {
        for (; i < end; ++i) {
          const int64_t group = i / relation.tap_count, tap = i % relation.tap_count;
          kernels.pack_weights(
              taps + tap * weights.stride(-3) * kernels.value_size +
                  group * groups.out_bytes * weights.stride(-1),
              weights.stride(-2), weights.stride(-1), channels, panels.get() + i * tap_bytes);
        }
      });
    }
    parallel_for(runs.size(), threads, [&](int64_t run, int id) {
      Worker& worker = workers[id];
      for_blocks(
          relation, runs[run], most_rows, worker.pairs,
          [&](int32_t begin, int32_t end, const TapPairs& pairs) {
            const int64_t reals = (end - begin) * channels.padded_out + kMatmulPairs * channels.in;
            const int64_t row = member * relation.pattern.rows + begin;
            const char* biases = bias.member(result.batch, member);
            for (int64_t group = 0; group < groups.count; ++group) {
              kernels.relation_matmul(
                  pairs, shifted(x.rows(result.batch, member), group * groups.in_bytes),
                  panels.get() + group * relation.tap_count * tap_bytes,
                  biases ? biases + group * groups.out_bytes : nullptr, channels, end - begin,
                  worker.reals.get(reals * kernels.real_size),
                  result.data + (row * groups.count + group) * groups.out_bytes);
            }
          });
    });
  }
}

void relation_outer(
    const Relation& relation, const Operand& a, const Operand& b, int32_t group_count,
    const Result& result) {
  const Kernels& kernels = result.kernels;
  const int64_t group_in = a.extent(-1) / group_count;
  const Groups groups(kernels, group_in, b.extent(-1), group_count);
  const Channels& channels = groups.channels;
  const int64_t taps = relation.tap_count, units = RowRuns::units(relation.pattern);
  const int64_t group_bytes = channels.in * channels.padded_out * kernels.real_size;
  const int64_t tap_bytes = groups.count * group_bytes, tap_reals = tap_bytes / kernels.real_size;

  // Each run of rows has sums of its own, and is long enough to repay clearing and adding them.
  const int64_t affordable = kMostSumBytes / (taps * tap_bytes);
  const int64_t wanted =
      std::clamp<int64_t>(std::min(units / (256 * taps), affordable), 1, kMostRuns);
  const RowRuns runs(relation.pattern, ceil_div(units, wanted));
  const auto sums = allocate(runs.size() * taps * tap_bytes);

  // Few runs are also split by tap, which changes no sum.
  const int threads = threads_for(work_of(units, groups));
  const int64_t shares = threads == 1 ? 1 : std::min(taps, ceil_div(4 * threads, wanted));
  const int64_t scratch_bytes =
      kOuterPairs * (channels.padded_out + channels.in + 2 * kOuterSkew) * kernels.real_size;
  std::vector<Worker> workers(threads);

  for (int64_t member = 0; member < count_of(result.batch); ++member) {
    parallel_for(runs.size() * shares, threads, [&](int64_t task, int id) {
      Worker& worker = workers[id];
      const int64_t run = task / shares, share = task % shares;
      const auto sums_of = [&](int64_t tap) { return sums.get() + (run * taps + tap) * tap_bytes; };
      for (int64_t tap = share; tap < taps; tap += shares) std::memset(sums_of(tap), 0, tap_bytes);
      for_blocks(
          relation, runs[run], block_rows(kernels, channels), worker.pairs,
          [&](int32_t begin, int32_t, const TapPairs& pairs) {
            Rows block = b.rows(result.batch, member);
            block = shifted(block, begin * block.stride * kernels.value_size);
            for (int64_t tap = share; tap < taps; tap += shares) {
              const int32_t first = pairs.starts[tap];
              for (int64_t group = 0; group < groups.count; ++group) {
                kernels.relation_outer(
                    pairs.sources + first, pairs.targets + first, pairs.starts[tap + 1] - first,
                    shifted(a.rows(result.batch, member), group * groups.in_bytes),
                    shifted(block, group * groups.out_bytes), channels,
                    worker.reals.get(scratch_bytes), sums_of(tap) + group * group_bytes);
              }
            }
          });
    });
    const int64_t out_bytes = group_in * b.extent(-1) * kernels.value_size;
    parallel_ranges(taps, kDenseCost * runs.size() * tap_reals, [&](int64_t tap, int64_t end) {
      for (; tap < end; ++tap) {
        for (int64_t group = 0; group < groups.count; ++group) {
          kernels.finish_outer(
              sums.get() + tap * tap_bytes + group * group_bytes, runs.size(), taps * tap_reals,
              channels, result.data + (member * taps + tap) * out_bytes + group * groups.out_bytes);
        }
      }
    });
  }
}

double relation_scratch_bytes(const RelationSizes& sizes, bool outer, const Result& result) {
  const Kernels& kernels = result.kernels;
  const Groups groups(kernels, sizes.in_channels / sizes.groups, sizes.out_channels, sizes.groups);
  const Channels& channels = groups.channels;
  const double row_bytes = channels.padded_out * kernels.real_size;
  const double weights = row_bytes * channels.in * groups.count * sizes.taps;
  const double shared =
      outer ? std::max(weights, std::min<double>(kMostRuns * weights, kMostSumBytes)) : weights;

  const int64_t rows =
      outer ? kOuterPairs : std::min<int64_t>(sizes.rows, block_rows(kernels, channels));
  const double worker = rows * row_bytes + 4.0 * sizes.taps +
                        (outer ? kOuterPairs : kMatmulPairs) * channels.in * kernels.real_size;
  const int threads = threads_for(work_of(int64_t{sizes.rows} + sizes.entries, groups));
  // The workers' blocks hold each pair once at most, in three words.
  return shared + Scratch::kGrowth * (threads * worker + 12.0 * sizes.entries);
}

}  // namespace sparse::cpu
