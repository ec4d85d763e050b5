// Helpers of the relation kernels. A threadgroup makes a tile of TILE_ROWS by COLUMNS sums from two
// staged matrices, `left` and `right`. Each SIMD group holds two rows of fragments, `upper` and
// `lower`, half a tile apart so that a tile that is half used still occupies all four.
namespace sparse {

// The length of a staged row. Sixteen bytes of padding spread a fragment over the memory banks.
#define PADDED(Type, length) ((length) + 16 / int(sizeof(Type)))
// The floats in a row of `left`, which holds TILE_DEPTH values of this type and their padding.
#define LEFT_FLOATS(Type) (TILE_DEPTH * int(sizeof(Type)) / 4 + 4)

// Moves as one, and needs no more alignment than its values.
template <typename T>
struct Four {
  T values[4];
};

// Values `step` apart, of which those from the `count`-th on are zero and are not read.
template <typename T>
FUNCTION Four<T> read_four(const GLOBAL T* from, long at, int step, int count) {
  if (count >= 4 && step == 1) return *(const GLOBAL Four<T>*)(from + at);
  Four<T> four;
  UNROLLED
  for (int i = 0; i < 4; ++i) {
    four.values[i] = static_cast<T>(0.0f);
    if (i < count) four.values[i] = from[at + long(i) * step];
  }
  return four;
}

template <typename T>
FUNCTION void stage_four(SHARED T* to, Four<T> four) {
  *(SHARED Four<T>*)to = four;
}

// Adds the first `terms` terms of left @ right to the first `channels` columns of the sums, both
// rounded up to whole fragments. The rows of `left` are `stride` apart.
template <int Columns, bool LeftTransposed, typename Left, typename Right>
FUNCTION void add_products(
    PRIVATE FRAGMENT* upper, PRIVATE FRAGMENT* lower, bool upper_used, bool lower_used,
    const SHARED Left* left, int stride, const SHARED Right* right, int terms, int channels,
    int simd_id) {
  if (!upper_used && !lower_used) return;
  const int top = simd_id * 8, bottom = top + TILE_ROWS / 2;
  for (int k = 0; k < terms; k += 8) {
    FRAGMENT_OF(Left) a_upper, a_lower;
    if (LeftTransposed) {
      FRAGMENT_LOAD_TRANSPOSED(a_upper, left + k * stride + top, stride);
      FRAGMENT_LOAD_TRANSPOSED(a_lower, left + k * stride + bottom, stride);
    } else {
      FRAGMENT_LOAD(a_upper, left + top * stride + k, stride);
      FRAGMENT_LOAD(a_lower, left + bottom * stride + k, stride);
    }
    UNROLLED
    for (int c = 0; c < Columns / 8; ++c) {
      if (c * 8 < channels) {
        FRAGMENT_OF(Right) b;
        FRAGMENT_LOAD(b, right + k * PADDED(Right, Columns) + c * 8, PADDED(Right, Columns));
        if (upper_used) FRAGMENT_ADD_PRODUCT(upper[c], a_upper, b);
        if (lower_used) FRAGMENT_ADD_PRODUCT(lower[c], a_lower, b);
      }
    }
  }
}

// Stores 16 columns of the sums, from these fragments on, in rows that are 20 floats apart. All
// threads must call it. It has a barrier before and after.
FUNCTION void store_sums(
    PRIVATE FRAGMENT* upper, PRIVATE FRAGMENT* lower, SHARED float* to, int simd_id) {
  BARRIER();
  UNROLLED
  for (int c = 0; c < 2; ++c) {
    FRAGMENT_STORE(upper[c], to + simd_id * 8 * 20 + c * 8, 20);
    FRAGMENT_STORE(lower[c], to + (simd_id * 8 + TILE_ROWS / 2) * 20 + c * 8, 20);
  }
  BARRIER();
}

// Each tap's pairs are cut into chunks of `span`. This numbering leaves room for them all without
// a sum over the taps, at the price of at most one empty chunk for each.
FUNCTION int first_chunk(const GLOBAL int* starts, int tap, int span) {
  return starts[tap] / span + tap;
}

struct Chunk {
  const GLOBAL int* pairs;  // the input row and output row of each
  int size;
};

// `plan` is that of sort_by_tap.
FUNCTION Chunk find_chunk(const GLOBAL int* plan, int tap_count, int span, int chunk) {
  int tap = 0;
  for (int beyond = tap_count; beyond - tap > 1;) {
    const int middle = tap + (beyond - tap) / 2;
    if (sparse::first_chunk(plan, middle, span) <= chunk) {
      tap = middle;
    } else {
      beyond = middle;
    }
  }
  const int end = plan[tap + 1];
  const int begin = min(plan[tap] + (chunk - sparse::first_chunk(plan, tap, span)) * span, end);
  Chunk found;
  found.pairs = plan + tap_count + 1 + 2 * begin;
  found.size = min(span, end - begin);
  return found;
}

}  // namespace sparse
