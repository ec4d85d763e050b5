// Sets `faults`, which starts as zero, if either list of offsets falls or leaves its rows.
if (item > groups) return;
const int at = offsets[item], key_at = key_offsets[item];
const int before = item > 0 ? offsets[item - 1] : 0;
const int key_before = item > 0 ? key_offsets[item - 1] : 0;
if (at < before || at > rows || key_at < key_before || key_at > key_rows) ATOMIC_OR(&faults[0], 1);
