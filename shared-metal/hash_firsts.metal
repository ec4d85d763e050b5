// For each row, the first row with the same cell, or -1 for padding; and whether that is itself.
if (item >= capacity) return;
int first = -1;
if (item < active[0]) {
  const sparse::Grid grid = {axes, step_x, step_y, step_z, step_t};
  const sparse::Cell cell = sparse::cell_of(coords, item, grid);
  int slot = sparse::hash_of(cell, slot_bits).slot;
  for (; claims[slot] != 0; slot = sparse::next_slot(slot, slot_bits)) {
    first = capacity - claims[slot];
    if (sparse::same(cell, sparse::cell_of(coords, first, grid))) break;
  }
}
firsts[item] = first;
is_first[item] = first == item ? 1 : 0;
