// out[p] = a[i] . b[j] for each stored entry p at (i, j), and zero for one that belongs to no row.
//
// Each lane finds one entry. A team of 2^across_bits lanes then takes its members' entries in turn
// and reads their rows side by side, so that both the reads and the final write are coalesced.
using Sum = typename sparse::Wide<T>::type;
const int row = sparse::row_of(outer, compressed, rows, size, item);
const int column = row >= 0 ? inner[item] : 0;
const int team = 1 << across_bits, place = lane & (team - 1);

Sum result = 0.0f;
for (int turn = 0; turn < team; ++turn) {
  const int i = LANE_READ(row, lane - place + turn);
  const int j = LANE_READ(column, lane - place + turn);
  sparse::LongSum<Sum> terms = {};
  if (i >= 0) {
    const auto left = a + long(i) * a_step;
    const auto right = b + long(j) * b_step;
    for (uint c = uint(place); c < uint(width); c += uint(team)) {
      terms = sparse::plus(terms, sparse::times(sparse::read(left, c), sparse::read(right, c)));
    }
  }
  const Sum sum = sparse::team_sum(sparse::value_of(terms), 0, across_bits);
  if (turn == place) result = sum;
}
if (item < size) sparse::write(out, member* size + item, result);
