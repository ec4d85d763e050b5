// For each row and channel, the entry with the largest term, or its column; -1 for an empty row.
// A tie goes to the lowest column, and then to the first entry.
//
// A row gets 2^across_bits threads on neighbouring channels, times 2^along_bits that share its
// entries and then play off in threadgroup memory.
using Term = typename sparse::Wide<T>::type;
SHARED_ARRAY Term terms[THREADS];
SHARED_ARRAY int winners[THREADS];
const long row = item >> (across_bits + along_bits);
const int part = (thread_id >> across_bits) & ((1 << along_bits) - 1);
const int channel = (tile << across_bits) + (thread_id & ((1 << across_bits) - 1));
const bool inside = row < rows && channel < width;

Term best = 0.0f;
int winner = -1, column = -1;
if (inside) {
  const uint end = uint(indptr[row + 1]);
  for (uint p = uint(indptr[row]) + uint(part); p < end; p += 1u << along_bits) {
    const int source = indices[p];
    Term term = sparse::read(x, long(source) * x_step + channel);
    if (has_values != 0) {
      term = sparse::times(sparse::read(values, sparse::position(order, has_order, p)), term);
    }
    const int verdict = winner < 0 ? 1 : sparse::compare(term, best);
    if (verdict > 0 || (verdict == 0 && source < column)) {
      best = term;
      winner = int(p);
      column = source;
    }
  }
}

for (int bit = along_bits - 1; bit >= 0; --bit) {
  // Those that drop out in this round each write a place that nobody has read or written before.
  if ((part >> bit) == 1) {
    terms[thread_id] = best;
    winners[thread_id] = winner;
  }
  BARRIER();
  const int rival_id = thread_id + (1 << (bit + across_bits));
  if ((part >> bit) == 0 && winners[rival_id] >= 0) {
    const Term term = terms[rival_id];
    const int rival = winners[rival_id], source = indices[rival];
    const int verdict = winner < 0 ? 1 : sparse::compare(term, best);
    const bool earlier = source < column || (source == column && rival < winner);
    if (verdict > 0 || (verdict == 0 && earlier)) {
      best = term;
      winner = rival;
      column = source;
    }
  }
}

if (inside && part == 0) {
  const int entry = winner < 0 ? -1 : int(sparse::position(order, has_order, winner));
  out[(member * rows + row) * width + channel] = give_columns != 0 ? column : entry;
}
