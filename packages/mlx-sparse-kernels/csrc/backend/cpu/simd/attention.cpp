// Attention, a block of keys at a time, with a running maximum and sum for each query (Dao and
// others, FlashAttention). Compiled once for each instruction set.
#include "backend/cpu/simd/attention_tiles.h"

namespace sparse::cpu {
namespace {

// Their scores, and in the backward pass the cotangents of those too, stay in the first-level
// cache.
constexpr int64_t kForwardKeys = 64, kBackwardKeys = 32;

template <class R>
struct Forward {
  // Takes the next `keys` keys into the running statistics and sums.
  template <int V>
  __attribute__((noinline)) void add(
      const R* k, const R* v, int64_t keys, Prefetcher& ahead) const {
    R *const weights = this->weights, *const sums = this->sums;
    const TileRow<R> largest = tile_row(statistics, 0), total = tile_row(statistics, 1);
    Full<R> top[V], decay[V], added[V] = {};
    UNROLLED
    for (int i = 0; i < V; ++i) top[i] = largest[i];
    multiply<V, R>(
        {k, dim, 1}, q, kTile<R>, keys, dim,
        [&](int64_t key, int i, Full<R> score) {
          tile_row(weights, key).set(i, score);
          top[i] = greater(score, top[i]);
        },
        &ahead);
    for (int64_t key = 0; key < keys; ++key) {
      const TileRow<R> row = tile_row(weights, key);
      UNROLLED
      for (int i = 0; i < V; ++i) {
        const Full<R> weight = exp2_negative<R>(row[i] - top[i]);
        row.set(i, weight);
        added[i] += weight;
      }
    }
    UNROLLED
    for (int i = 0; i < V; ++i) {
      decay[i] = exp2_negative<R>(largest[i] - top[i]);
      largest.set(i, top[i]);
      total.set(i, total[i] * decay[i] + added[i]);
    }
    multiply<V, R>(
        {v, 1, value_dim}, weights, kTile<R>, value_dim, keys,
        [&](int64_t c, int i, Full<R> sum) {
          const TileRow<R> row = tile_row(sums, c);
          row.set(i, row[i] * decay[i] + sum);
        },
        &ahead);
  }

  int64_t dim, value_dim;
  R *q, *weights, *sums, *statistics;
};

template <class R>
struct Backward {
  // With P the weights and g the cotangent, dS = P (g . v - g . result) is that of the scores.
  template <int V>
  __attribute__((noinline)) void weigh(
      const R* k, const R* v, int64_t keys, Prefetcher& ahead) const {
    R *const weights = this->weights, *const slopes = this->slopes;
    const TileRow<R> largest = tile_row(statistics, 0), inverse = tile_row(statistics, 1),
                     mean = tile_row(statistics, 2);
    multiply<V, R>(
        {k, dim, 1}, q, kTile<R>, keys, dim,
        [=](int64_t key, int i, Full<R> score) {
          tile_row(weights, key).set(i, exp2_negative<R>(score - largest[i]) * inverse[i]);
        },
        &ahead);
    multiply<V, R>(
        {v, value_dim, 1}, g, kTile<R>, keys, value_dim,
        [=](int64_t key, int i, Full<R> dot) {
          tile_row(slopes, key).set(i, tile_row(weights, key)[i] * (dot - mean[i]));
        },
        &ahead);
  }

  int64_t dim, value_dim;
  R *q, *g, *weights, *slopes, *statistics;
};

// The keys and values from `first` on, as contiguous reals.
template <class T>
struct HeldKeys {
  using R = Real<T>;

  HeldKeys(const AttentionHead& head, Arena<R>& arena)
      : head(head),
        k(arena.take(head.held_keys * head.dim)),
        v(arena.take(head.held_keys * head.value_dim)) {}

  // Calls body(first key, count, k, v) for each block of keys.
  template <class Body>
  ALWAYS_INLINE void for_blocks(int64_t block, Body body) {
    for (int64_t start = 0; start < head.keys; start += head.held_keys) {
      const int64_t count = lesser(head.held_keys, head.keys - start);
      if (start != first) {
        read_rows<T>(head.k, start, count, head.dim, k, head.dim);
        read_rows<T>(head.v, start, count, head.value_dim, v, head.value_dim);
        first = start;
      }
      for (int64_t at = 0; at < count; at += block) {
        body(start + at, lesser(block, count - at), k + at * head.dim, v + at * head.value_dim);
      }
    }
  }

