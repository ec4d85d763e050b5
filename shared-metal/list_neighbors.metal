// Lists the neighbours that are present by row and then tap, followed by zeros up to `capacity`.
if (item < rows) {
  int at = indptr[item];
  for (int tap = 0; tap < tap_count; ++tap) {
    const int source = neighbors[item * tap_count + tap];
    if (source >= 0 && at < capacity) {
      sources[at] = source;
      taps[at++] = tap;
    }
  }
}
if (item >= indptr[rows] && item < capacity) {
  sources[item] = 0;
  taps[item] = 0;
}
