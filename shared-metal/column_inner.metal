// For one chunk of `span` rows, each column's sum of conj(a) * b. 2^across_bits threads take
// neighboring columns, and the rest share the rows. sum_partials follows.
using Sum = typename sparse::Wide<T>::type;
SHARED_ARRAY Sum totals[THREADS];
const int column = (tile << across_bits) + (thread_id & ((1 << across_bits) - 1));
const long end = column < width ? min((block + 1) * span, long(rows)) : 0;

sparse::LongSum<Sum> terms = {};
for (long row = block * span + (thread_id >> across_bits); row < end;
     row += THREADS >> across_bits) {
  const long at = row * width + column;
  const Sum term = sparse::times(sparse::conjugated(sparse::read(a, at)), sparse::read(b, at));
  terms = sparse::plus(terms, term);
}
const Sum total = sparse::column_total(sparse::value_of(terms), totals, across_bits, thread_id);
if (column < width && thread_id < (1 << across_bits)) {
  sparse::write(partials, (member * chunks + block) * width + column, total);
}
