// relation_outer for real values. A threadgroup makes TILE_ROWS by COLUMNS weights of one group
// from one chunk of a tap's pairs, TILE_DEPTH pairs at a time. relation_outer_sum follows.
SHARED_ARRAY float left_floats[TILE_ROWS * LEFT_FLOATS(T)];
SHARED_ARRAY T right[TILE_DEPTH * PADDED(T, COLUMNS)];
SHARED T* left = (SHARED T*)left_floats;

const int width = groups * breadth, tiles_in_group = (breadth + COLUMNS - 1) / COLUMNS;
const int tiles_across = groups * tiles_in_group;
const int group = tile % tiles_across / tiles_in_group, skipped = tile % tiles_in_group * COLUMNS;
const int first_channel = group * breadth + skipped, channels = min(COLUMNS, breadth - skipped);
const int first_input = tile / tiles_across * TILE_ROWS;
const int inputs = min(TILE_ROWS, depth - first_input);
const sparse::Chunk chunk = sparse::find_chunk(plan, tap_count, span, int(block));

FRAGMENT upper[COLUMNS / 8], lower[COLUMNS / 8];
UNROLLED
for (int c = 0; c < COLUMNS / 8; ++c) {
  upper[c] = FRAGMENT_ZERO();
  lower[c] = FRAGMENT_ZERO();
}

for (int done = 0; done < chunk.size; done += TILE_DEPTH) {
  // Four threads side by side fetch both rows of a pair.
  const int terms = min(TILE_DEPTH, chunk.size - done), e = thread_id / 4;
  const bool present = e < terms;
  const long a_row = present ? chunk.pairs[2 * (done + e)] : 0;
  const long b_row = present ? chunk.pairs[2 * (done + e) + 1] : 0;
  const long from_a = (a_row * groups + group) * depth + first_input;
  const long from_b = b_row * width + first_channel;
  UNROLLED
  for (int i = 0; i < TILE_ROWS / 16; ++i) {
    const int c = i * 16 + thread_id % 4 * 4;
    sparse::stage_four(
        left + e * PADDED(T, TILE_ROWS) + c,
        sparse::read_four(a, from_a + c, 1, present ? inputs - c : 0));
  }
  UNROLLED
  for (int i = 0; i < COLUMNS / 16; ++i) {
    const int c = i * 16 + thread_id % 4 * 4;
    sparse::stage_four(
        right + e * PADDED(T, COLUMNS) + c,
        sparse::read_four(b, from_b + c, 1, present ? channels - c : 0));
  }
  BARRIER();
  sparse::add_products<COLUMNS, true, T, T>(
      upper, lower, simd_id * 8 < inputs, simd_id * 8 + TILE_ROWS / 2 < inputs, left,
      PADDED(T, TILE_ROWS), right, terms, channels, simd_id);
  BARRIER();
}

const long first_row = (member * chunks + block) * depth + first_input;
UNROLLED
for (int part = 0; part < COLUMNS / 16; ++part) {
  sparse::store_sums(upper + 2 * part, lower + 2 * part, left_floats, simd_id);
  const int c = part * 16 + thread_id % 16;
  for (int r = thread_id / 16; r < inputs && c < channels; r += 8) {
    partials[(first_row + r) * width + first_channel + c] = left_floats[r * 20 + thread_id % 16];
  }
}
