// The coordinate table. Its layout and hash are those of cpu/coordinates.cpp, so that either device
// can search a table that the other built: 2^slot_bits slots, then eight filter bits for each.
namespace sparse {

// Wide enough for any coordinate times a stride plus an offset. Axes that a table lacks are zero.
struct Cell {
  long batch, x, y, z, t;
};

// The number of axes, and the stride along each.
struct Grid {
  int axes, x, y, z, t;
};

FUNCTION int floor_divide(int value, int divisor) {
  if (divisor == 1) return value;
  return value >= 0 ? value / divisor : -1 - (-1 - value) / divisor;
}

FUNCTION Cell cell_of(const GLOBAL int* coords, long row, Grid grid) {
  const long at = (grid.axes + 1) * row;
  Cell cell;
  cell.batch = coords[at];
  cell.x = sparse::floor_divide(coords[at + 1], grid.x);
  cell.y = grid.axes > 1 ? sparse::floor_divide(coords[at + 2], grid.y) : 0;
  cell.z = grid.axes > 2 ? sparse::floor_divide(coords[at + 3], grid.z) : 0;
  cell.t = grid.axes > 3 ? sparse::floor_divide(coords[at + 4], grid.t) : 0;
  return cell;
}

FUNCTION bool same(Cell a, Cell b) {
  return a.batch == b.batch && a.x == b.x && a.y == b.y && a.z == b.z && a.t == b.t;
}

struct Hash {
  int slot;
  int filter_word;
  int filter_bit;
};

FUNCTION Hash hash_of(Cell cell, int slot_bits) {
  const ulong digest = ulong(cell.batch) * 0x9e3779b97f4a7c15ul +
                       ulong(cell.x) * 0xd1b54a32d192ed03ul + ulong(cell.y) * 0x8cb92ba72f3d8dd7ul +
                       ulong(cell.z) * 0xdb4f0b9175ae2165ul + ulong(cell.t) * 0xa0f2ec75a1fe1575ul;
  const ulong bit = ((digest ^ (digest >> 32)) * 0xaef17502108ef2d9ul) >> (61 - slot_bits);
  Hash hash;
  hash.slot = int(bit >> 3);
  hash.filter_word = (1 << slot_bits) + int(bit >> 5);
  hash.filter_bit = int(1u << (uint(bit) & 31u));
  return hash;
}

FUNCTION int next_slot(int slot, int slot_bits) {
  return (slot + 1) & ((1 << slot_bits) - 1);
}

}  // namespace sparse
