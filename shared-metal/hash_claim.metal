// Gives each distinct cell a slot, and sets its filter bit. `claims` starts as zeros, and a slot
// ends as capacity minus the first row of its cell, whatever the order of the threads. Cells are
// compared in the read-only input, so no thread depends on when another's write shows.
if (item >= min(active[0], capacity)) return;
const sparse::Grid grid = {axes, step_x, step_y, step_z, step_t};
const sparse::Cell cell = sparse::cell_of(coords, item, grid);
const sparse::Hash hash = sparse::hash_of(cell, slot_bits);
const int claim = capacity - int(item);
ATOMIC_OR(&claims[hash.filter_word], hash.filter_bit);

// The table is at most half full, so this ends.
int slot = hash.slot;
while (true) {
  int holder = 0;
  if (ATOMIC_EXCHANGE_IF(&claims[slot], &holder, claim)) return;
  if (holder == 0) continue;
  if (sparse::same(cell, sparse::cell_of(coords, capacity - holder, grid))) {
    ATOMIC_MAX(&claims[slot], claim);
    return;
  }
  slot = sparse::next_slot(slot, slot_bits);
}
