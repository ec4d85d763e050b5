// For each output row and tap, the row of `hashed` at center * step + offset, or -1.
if (item >= long(rows) * tap_count) return;
const int row = int(item) / tap_count, tap = int(item) - row * tap_count;
int neighbor = -1;
if (row < active[0]) {
  const sparse::Grid grid = {axes, 1, 1, 1, 1};
  const long at = axes * long(tap);
  sparse::Cell cell = sparse::cell_of(centers, row, grid);
  cell.x = cell.x * step_x + offsets[at];
  if (axes > 1) cell.y = cell.y * step_y + offsets[at + 1];
  if (axes > 2) cell.z = cell.z * step_z + offsets[at + 2];
  if (axes > 3) cell.t = cell.t * step_t + offsets[at + 3];
  const sparse::Hash hash = sparse::hash_of(cell, slot_bits);
  // Most neighbours of a scanned surface are absent, and the filter turns them away in one read.
  if ((table[hash.filter_word] & hash.filter_bit) != 0) {
    for (int slot = hash.slot;; slot = sparse::next_slot(slot, slot_bits)) {
      neighbor = table[slot];
      if (neighbor < 0 || sparse::same(cell, sparse::cell_of(hashed, neighbor, grid))) break;
    }
  }
}
out[item] = neighbor;
