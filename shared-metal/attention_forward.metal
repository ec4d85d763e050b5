// Attention for a strip of queries, with a running maximum and sum for each (Dao and others,
// FlashAttention). Each thread rescales its own sums, as a fragment's rows cannot be told apart.
FIND_STRIP();
FRAGMENT_OF(T) held[STRIP_COLUMNS / 8];
// The lowest float. Minus infinity would make NaN of a score that is.
float largest = -FLOAT_OF_BITS(0x7f7fffff), total = 0.0f;
float sums[STRIP_COLUMNS / 4] = {};

for (int left = own.other_count; left > 0; left -= STRIP) {
  const int key = own.other_first + (own.other_count - left);
  float weights[8];
  sparse::dot_strips(
      w, held, left < own.other_count, STRIP_OF(q, own.first, own.count, dim),
      STRIP_OF(k, key, left, dim), weights);
  float top = largest, added = 0.0f;
  UNROLLED
  for (int i = 0; i < 8; ++i) {
    weights[i] *= factor;
    if (w.column + i < left && weights[i] > top) top = weights[i];
  }
  for (int mask = 1; mask < 4; mask *= 2) {
    const float theirs = LANE_SWAP(top, mask);
    if (theirs > top) top = theirs;
  }
  UNROLLED
  for (int i = 0; i < 8; ++i) {
    weights[i] = w.column + i < left ? EXP2(weights[i] - top) : 0.0f;
    added += weights[i];
  }
  const float decay = EXP2(largest - top);
  total = total * decay + added;
  largest = top;

  FRAGMENT products[STRIP_COLUMNS / 8];
  sparse::clear_fragments(products, STRIP_COLUMNS / 8);
  sparse::add_weighted(
      w, products, own.count, weights, STRIP_OF(v, key, left, value_dim), first_channel, false);
  UNROLLED
  for (int part = 0; part < STRIP_COLUMNS / STRIP; ++part) {
    if (part * STRIP < value_dim - first_channel) {
      float values[8];
      sparse::share_out(w, products + 4 * part, values);
      UNROLLED
      for (int i = 0; i < 8; ++i) sums[part * 8 + i] = sums[part * 8 + i] * decay + values[i];
    }
  }
}

total = sparse::team_sum(total, 0, 2);
if (line < 0) return;
const float inverse = guard * (own.other_count > 0 ? 1.0f / total : 0.0f);
UNROLLED
for (int i = 0; i < STRIP_COLUMNS / 4; ++i) {
  const int c = i / 8 * STRIP + w.column + i % 8;
  if (c < value_dim - first_channel) {
    sparse::write(out, line * value_dim + first_channel + c, sums[i] * inverse);
  }
}
if (first_channel == 0 && w.column == 0) {
  statistics[2 * line] = guard * largest;
  statistics[2 * line + 1] = inverse;
}
