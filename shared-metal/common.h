// Helpers of all kernels. Calls name the namespace, since Metal's library is in scope as well.
// The launcher defines THREADS, SEGMENT, LONG_ROW, TILE_ROWS and TILE_DEPTH.
namespace sparse {

// What sums of a value type are kept in.
template <typename T>
struct Wide {
  using type = float;
};
template <>
struct Wide<complex64_t> {
  using type = float2;
};

template <typename T>
FUNCTION float read(const GLOBAL T* from, long at) {
  return static_cast<float>(from[at]);
}
FUNCTION float2 read(const GLOBAL complex64_t* from, long at) {
  return MAKE_COMPLEX(from[at].real, from[at].imag);
}

template <typename T>
FUNCTION void write(GLOBAL T* to, long at, float value) {
  to[at] = static_cast<T>(value);
}
FUNCTION void write(GLOBAL complex64_t* to, long at, float2 value) {
  to[at].real = value.x;
  to[at].imag = value.y;
}

FUNCTION float times(float a, float b) {
  return a * b;
}
FUNCTION float2 times(float2 a, float2 b) {
  return MAKE_COMPLEX(a.x * b.x - a.y * b.y, a.x * b.y + a.y * b.x);
}

// A sum of any number of terms. They are added in blocks, as one float32 total would drift.
template <typename Sum>
struct LongSum {
  Sum total, block;
  int terms;
};
template <typename Sum>
FUNCTION LongSum<Sum> plus(LongSum<Sum> sum, Sum term) {
  sum.block += term;
  if (++sum.terms == 4096) {
    sum.total += sum.block;
    sum.block = 0.0f;
    sum.terms = 0;
  }
  return sum;
}
template <typename Sum>
FUNCTION Sum value_of(LongSum<Sum> sum) {
  return sum.total + sum.block;
}

// 1 if a wins, -1 if b does and 0 for a tie. NaN beats every number and ties with NaN.
FUNCTION int compare(float a, float b) {
  if (IS_NAN(a) || IS_NAN(b)) return int(IS_NAN(a)) - int(IS_NAN(b));
  return int(a > b) - int(a < b);
}
FUNCTION int compare(float2 a, float2 b) {
  const bool a_nan = IS_NAN(a.x) || IS_NAN(a.y), b_nan = IS_NAN(b.x) || IS_NAN(b.y);
  if (a_nan || b_nan) return int(a_nan) - int(b_nan);
  return a.x == b.x ? sparse::compare(a.y, b.y) : sparse::compare(a.x, b.x);
}

// The first position in [begin, end) of sorted keys whose key is at least `key`, or `end`.
FUNCTION int search(const GLOBAL int* keys, int begin, int end, int key) {
  while (begin < end) {
    const int middle = begin + (end - begin) / 2;
    if (keys[middle] < key) {
      begin = middle + 1;
    } else {
      end = middle;
    }
  }
  return begin;
}

// The row of a stored entry, or -1 if it is past the end or belongs to no row. `outer` holds row
// offsets if the pattern is compressed, and otherwise each entry's row.
FUNCTION int row_of(const GLOBAL int* outer, int compressed, int rows, int size, long entry) {
  if (entry >= (compressed != 0 ? outer[rows] : size)) return -1;
  return compressed != 0 ? sparse::search(outer, 0, rows, int(entry) + 1) - 1 : outer[entry];
}

// Where the value of a grouped entry is stored.
FUNCTION long position(const GLOBAL int* order, int has_order, long entry) {
  return has_order != 0 ? long(order[entry]) : entry;
}

// The sum over the lanes whose numbers differ only in bits [low, high), in each of those lanes.
template <typename Sum>
FUNCTION Sum team_sum(Sum value, int low, int high) {
  for (int bit = low; bit < high; ++bit) value += LANE_SWAP(value, 1 << bit);
  return value;
}

struct Prefix {
  int before;
  int total;
};

// Sums one value from each thread of the threadgroup, all of which must call it. `totals` has room
// for one value from each SIMD group. It begins with a barrier.
FUNCTION Prefix group_prefix(int value, SHARED int* totals, int simd_id, int lane) {
  Prefix prefix;
  prefix.before = LANES_SUM_BEFORE(value);
  prefix.total = 0;
  BARRIER();
  if (lane == 31) totals[simd_id] = prefix.before + value;
  BARRIER();
  for (int i = 0; i < THREADS / 32; ++i) {
    if (i < simd_id) prefix.before += totals[i];
    prefix.total += totals[i];
  }
  return prefix;
}

}  // namespace sparse
