// The sum over keys of 2^(score - largest) (a . b) (c . d) v. Either dot product may be left out.
FIND_STRIP();
FRAGMENT_OF(T) held[STRIP_COLUMNS / 8];
FRAGMENT sums[STRIP_COLUMNS / 8];
sparse::clear_fragments(sums, STRIP_COLUMNS / 8);

for (int left = own.other_count; left > 0; left -= STRIP) {
  const int key = own.other_first + (own.other_count - left);
  float weights[8], dots[8];
  sparse::dot_strips(
      w, held, factors == 0 && left < own.other_count, STRIP_OF(q, own.first, own.count, dim),
      STRIP_OF(k, key, left, dim), weights);
  UNROLLED
  for (int i = 0; i < 8; ++i) {
    if (line >= 0 && w.column + i < left) {
      const long query = transposed != 0 ? long(key + w.column + i) * heads + head : own_line;
      weights[i] = sparse::weight_of(weights[i], factor, statistics[2 * query]);
    }
  }
  for (int f = 0; f < factors; ++f) {
    sparse::Strip<T> mine = STRIP_OF(a, own.first, own.count, a_width);
    sparse::Strip<T> theirs = STRIP_OF(b, key, left, a_width);
    if (f == 1) {
      mine = STRIP_OF(c, own.first, own.count, c_width);
      theirs = STRIP_OF(d, key, left, c_width);
    }
    sparse::dot_strips(w, held, false, mine, theirs, dots);
    UNROLLED
    for (int i = 0; i < 8; ++i) weights[i] *= dots[i];
  }
  sparse::add_weighted(
      w, sums, own.count, weights, STRIP_OF(v, key, left, value_dim), first_channel, false);
}
sparse::write_sums(w, sums, guard, out, line, value_dim, first_channel);
