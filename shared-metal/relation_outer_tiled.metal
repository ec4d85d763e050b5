// relation_outer for real values. A threadgroup makes 32 by COLUMNS weights of one group for one
// tap and one chunk of `span` entries. It queues the entries that have its tap, and multiplies
// their rows 32 entries at a time. sum_partials follows.
SHARED_ARRAY float left[32 * 36];
SHARED_ARRAY float right[32 * (COLUMNS + 4)];
SHARED_ARRAY int queue[QUEUE];
SHARED_ARRAY int totals[THREADS / 32];

const int width = groups * breadth, tap = int(block % tap_count);
const int tiles_in_group = (breadth + COLUMNS - 1) / COLUMNS,
          tiles_across = groups * tiles_in_group;
const int group = tile % tiles_across / tiles_in_group, skipped = tile % tiles_in_group * COLUMNS;
const int first_channel = group * breadth + skipped, channels = min(COLUMNS, breadth - skipped);
const int first_input = tile / tiles_across * 32, inputs = min(32, depth - first_input);
const int top = simd_id / 2 * 16, side = simd_id % 2 * (COLUMNS / 2);
const long begin = block / tap_count * span;
const long end = min(begin + span, long(compressed != 0 ? outer[rows] : size));

FRAGMENT upper[COLUMNS / 16], lower[COLUMNS / 16];
UNROLLED
for (int c = 0; c < COLUMNS / 16; ++c) {
  upper[c] = FRAGMENT_ZERO();
  lower[c] = FRAGMENT_ZERO();
}

for (long first = begin; first < end; first += QUEUE) {
  const int count = sparse::queue_entries(taps, tap, first, end, queue, totals, simd_id, lane);
  for (int done = 0; done < count; done += 32) {
    // Each SIMD group fetches the rows of eight entries, with its lanes along the row.
    const int steps = min(32, count - done);
    UNROLLED
    for (int i = 0; i < 8; ++i) {
      const int e = simd_id * 8 + i;
      const bool present = e < steps;
      const int p = present ? queue[done + e] : 0;
      const long from_a = (long(a_rows[p]) * groups + group) * depth + first_input;
      const long from_b = long(b_rows[p]) * width + first_channel;
      left[e * 36 + lane] = present && lane < inputs ? sparse::read(a, from_a + lane) : 0.0f;
      UNROLLED
      for (int run = 0; run < COLUMNS / 32; ++run) {
        const int c = run * 32 + lane;
        right[e * (COLUMNS + 4) + c] = present && c < channels ? sparse::read(b, from_b + c) : 0.0f;
      }
    }
    BARRIER();
    if (top < inputs && side < channels) {
      for (int k = 0; k < steps; k += 8) {
        FRAGMENT a_upper, a_lower, b_part;
        FRAGMENT_LOAD_TRANSPOSED(a_upper, left + k * 36 + top, 36);
        FRAGMENT_LOAD_TRANSPOSED(a_lower, left + k * 36 + top + 8, 36);
        UNROLLED
        for (int c = 0; c < COLUMNS / 16; ++c) {
          FRAGMENT_LOAD(b_part, right + k * (COLUMNS + 4) + side + c * 8, COLUMNS + 4);
          FRAGMENT_ADD_PRODUCT(upper[c], a_upper, b_part);
          FRAGMENT_ADD_PRODUCT(lower[c], a_lower, b_part);
        }
      }
    }
    BARRIER();
  }
}

UNROLLED
for (int c = 0; c < COLUMNS / 16; ++c) {
  FRAGMENT_STORE(upper[c], right + top * (COLUMNS + 4) + side + c * 8, COLUMNS + 4);
  FRAGMENT_STORE(lower[c], right + (top + 8) * (COLUMNS + 4) + side + c * 8, COLUMNS + 4);
}
BARRIER();
for (int r = simd_id; r < inputs; r += 4) {
  const long to = ((member * chunks * tap_count + block) * depth + first_input + r) * width;
  for (int c = lane; c < channels; c += 32) {
    partials[to + first_channel + c] = right[r * (COLUMNS + 4) + c];
  }
}
