// The gradients of a strip of queries, or with `by_key` those of a strip of keys and their values.
// With P the weights, dS = P (g . v - mean), dq = scale dS k, dk = scale dS^T q and dv = P^T g.
//
// `a` is the own one of q and k, and `b` the other. `c` is the own one of g and v, and `d` the
// other.
FIND_STRIP();
FRAGMENT_OF(T) held_a[STRIP_COLUMNS / 8], held_c[STRIP_COLUMNS / 8];
FRAGMENT a_sums[STRIP_COLUMNS / 8], c_sums[STRIP_COLUMNS / 8];
sparse::clear_fragments(a_sums, STRIP_COLUMNS / 8);
sparse::clear_fragments(c_sums, STRIP_COLUMNS / 8);

for (int left = own.other_count; left > 0; left -= STRIP) {
  const int other = own.other_first + (own.other_count - left);
  const bool is_held = left < own.other_count;
  const sparse::Strip<T> b_strip = STRIP_OF(b, other, left, dim);
  const sparse::Strip<T> d_strip = STRIP_OF(d, other, left, value_dim);
  float slopes[8], weights[8];
  sparse::dot_strips(
      w, held_c, is_held, STRIP_OF(c, own.first, own.count, value_dim), d_strip, slopes);
  sparse::dot_strips(w, held_a, is_held, STRIP_OF(a, own.first, own.count, dim), b_strip, weights);
  UNROLLED
  for (int i = 0; i < 8; ++i) {
    if (line >= 0 && w.column + i < left) {
      const long query = by_key != 0 ? long(other + w.column + i) * heads + head : own_line;
      weights[i] = sparse::weight_of(weights[i], factor, statistics[2 * query]);
      weights[i] *= statistics[2 * query + 1];
      slopes[i] = weights[i] * (slopes[i] - means[query]);
    }
  }
  sparse::add_weighted(w, a_sums, own.count, slopes, b_strip, first_channel, dim <= STRIP_COLUMNS);
  if (by_key != 0) {
    sparse::add_weighted(w, c_sums, own.count, weights, d_strip, first_channel, false);
  }
}
sparse::write_sums(w, a_sums, guard* FLOAT_OF_BITS(scale_bits), da, line, dim, first_channel);
if (by_key != 0) sparse::write_sums(w, c_sums, guard, dc, line, value_dim, first_channel);
