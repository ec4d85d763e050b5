// out[p] = A[i] . B[j] for each entry p of the mask at (i, j), where the rows of A and of B are
// sorted and may repeat an index.
//
// A team of 2^along_bits lanes walks the shorter of the two rows and searches the longer, so a hub
// costs only the logarithm of its length.
using Sum = typename sparse::Wide<T>::type;
const long entry = item >> along_bits;
const int part = thread_id & ((1 << along_bits) - 1);
const int row = sparse::row_of(outer, compressed, rows, size, entry);

sparse::LongSum<Sum> terms = {};
if (row >= 0) {
  const int i = transposed != 0 ? inner[entry] : row, j = transposed != 0 ? row : inner[entry];
  const bool walk_a = a_indptr[i + 1] - a_indptr[i] <= b_indptr[j + 1] - b_indptr[j];
  const auto walked = walk_a ? a_indptr + i : b_indptr + j;
  const auto searched = walk_a ? b_indptr + j : a_indptr + i;
  const auto walked_keys = walk_a ? a_indices : b_indices;
  const auto searched_keys = walk_a ? b_indices : a_indices;
  const int end = searched[1];
  int found = searched[0];
  for (uint p = uint(walked[0]) + uint(part); p < uint(walked[1]); p += 1u << along_bits) {
    const int key = walked_keys[p];
    found = sparse::search(searched_keys, found, end, key);
    for (int q = found; q < end && searched_keys[q] == key; ++q) {
      const Sum term = sparse::times(
          sparse::read(a, a_order[walk_a ? int(p) : q]),
          sparse::read(b, b_order[walk_a ? q : int(p)]));
      terms = sparse::plus(terms, term);
    }
  }
}
const Sum sum = sparse::team_sum(sparse::value_of(terms), 0, along_bits);
if (entry < size && part == 0) sparse::write(out, member* size + entry, sum);