  const AttentionHead& head;
  R *k, *v;
  int64_t first = -1;
};

constexpr int64_t widest(const AttentionHead& head) {
  return head.dim + head.value_dim + 2;
}

template <class T>
void forward(const AttentionHead& head, OutputRows out, OutputRows statistics) {
  using R = Real<T>;
  const int64_t dim = head.dim, value_dim = head.value_dim;
  Arena<R> arena{static_cast<R*>(head.scratch)};
  const Forward<R> tiles{
      dim,          value_dim, arena.tile(dim), arena.tile(kForwardKeys), arena.tile(value_dim),
      arena.tile(2)};
  R* const rows = arena.tile(widest(head));
  HeldKeys<T> keys(head, arena);
  Prefetcher ahead(head.upcoming, ceil_div(head.queries, kTile<R>) * head.keys / 4);
  const TileRow<R> largest = tile_row(tiles.statistics, 0), total = tile_row(tiles.statistics, 1);
  for (int64_t first = 0; first < head.queries; first += kTile<R>) {
    const QueryBlock<T> block{first, lesser(kTile<R>, head.queries - first)};
    block.read(head.q, dim, rows, tiles.q, head.scale * kLog2E);
    clear(tiles.sums, padded<R>(value_dim) * kTile<R>);
    clear(total.data, kTile<R>);
    // Not minus infinity, which would make NaN of a score that is.
    for (int i = 0; i < kTileVectors; ++i) largest.set(i, splat(kLowest<R>));
    keys.for_blocks(kForwardKeys, [&](int64_t, int64_t count, const R* k, const R* v) {
      with_count<kTileVectors>(
          block.vectors(), [&]<int V>(Count<V>) { tiles.template add<V>(k, v, count, ahead); });
    });
    for (int i = 0; i < block.vectors() && head.keys > 0; ++i) {
      const Full<R> inverse = R{1} / total[i];
      total.set(i, inverse);
      for (int64_t c = 0; c < value_dim; ++c) {
        const TileRow<R> row = tile_row(tiles.sums, c);
        row.set(i, row[i] * inverse);
      }
    }
    block.write(tiles.sums, value_dim, rows, out);
    R* to = static_cast<R*>(statistics.data) + first * statistics.stride;
    for (int64_t i = 0; i < block.count; ++i, to += statistics.stride) {
      to[0] = largest.data[i];
      to[1] = total.data[i];
    }
  }
}

// Fills the first two rows of a tile.
template <class R>
void read_statistics(Rows statistics, int64_t first, int64_t count, R* tile) {
  clear(tile, 2 * kTile<R>);
  for (int64_t i = 0; i < count; ++i) {
    const R* from = RealRows<R>(statistics)[first + i];
    tile[i] = from[0];
    tile[kTile<R> + i] = from[1];
  }
}

// dq = scale dS k, dk = scale dS^T q and dv = P^T g.
template <class T>
void backward(
    const AttentionHead& head, Rows cotangent, Rows result, Rows statistics, OutputRows dq,
    OutputRows dk, OutputRows dv) {
  using R = Real<T>;
  constexpr int N = kLanes<R>;
  const int64_t dim = head.dim, value_dim = head.value_dim;
  const int64_t k_step = padded<R>(dim), v_step = padded<R>(value_dim);
  Arena<R> arena{static_cast<R*>(head.scratch)};
  const Backward<R> tiles{
      dim,
      value_dim,
      arena.tile(dim),
      arena.tile(value_dim),
      arena.tile(kBackwardKeys),
      arena.tile(kBackwardKeys),
      arena.tile(3)};
  R *const q_rows = arena.tile(dim), *const g_rows = arena.tile(value_dim),
           *const sums = arena.tile(widest(head));
  HeldKeys<T> keys(head, arena);
  R *const k_sums = arena.take(head.held_keys * k_step), *const v_sums = arena.next;
  Prefetcher ahead(head.upcoming, ceil_div(head.queries, kTile<R>) * head.keys * 3 / 8);
  if (dk.data) {
    clear(k_sums, head.keys * k_step);
    clear(v_sums, head.keys * v_step);
  }
  for (int64_t first = 0; first < head.queries; first += kTile<R>) {
    const QueryBlock<T> block{first, lesser(kTile<R>, head.queries - first)};
    const int vectors = block.vectors();
    read_statistics(statistics, first, block.count, tiles.statistics);
    block.read(result, value_dim, g_rows, sums);
    block.read(cotangent, value_dim, g_rows, tiles.g);
    block.read(head.q, dim, q_rows, tiles.q, head.scale * kLog2E);
    for (int i = 0; i < vectors; ++i) {
      Full<R> mean{};
      for (int64_t c = 0; c < value_dim; ++c)
        mean += tile_row(sums, c)[i] * tile_row(tiles.g, c)[i];
      tile_row(tiles.statistics, 2).set(i, mean);
    }
    clear(sums, k_step * kTile<R>);
    keys.for_blocks(kBackwardKeys, [&](int64_t key, int64_t count, const R* k, const R* v) {
      with_count<kTileVectors>(
          vectors, [&]<int V>(Count<V>) { tiles.template weigh<V>(k, v, count, ahead); });
      if (dq.data) add_product<R>({k, 1, dim}, tiles.slopes, kTile<R>, dim, count, vectors, sums);
      if (!dk.data) return;
      const Scalars<R> slopes{tiles.slopes, kTile<R>, 1}, weights{tiles.weights, kTile<R>, 1};
      add_product(slopes, q_rows, k_step, count, block.count, k_step / N, k_sums + key * k_step);
      add_product(weights, g_rows, v_step, count, block.count, v_step / N, v_sums + key * v_step);
    });
    if (dq.data) block.write(sums, dim, q_rows, dq, head.scale);
  }
  if (!dk.data) return;
  for (int64_t i = 0; i < head.keys * k_step; i += N)
    store<N>(k_sums + i, load<N>(k_sums + i) * static_cast<R>(head.scale));
  write_rows<T>(k_sums, head.keys, dim, dk, 0);
  write_rows<T>(v_sums, head.keys, value_dim, dv, 0);
}

// Scores have the bits that they had in the forward pass, as the same side is scaled.
template <class R>
void sum(
    const AttentionHead& head, Rows statistics, bool transposed, const AttentionFactor* factors,
    int factor_count, OutputRows out) {
  const int64_t dim = head.dim, value_dim = head.value_dim;
  const R scale = head.scale * kLog2E;
  int64_t width = widest(head);
  for (int f = 0; f < factor_count; ++f) width += factors[f].width;
  Arena<R> arena{static_cast<R*>(head.scratch)};
  R *const q = arena.tile(dim), *const weights = arena.tile(kBackwardKeys),
           *const dots = arena.tile(kBackwardKeys), *const sums = arena.tile(value_dim),
           *const largest = arena.tile(2), *const rows = arena.tile(width),
           *const right = arena.take(kBackwardKeys * width);
  for (int64_t first = 0; first < head.queries; first += kTile<R>) {
    const QueryBlock<R> block{first, lesser(kTile<R>, head.queries - first)};
    const int vectors = block.vectors();
    block.read(head.q, dim, rows, q, transposed ? 1 : scale);
    Arena<R> lefts = arena;
    for (int f = 0; f < factor_count; ++f)
      block.read(factors[f].left, factors[f].width, rows, lefts.tile(factors[f].width));
    if (!transposed) read_statistics(statistics, first, block.count, largest);
    clear(sums, padded<R>(value_dim) * kTile<R>);

    for (int64_t key = 0; key < head.keys; key += kBackwardKeys) {
      const int64_t count = lesser(kBackwardKeys, head.keys - key);
      // Calls body(j, i, dots) with the dot products of the rows in `right` and a tile.
      const auto for_dots = [&](const R* left, int64_t terms, auto body) {
        clear(dots, count * kTile<R>);
        add_product<R>({right, terms, 1}, left, kTile<R>, count, terms, vectors, dots);
        for (int64_t j = 0; j < count; ++j) {
          for (int i = 0; i < vectors; ++i)
            tile_row(weights, j).set(i, body(j, i, tile_row(dots, j)[i]));
        }
      };
      read_rows<R>(head.k, key, count, dim, right, dim);
      for (int64_t i = 0; transposed && i < count * dim; ++i) right[i] *= scale;
      for_dots(q, dim, [&](int64_t j, int i, Full<R> score) {
        score -= transposed ? splat(*RealRows<R>(statistics)[key + j]) : tile_row(largest, 0)[i];
        // A maximum that the GPU found may differ in its last bits.
        return exp2_negative<R>(score > 1 ? splat<R>(1) : score);
      });
      lefts = arena;
      for (int f = 0; f < factor_count; ++f) {
        const int64_t terms = factors[f].width;
        read_rows<R>(factors[f].right, key, count, terms, right, terms);
        for_dots(lefts.tile(terms), terms, [&](int64_t j, int i, Full<R> dot) {
          return tile_row(weights, j)[i] * dot;
        });
      }
      read_rows<R>(head.v, key, count, value_dim, right, value_dim);
      add_product<R>({right, 1, value_dim}, weights, kTile<R>, value_dim, count, vectors, sums);
    }
    block.write(sums, value_dim, rows, out);
  }
}

template <class R>
double scratch_bytes(const AttentionHead& head, bool backward, int64_t widths, int factors) {
  const double width = widest(head) + widths + (factors + 4.0) * kLanes<R>;
  const double tiles = (3 * width + kForwardKeys + 2 * kBackwardKeys) * kTile<R>;
  const double keys = head.held_keys * (head.dim + head.value_dim + 0.0);
  const double key_sums = head.held_keys * (padded<R>(head.dim) + padded<R>(head.value_dim) + 0.0);
  return (tiles + kBackwardKeys * width + keys + backward * key_sums) * sizeof(R);
}

template <class T>
constexpr AttentionKernels kernels_of() {
  static_assert(kAttentionPiece % kTile<Real<T>> == 0 && kAttentionPiece % kForwardKeys == 0);
  return {forward<T>, backward<T>, kIsHalf<T> ? nullptr : sum<Real<T>>, scratch_bytes<Real<T>>};
}

// In the order of ValueType.
constexpr AttentionKernels kTables[] = {
    kernels_of<float>(), kernels_of<Half>(), kernels_of<BFloat>(), kernels_of<double>()};

}  // namespace

template <>
const AttentionKernels& compiled_kernels<AttentionKernels, InstructionSet::INSTRUCTION_SET>(
    ValueType type) {
  return kTables[static_cast<int>(type)];
}

}  // namespace sparse::cpu
