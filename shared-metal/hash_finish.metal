// Numbers the distinct cells by first appearance. ranks[i] counts those that appear before row i.
// There is a thread for each word of the table, and those are more than the rows.
const int slots = 1 << slot_bits, total = ranks[capacity];
if (item == 0) count[0] = total;
if (item < slots) {
  table[item] = claims[item] == 0 ? -1 : ranks[capacity - claims[item]];
} else if (item < slots + slots / 4) {
  table[item] = claims[item];
}
if (item >= capacity) return;

const int first = firsts[item];
inverse[item] = first < 0 ? -1 : ranks[first];
if (first == item) {
  const sparse::Grid grid = {axes, step_x, step_y, step_z, step_t};
  const sparse::Cell cell = sparse::cell_of(coords, item, grid);
  const long to = (axes + 1) * long(ranks[item]);
  distinct[to] = int(cell.batch);
  distinct[to + 1] = int(cell.x);
  if (axes > 1) distinct[to + 2] = int(cell.y);
  if (axes > 2) distinct[to + 3] = int(cell.z);
  if (axes > 3) distinct[to + 4] = int(cell.t);
}
if (item >= total) {
  for (int axis = 0; axis <= axes; ++axis) distinct[(axes + 1) * item + axis] = 0;
}
