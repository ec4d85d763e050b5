// The vector kernels, compiled once for each instruction set. Each does one piece of work on one
// thread and allocates nothing. A "real" below is the scalar that sums are kept in: a double for
// float64 and otherwise a float, of which a complex number has two.
#pragma once

#include "backend/cpu/runtime/circuit_kernels.h"
#include "backend/cpu/runtime/dense_kernels.h"
#include "backend/cpu/runtime/instruction_sets.h"

namespace sparse::cpu {

// The most stored entries that one call of `spmm`, `sddmm` or `scatter` may cover.
constexpr int kMaxPiece = 4096;

// The most pairs that `relation_outer` copies to its scratch at a time.
constexpr int kOuterPairs = 64;

// It leaves this many reals between them, as rows a power of two apart would share cache sets.
constexpr int kOuterSkew = 16;

// The most pairs that `relation_matmul` widens in its scratch at a time.
constexpr int kMatmulPairs = 8;

struct SpmmPiece {
  Compressed pattern;  // `indptr` and `rows` describe this piece alone
  const void* values;  // null for ones
  Rows x;
  int32_t width;
  void* out;
  bool out_is_real;  // a partial sum, not yet rounded to the value type
  bool prefetch;     // the rows of x are read at random
};

struct SpgemmPiece {
  Compressed mask, left;  // `indptr` and `rows` describe this piece alone
  Compressed right;       // transposed if `by_dots`
  const void* left_values;
  const void* right_reals;  // in the order of `right`
  bool by_dots;
  bool long_sums;  // the line holds doubles
  void* line;      // a value's reals for each column of `right`; all zero if `by_dots`
  void* out;
};

// Pairs of rows, sorted by tap.
struct TapPairs {
  const int32_t* starts;  // one for each tap, and the end
  const int32_t* sources;
  const int32_t* targets;
  int32_t taps;
};

// One group's channel counts, in reals. Panels and sums have rows of `padded_out`, a whole number
// of vectors.
struct Channels {
  int64_t in;
  int64_t out;
  int64_t padded_out;
  int64_t out_stride;  // between the rows of the result, which holds every group
  bool depthwise;      // `in` is 1, and each output channel reads the input channel of its number
};

// The operands of channel_affine and channel_sums. All but `x` may be null.
struct ChannelOperands {
  Rows x, other, gate;
  const void *center, *scale, *shift;  // reals
  const int32_t* active;               // the rows from this one on are padding
  int64_t rows, width;
  bool rectify;
};

struct Kernels {
  int value_size;  // bytes
  int real_size;   // bytes
  int parts;       // reals in a value
  int lanes;       // reals in a vector

  void (*spmm)(const SpmmPiece&);
  // out[targets[p]] += values[p] * x[sources[p]], in reals.
  void (*scatter)(
      const int32_t* targets, const int32_t* sources, int32_t count, const void* values, Rows x,
      int32_t width, void* out);
  // out[p] = a[rows[p]] . b[columns[p]]
  void (*sddmm)(
      const int32_t* rows, const int32_t* columns, int32_t count, Rows a, Rows b, int32_t width,
      bool prefetch, void* out);
  void (*argmax)(
      const Compressed&, const void* values, Rows x, int32_t width, bool give_columns,
      int32_t* out);
  void (*masked_spgemm)(const SpgemmPiece&);
  // out[p] = values[order[p]] as reals, for p in [begin, end). The order may be null.
  void (*gather_values)(
      const void* values, const int32_t* order, int64_t begin, int64_t end, void* out);
  // Adds `count` runs of `size` reals, `stride` apart, in order, and rounds them to values.
  void (*sum_partials)(
      const void* partials, int64_t count, int64_t stride, int64_t size, void* out);

  // Rewrites one tap's weights, whose strides count elements, as the panels of relation_matmul.
  void (*pack_weights)(
      const void* weights, int64_t in_stride, int64_t out_stride, const Channels&, void* panels);
  // Writes `rows` output rows, which the targets count from zero. The scratch holds
  // rows * padded_out + kMatmulPairs * in reals.
  void (*relation_matmul)(
      const TapPairs&, Rows x, const void* panels, const void* bias, const Channels&, int32_t rows,
      void* scratch, void* out);
  // Adds one tap's outer products to its (in, padded_out) sums. The scratch holds
  // kOuterPairs * (padded_out + in + 2 * kOuterSkew) reals.
  void (*relation_outer)(
      const int32_t* sources, const int32_t* targets, int32_t count, Rows a, Rows b,
      const Channels&, void* scratch, void* sums);
  // Rounds one tap's weight gradient, given as `count` sums that are `stride` reals apart.
  void (*finish_outer)(void* sums, int64_t count, int64_t stride, const Channels&, void* out);

  // Both cover the rows from `begin` to `end`, and are null for complex numbers. The first writes
  // those rows of `out`, and the second (2, width) reals.
  void (*channel_affine)(const ChannelOperands&, int64_t begin, int64_t end, void* out);
  void (*channel_sums)(const ChannelOperands&, int64_t begin, int64_t end, void* out);

  const DenseKernels* dense;      // the same for every type
  const CircuitKernels* circuit;  // likewise; real, then complex
};

// The kernels of the instruction set in use.
const Kernels& kernels(ValueType type);

}  // namespace sparse::cpu
