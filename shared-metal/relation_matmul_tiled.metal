// relation_matmul for real values, as a matrix product for each tap. A threadgroup makes 32 rows by
// COLUMNS channels of one group, and each of its four SIMD groups a quarter of that.
//
// It first tabulates the input of each row for a window of 32 taps. Taps that none of the rows has
// cost nothing, and a fragment of 8 rows is multiplied only for the taps that it has.
const int absent = -1, several = -2;
// Four floats of padding spread a fragment's rows over the memory banks.
SHARED_ARRAY float left[32 * 36];
SHARED_ARRAY float right[32 * (COLUMNS + 4)];
SHARED_ARRAY int sources[32 * 32];
SHARED_ARRAY uint taps_of_row[32];
SHARED_ARRAY int next_tap_of_row[32];

const int width = groups * breadth, tiles_in_group = (breadth + COLUMNS - 1) / COLUMNS;
const int group = tile / tiles_in_group, skipped = tile % tiles_in_group * COLUMNS;
const int first_channel = group * breadth + skipped, channels = min(COLUMNS, breadth - skipped);
const long first_row = block * 32, input_width = long(groups) * depth;
const int top = simd_id / 2 * 16, side = simd_id % 2 * (COLUMNS / 2);

FRAGMENT upper[COLUMNS / 16], lower[COLUMNS / 16];
UNROLLED
for (int c = 0; c < COLUMNS / 16; ++c) {
  upper[c] = FRAGMENT_ZERO();
  lower[c] = FRAGMENT_ZERO();
}

for (int window = 0; window < tap_count;) {
  if (simd_id == 0) {
    uint seen = 0u;
    int next_tap = tap_count;
    for (int t = 0; t < 32; ++t) sources[t * 32 + lane] = absent;
    if (first_row + lane < rows) {
      const int end = indptr[first_row + lane + 1];
      for (int p = indptr[first_row + lane]; p < end; ++p) {
        const int t = taps[sparse::position(order, has_order, p)] - window;
        if (t >= 32) {
          next_tap = min(next_tap, window + t);
        } else if (t >= 0) {
          sources[t * 32 + lane] = ((seen >> t) & 1u) != 0u ? several : indices[p];
          seen |= 1u << t;
        }
      }
    }
    taps_of_row[lane] = seen;
    next_tap_of_row[lane] = next_tap;
  }
  BARRIER();
  const uint row_taps = taps_of_row[lane];
  const uint upper_taps = LANES_OR(lane / 8 == top / 8 ? row_taps : 0u);
  const uint lower_taps = LANES_OR(lane / 8 == top / 8 + 1 ? row_taps : 0u);
  const int row_next = next_tap_of_row[lane];
  const int next_window = LANES_MIN(row_next);

  for (uint pending = LANES_OR(row_taps); pending != 0u; pending &= pending - 1u) {
    const int t = LOWEST_BIT(pending), tap = window + t;
    const bool upper_has = ((upper_taps >> t) & 1u) != 0u;
    const bool lower_has = ((lower_taps >> t) & 1u) != 0u;
    for (int done = 0; done < depth; done += 32) {
      // Each SIMD group fetches eight rows of each tile, with its lanes along the row.
      const int steps = min(32, depth - done), input = group * depth + done + lane;
      UNROLLED
      for (int i = 0; i < 8; ++i) {
        const int r = simd_id * 8 + i, source = sources[t * 32 + r];
        float value =
            source >= 0 && lane < steps ? sparse::read(x, source * input_width + input) : 0.0f;
        if (source == several) {
          // They share their weights, so they can be added first. The lanes look for them together.
          const long end = indptr[first_row + r + 1];
          sparse::LongSum<float> terms = {};
          for (long first = indptr[first_row + r]; first < end; first += 32) {
            const long p = first + lane;
            const bool match = p < end && taps[sparse::position(order, has_order, p)] == tap;
            for (uint found = LANES_OR(match ? 1u << lane : 0u); found != 0u; found &= found - 1u) {
              const long from = indices[first + LOWEST_BIT(found)] * input_width + input;
              if (lane < steps) terms = sparse::plus(terms, sparse::read(x, from));
            }
          }
          value = sparse::value_of(terms);
        }
        left[r * 36 + lane] = value;
        const long weight = (long(tap) * depth + done + r) * width + first_channel;
        UNROLLED
        for (int run = 0; run < COLUMNS / 32; ++run) {
          const int c = run * 32 + lane;
          right[r * (COLUMNS + 4) + c] =
              r < steps && c < channels ? sparse::read(weights, weight + c) : 0.0f;
        }
      }
      BARRIER();
      if ((upper_has || lower_has) && side < channels) {
        for (int k = 0; k < steps; k += 8) {
          FRAGMENT a_upper, a_lower, b;
          FRAGMENT_LOAD(a_upper, left + top * 36 + k, 36);
          FRAGMENT_LOAD(a_lower, left + (top + 8) * 36 + k, 36);
          UNROLLED
          for (int c = 0; c < COLUMNS / 16; ++c) {
            FRAGMENT_LOAD(b, right + k * (COLUMNS + 4) + side + c * 8, COLUMNS + 4);
            if (upper_has) FRAGMENT_ADD_PRODUCT(upper[c], a_upper, b);
            if (lower_has) FRAGMENT_ADD_PRODUCT(lower[c], a_lower, b);
          }
        }
      }
      BARRIER();
    }
  }
  window = next_window;
  BARRIER();
}

UNROLLED
for (int c = 0; c < COLUMNS / 16; ++c) {
  FRAGMENT_STORE(upper[c], right + top * (COLUMNS + 4) + side + c * 8, COLUMNS + 4);
  FRAGMENT_STORE(lower[c], right + (top + 8) * (COLUMNS + 4) + side + c * 8, COLUMNS + 4);
}
BARRIER();
for (int r = simd_id; r < 32 && first_row + r < rows; r += 4) {
  for (int c = lane; c < channels; c += 32) {
    float sum = right[r * (COLUMNS + 4) + c];
    if (has_bias != 0) sum += sparse::read(bias, first_channel + c);
    sparse::write(out, (member * rows + first_row + r) * width + first_channel + c, sum);
  }
}
