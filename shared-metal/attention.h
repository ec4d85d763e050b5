// Helpers of the attention kernels. A threadgroup owns up to STRIP rows of one group and one head,
// and meets the rows of the other side STRIP at a time. Each SIMD group multiplies eight of its
// rows. Between products, each thread holds eight adjacent values of one row.
namespace sparse {

#define STRIP 32
// The most channels that are staged, or summed, at once.
#define STRIP_COLUMNS 64
#define STAGED_STRIDE(Type) PADDED(Type, STRIP_COLUMNS)
#define EXCHANGE_STRIDE PADDED(float, STRIP)

// A threadgroup's own rows, and all the rows of their group on the other side.
struct Rows {
  int first, count, other_first, other_count;
};

// The padding before the groups, each group, and the padding after them are numbered from zero.
FUNCTION int span_start(const GLOBAL int* offsets, int groups, int rows, int span) {
  return span == 0 ? 0 : span > groups + 1 ? rows : offsets[span - 1];
}

// Span s starts at block start / STRIP + s, which leaves room for all without a sum over them.
// Invalid offsets are not followed: every row is then padding.
FUNCTION Rows find_rows(
    const GLOBAL int* offsets, const GLOBAL int* other_offsets, int groups, int rows, bool invalid,
    long block) {
  int span = 0;
  for (int beyond = invalid ? 0 : groups + 2; beyond - span > 1;) {
    const int middle = span + (beyond - span) / 2;
    if (long(sparse::span_start(offsets, groups, rows, middle) / STRIP) + middle <= block) {
      span = middle;
    } else {
      beyond = middle;
    }
  }
  const long start = sparse::span_start(offsets, groups, rows, span);
  const long end = invalid ? rows : sparse::span_start(offsets, groups, rows, span + 1);
  const long first = min(start + (block - start / STRIP - span) * STRIP, end);
  const bool has_others = span > 0 && span <= groups && first < end;
  Rows found;
  found.first = int(first);
  found.count = int(min(end - first, long(STRIP)));
  found.other_first = has_others ? other_offsets[span - 1] : 0;
  found.other_count = has_others ? other_offsets[span] - found.other_first : 0;
  return found;
}

// Up to STRIP rows of one head of an operand.
template <typename T>
struct Strip {
  const GLOBAL T* data;
  int row_step, step, count, width;
};

template <typename T>
FUNCTION Strip<T> make_strip(const GLOBAL T* data, int row_step, int step, int count, int width) {
  Strip<T> strip;
  strip.data = data;
  strip.row_step = row_step;
  strip.step = step;
  strip.count = min(count, STRIP);
  strip.width = width;
  return strip;
}

// For an operand whose strides are declared as NAME_row, NAME_head and NAME_step.
#define STRIP_OF(name, first, count, width)                                                  \
  sparse::make_strip(                                                                        \
      name + (long(first) * name##_row + long(head) * name##_head), name##_row, name##_step, \
      count, width)

template <typename T>
struct Workspace {
  SHARED T* staged;
  SHARED float* exchange;
  int band;         // the first row of this SIMD group
  int row, column;  // of this thread's values
};

#define DECLARE_WORKSPACE(name)                          \
  SHARED_ARRAY T staged_rows[STRIP * STAGED_STRIDE(T)];  \
  SHARED_ARRAY float exchanged[STRIP * EXCHANGE_STRIDE]; \
  sparse::Workspace<T> name;                             \
  name.staged = staged_rows;                             \
  name.exchange = exchanged;                             \
  name.band = simd_id * 8;                               \
  name.row = simd_id * 8 + lane / 4;                     \
  name.column = lane % 4 * 8

// Stages the channels from `first` on, with zeros up to whole fragments.
template <typename T>
FUNCTION void stage_strip(Workspace<T> w, Strip<T> from, int first) {
  const int channels = min(from.width - first, STRIP_COLUMNS);
  for (int c = w.column / 2; c / 8 * 8 < channels; c += 16) {
    const long at = long(w.row) * from.row_step + long(first + c) * from.step;
    sparse::stage_four(
        w.staged + w.row * STAGED_STRIDE(T) + c,
        sparse::read_four(from.data, at, from.step, w.row < from.count ? channels - c : 0));
  }
}

// All threads must call each of the functions below that take a workspace. Each begins with a
// barrier, so they may follow one another in any order.

// Gives each thread its values of four fragments that lie side by side.
template <typename T>
FUNCTION void share_out(Workspace<T> w, PRIVATE FRAGMENT* sums, PRIVATE float* values) {
  BARRIER();
  UNROLLED
  for (int j = 0; j < 4; ++j) {
    FRAGMENT_STORE(sums[j], w.exchange + w.band * EXCHANGE_STRIDE + j * 8, EXCHANGE_STRIDE);
  }
  BARRIER();
  UNROLLED
  for (int i = 0; i < 8; ++i) values[i] = w.exchange[w.row * EXCHANGE_STRIDE + w.column + i];
}

FUNCTION void clear_fragments(PRIVATE FRAGMENT* sums, int count) {
  UNROLLED
  for (int j = 0; j < STRIP_COLUMNS / 8; ++j) {
    if (j < count) sums[j] = FRAGMENT_ZERO();
  }
}

// The dot products of own rows and other rows, which stay staged. If they fit, `held` keeps the own
// rows for later calls, which then pass `is_held`.
template <typename T>
FUNCTION void dot_strips(
    Workspace<T> w, PRIVATE FRAGMENT_OF(T) * held, bool is_held, Strip<T> own, Strip<T> other,
    PRIVATE float* dots) {
  FRAGMENT sums[4];
  sparse::clear_fragments(sums, 4);
  for (int left = own.width; left > 0; left -= STRIP_COLUMNS) {
    if (!is_held || own.width > STRIP_COLUMNS) {
      BARRIER();
      sparse::stage_strip(w, own, own.width - left);
      BARRIER();
      UNROLLED
      for (int c = 0; c < STRIP_COLUMNS / 8; ++c) {
        const SHARED T* from = w.staged + w.band * STAGED_STRIDE(T) + c * 8;
        if (c * 8 < left) FRAGMENT_LOAD(held[c], from, STAGED_STRIDE(T));
      }
    }
    BARRIER();
    sparse::stage_strip(w, other, own.width - left);
    BARRIER();
    UNROLLED
    for (int c = 0; c < STRIP_COLUMNS / 8; ++c) {
      UNROLLED
      for (int j = 0; j < 4; ++j) {
        if (w.band < own.count && c * 8 < left && j * 8 < other.count) {
          FRAGMENT_OF(T) b;
          const SHARED T* from = w.staged + j * 8 * STAGED_STRIDE(T) + c * 8;
          FRAGMENT_LOAD_TRANSPOSED(b, from, STAGED_STRIDE(T));
          FRAGMENT_ADD_PRODUCT(sums[j], held[c], b);
        }
      }
    }
  }
  sparse::share_out(w, sums, dots);
}

// sums += weights @ values, for the channels from `first` on. Weights beyond the rows are ignored.
template <typename T>
FUNCTION void add_weighted(
    Workspace<T> w, PRIVATE FRAGMENT* sums, int own_count, const PRIVATE float* weights,
    Strip<T> values, int first, bool is_staged) {
  BARRIER();
  UNROLLED
  for (int i = 0; i < 8; ++i) {
    const int j = w.column + i;
    w.exchange[w.row * EXCHANGE_STRIDE + j] = j < values.count ? weights[i] : 0.0f;
  }
  if (!is_staged) sparse::stage_strip(w, values, first);
  BARRIER();
  for (int j = 0; j < values.count && w.band < own_count; j += 8) {
    FRAGMENT a;
    FRAGMENT_LOAD(a, w.exchange + w.band * EXCHANGE_STRIDE + j, EXCHANGE_STRIDE);
    UNROLLED
    for (int c = 0; c < STRIP_COLUMNS / 8; ++c) {
      if (c * 8 < values.width - first) {
        FRAGMENT_OF(T) b;
        FRAGMENT_LOAD(b, w.staged + j * STAGED_STRIDE(T) + c * 8, STAGED_STRIDE(T));
        FRAGMENT_ADD_PRODUCT(sums[c], a, b);
      }
    }
  }
}

// Writes factor times the sums, for the channels from `first` on. `line` numbers this thread's row
// of `out`, or is negative.
template <typename T>
FUNCTION void write_sums(
    Workspace<T> w, PRIVATE FRAGMENT* sums, float factor, GLOBAL T* out, long line, int width,
    int first) {
  UNROLLED
  for (int part = 0; part < STRIP_COLUMNS / STRIP; ++part) {
    if (part * STRIP < width - first) {
      float values[8];
      sparse::share_out(w, sums + 4 * part, values);
      const int c = part * STRIP + w.column;
      UNROLLED
      for (int i = 0; i < 8; ++i) {
        if (line >= 0 && c + i < width - first) {
          sparse::write(out, line * width + first + c + i, values[i] * factor);
        }
      }
    }
  }
}

// 2^(score - largest). A maximum that the CPU found may differ in its last bits.
FUNCTION float weight_of(float dot, float factor, float largest) {
  const float score = dot * factor;
  const float exponent = score - largest;
  return EXP2(exponent > 1.0f ? 1.0f : exponent);
}

// The start of each kernel. A tile is one head and up to STRIP_COLUMNS channels of the result.
#define FIND_STRIP()                                                           \
  const bool invalid = faults[0] != 0;                                         \
  const sparse::Rows own =                                                     \
      sparse::find_rows(offsets, other_offsets, groups, rows, invalid, block); \
  if (own.count == 0) return;                                                  \
  DECLARE_WORKSPACE(w);                                                        \
  const int head = tile % heads, first_channel = tile / heads * STRIP_COLUMNS; \
  const long own_line = (long(own.first) + w.row) * heads + head;              \
  const long line = w.row < own.count ? member * rows * heads + own_line : -1; \
  const float factor = FLOAT_OF_BITS(factor_bits),                             \
              guard = invalid ? FLOAT_OF_BITS(0x7fc00000) : 1.0f

}  // namespace sparse
