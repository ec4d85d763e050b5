// For each output row and tap, the row of `hashed` at center * step + offset, or -1.
if (item >= long(rows) * tap_count) return;
const int row = int(item) / tap_count, tap = int(item) - row * tap_count;
int neighbor = -1;
if (row < active[0]) {
  sparse::Cell cell = sparse::cell_of(centers, row, 1, 1, 1);
  cell.x = cell.x * step_x + offsets[3 * long(tap)];
  cell.y = cell.y * step_y + offsets[3 * long(tap) + 1];
  cell.z = cell.z * step_z + offsets[3 * long(tap) + 2];
  const sparse::Hash hash = sparse::hash_of(cell, slot_bits);
  // Most neighbours of a scanned surface are absent, and the filter turns them away in one read.
  if ((table[hash.filter_word] & hash.filter_bit) != 0) {
    for (int slot = hash.slot;; slot = sparse::next_slot(slot, slot_bits)) {
      neighbor = table[slot];
      if (neighbor < 0 || sparse::same(cell, sparse::cell_of(hashed, neighbor, 1, 1, 1))) break;
    }
  }
}
out[item] = neighbor;
