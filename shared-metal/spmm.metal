// out[i] = sum of values[p] * x[indices[p]] over the entries p of row i.
//
// A team of lanes takes a row: 2^across_bits of them side by side on neighbouring columns, COLUMNS
// each, times 2^along_bits on neighbouring entries. So a vector's entries and a matrix's rows are
// both read in runs.
//
// One long row would keep the whole GPU waiting. With `segmenting`, the teams instead take runs of
// SEGMENT entries, and sum those that lie inside a long row. A second launch gets these `partials`.
using Sum = typename sparse::Wide<T>::type;
const int team_bits = across_bits + along_bits;
const long target = item >> team_bits;
const int part = (thread_id >> across_bits) & ((1 << along_bits) - 1);
const int first_column = ((tile * COLUMNS) << across_bits) + (thread_id & ((1 << across_bits) - 1));

// The entries in [begin, end), of which those in [skip, resume) have been summed already.
long begin = 0, skip = 0, resume = 0, end = 0;
if (target < targets && segmenting != 0) {
  const int row = sparse::row_of(indptr, 1, rows, 0, target * SEGMENT);
  if (row >= 0 && indptr[row + 1] - indptr[row] > LONG_ROW &&
      (target + 1) * SEGMENT <= indptr[row + 1]) {
    begin = target * SEGMENT;
    skip = resume = end = begin + SEGMENT;
  }
} else if (target < targets) {
  begin = indptr[target];
  skip = resume = end = indptr[target + 1];
  if (has_partials != 0 && end - begin > LONG_ROW) {
    skip = (begin + SEGMENT - 1) / SEGMENT * SEGMENT;
    resume = end / SEGMENT * SEGMENT;
  }
}

// Lanes past the last column repeat it, which keeps branches out of the loop.
int columns[COLUMNS];
Sum sums[COLUMNS];
UNROLLED
for (int c = 0; c < COLUMNS; ++c) {
  columns[c] = min(first_column + (c << across_bits), width - 1);
  sums[c] = 0.0f;
}

for (int side = 0; side < 2; ++side) {
  const uint stop = uint(side == 0 ? skip : end);
  for (uint p = uint((side == 0 ? begin : resume) + part); p < stop; p += 1u << along_bits) {
    const auto from = x + long(indices[p]) * x_step;
    if (has_values != 0) {
      const Sum value = sparse::read(values, sparse::position(order, has_order, p));
      UNROLLED
      for (int c = 0; c < COLUMNS; ++c) {
        sums[c] += sparse::times(value, sparse::read(from, columns[c]));
      }
    } else {
      UNROLLED
      for (int c = 0; c < COLUMNS; ++c) sums[c] += sparse::read(from, columns[c]);
    }
  }
}

UNROLLED
for (int c = 0; c < COLUMNS; ++c) {
  sparse::LongSum<Sum> terms = {};
  for (long s = skip / SEGMENT + part; s < resume / SEGMENT; s += 1 << along_bits) {
    terms =
        sparse::plus(terms, sparse::read(partials, (member * segments + s) * width + columns[c]));
  }
  const Sum sum = sparse::team_sum(sums[c] + sparse::value_of(terms), across_bits, team_bits);
  if (target < targets && part == 0 && first_column + (c << across_bits) < width) {
    sparse::write(out, (member * targets + target) * width + columns[c], sum);
  }
}
