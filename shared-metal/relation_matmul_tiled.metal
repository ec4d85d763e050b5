// relation_matmul for real values, as a matrix product for each tap. A threadgroup makes TILE_ROWS
// rows by COLUMNS channels of one group, in the order of the plan of tile_rows.
//
// That order puts rows with like taps together. Taps that none of a tile's rows has cost nothing,
// and a fragment of 8 rows is multiplied only for the taps that it has.
SHARED_ARRAY float left_floats[TILE_ROWS * LEFT_FLOATS(T)];
SHARED_ARRAY T right[TILE_DEPTH * PADDED(T, COLUMNS)];
SHARED T* left = (SHARED T*)left_floats;

const int width = groups * breadth, tiles_in_group = (breadth + COLUMNS - 1) / COLUMNS;
const int group = tile / tiles_in_group, skipped = tile % tiles_in_group * COLUMNS;
const int first_channel = group * breadth + skipped, channels = min(COLUMNS, breadth - skipped);
const long input_width = long(groups) * depth;
const GLOBAL int* sources = plan + sources_at;
const GLOBAL int* places = plan + places_at;
#ifndef PACKED
// Weights are read along whichever of their axes is contiguous.
const bool along_inputs = input_stride == 1 && output_stride != 1;
#endif

FRAGMENT upper[COLUMNS / 8], lower[COLUMNS / 8];
UNROLLED
for (int c = 0; c < COLUMNS / 8; ++c) {
  upper[c] = FRAGMENT_ZERO();
  lower[c] = FRAGMENT_ZERO();
}

const int last_step = plan[first_steps_at + block + 1];
for (int step = plan[first_steps_at + block]; step < last_step; ++step) {
  const GLOBAL int* words = plan + steps_at + 4 * step;
  const int first_pair = words[0], tap = words[1], end_pair = words[4];
  const uint upper_rows = uint(words[2]), lower_rows = uint(words[3]);
  const bool upper_has = ((upper_rows >> (simd_id * 8)) & 255u) != 0u;
  const bool lower_has = ((lower_rows >> (simd_id * 8)) & 255u) != 0u;
  const bool repeats = end_pair - first_pair > COUNT_BITS(upper_rows) + COUNT_BITS(lower_rows);

  // Eight threads side by side fetch each of 16 rows at a time.
  int source[TILE_ROWS / 16];
  UNROLLED
  for (int i = 0; i < TILE_ROWS / 16; ++i) {
    const uint mask = i < 2 ? upper_rows : lower_rows, bit = 1u << (i % 2 * 16 + thread_id / 8);
    const int before = (i < 2 ? 0 : COUNT_BITS(upper_rows)) + COUNT_BITS(mask & (bit - 1u));
    source[i] = (mask & bit) != 0u ? sources[first_pair + before] : -1;
  }

  for (int done = 0; done < depth; done += TILE_DEPTH) {
    const int terms = min(TILE_DEPTH, depth - done), first_input = group * depth + done;
#ifdef PACKED
    // Each thread unpacks four weights of one word. Its neighbors take those of the next outputs.
    const sparse::Packed<T> weights = PACKED_TAP(tap);
    UNROLLED
    for (int i = 0; i < TILE_DEPTH * COLUMNS / 4 / THREADS; ++i) {
      const int at = i * THREADS + thread_id;
      if (adjoint != 0) {
        const int k = at % TILE_DEPTH, c = at / TILE_DEPTH * 4;
        sparse::stage_four(
            right + k * PADDED(T, COLUMNS) + c,
            sparse::unpack_four(
                weights, skipped + c, first_input + k, k < terms ? channels - c : 0));
      } else {
        const int k = at / COLUMNS * 4, c = at % COLUMNS;
        const sparse::Four<T> four =
            sparse::unpack_four(weights, done + k, first_channel + c, c < channels ? terms - k : 0);
        UNROLLED
        for (int j = 0; j < 4; ++j) right[(k + j) * PADDED(T, COLUMNS) + c] = four.values[j];
      }
    }
#else
    const long corner =
        long(tap) * tap_stride + long(done) * input_stride + long(first_channel) * output_stride;
    UNROLLED
    for (int i = 0; i < TILE_DEPTH * COLUMNS / 4 / THREADS; ++i) {
      const int at = 4 * (i * THREADS + thread_id);
      const int k = along_inputs ? at % TILE_DEPTH : at / COLUMNS;
      const int c = along_inputs ? at / TILE_DEPTH : at % COLUMNS;
      const long from = corner + long(k) * input_stride + long(c) * output_stride;
      SHARED T* to = right + k * PADDED(T, COLUMNS) + c;
      if (along_inputs) {
        const sparse::Four<T> four =
            sparse::read_four(weights, from, 1, c < channels ? terms - k : 0);
        UNROLLED
        for (int j = 0; j < 4; ++j) to[j * PADDED(T, COLUMNS)] = four.values[j];
      } else {
        sparse::stage_four(
            to, sparse::read_four(weights, from, output_stride, k < terms ? channels - c : 0));
      }
    }
#endif

    if (!repeats) {
      UNROLLED
      for (int i = 0; i < TILE_ROWS / 16; ++i) {
        const int r = i * 16 + thread_id / 8, k = thread_id % 8 * 4;
        const long from = source[i] * input_width + first_input + k;
        sparse::stage_four(
            left + r * PADDED(T, TILE_DEPTH) + k,
            sparse::read_four(x, from, 1, source[i] >= 0 ? terms - k : 0));
      }
      BARRIER();
      sparse::add_products<COLUMNS, false, T, T>(
          upper, lower, upper_has, lower_has, left, PADDED(T, TILE_DEPTH), right, terms, channels,
          simd_id);
      BARRIER();
    } else {
      // The inputs of a row share their weights, so they are added first. Their sums are floats,
      // of which fewer may fit.
      const int room = LEFT_FLOATS(T) - 4;
      for (int part = 0; part < terms; part += room) {
        const int k = thread_id % room;
        for (int r = thread_id / room; r < TILE_ROWS; r += THREADS / room) {
          sparse::LongSum<float> inputs = {};
          int p = part + k < terms ? sparse::search(places, first_pair, end_pair, r) : end_pair;
          for (; p < end_pair && places[p] == r; ++p) {
            const long from = sources[p] * input_width + first_input + part + k;
            inputs = sparse::plus(inputs, sparse::read(x, from));
          }
          left_floats[r * LEFT_FLOATS(T) + k] = sparse::value_of(inputs);
        }
        BARRIER();
        sparse::add_products<COLUMNS, false, float, T>(
            upper, lower, upper_has, lower_has, left_floats, LEFT_FLOATS(T),
            right + part * PADDED(T, COLUMNS), min(room, terms - part), channels, simd_id);
        BARRIER();
      }
    }
  }
}

const long first_row = block * TILE_ROWS;
UNROLLED
for (int part = 0; part < COLUMNS / 16; ++part) {
  sparse::store_sums(upper + 2 * part, lower + 2 * part, left_floats, simd_id);
  const int c = part * 16 + thread_id % 16;
  for (int r = thread_id / 16; r < TILE_ROWS && first_row + r < rows && c < channels; r += 8) {
    float sum = left_floats[r * 20 + thread_id % 16];
    if (has_bias != 0) sum += sparse::read(bias, first_channel + c);
    sparse::write(out, (member * rows + plan[first_row + r]) * width + first_channel + c, sum);
  }
}
