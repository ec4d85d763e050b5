// The vector kernels of attention. Each call covers one head of one group, on one thread.
#pragma once

#include "backend/cpu/runtime/instruction_sets.h"

namespace sparse::cpu {

// A group's queries may be cut among calls at multiples of this, and its keys likewise. It is a
// multiple of every tile, so such cuts change no bit of a result.
constexpr int64_t kAttentionPiece = 384;

// The most keys that scratch holds at once.
constexpr int64_t kHeldKeys = 12 * kAttentionPiece;

constexpr double kLog2E = 1.4426950408889634;

struct OutputRows {
  void* data;  // null if they are not wanted
  int64_t stride;
};

// Rows that the thread will soon need. Those of one head are too far apart for the processor to
// foresee, and a short group has too little arithmetic to make up for waiting on them.
struct UpcomingRows {
  const char* data;
  int64_t count, step, bytes;
};

// Rows of one head, from the first that the call covers.
struct AttentionHead {
  Rows q, k, v;
  int64_t queries, keys, dim, value_dim;
  double scale;
  int64_t held_keys;  // kHeldKeys, unless no group has so many
  void* scratch;
  const UpcomingRows* upcoming;  // ends with a part that has no data; may be null
};

struct AttentionFactor {
  Rows left, right;
  int64_t width;
};

struct AttentionKernels {
  void (*forward)(const AttentionHead&, OutputRows out, OutputRows statistics);
  // dk and dv are wanted together, and then for no more than `held_keys` keys.
  void (*backward)(
      const AttentionHead&, Rows cotangent, Rows result, Rows statistics, OutputRows dq,
      OutputRows dk, OutputRows dv);
  // Null for half types.
  void (*sum)(
      const AttentionHead&, Rows statistics, bool transposed, const AttentionFactor*, int factors,
      OutputRows out);
  // Enough for any of them. `widths` is the total of all factors.
  double (*scratch_bytes)(const AttentionHead&, bool backward, int64_t widths, int factors);
};

}  // namespace sparse::cpu
