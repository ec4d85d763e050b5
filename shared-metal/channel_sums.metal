// For one chunk of `span` rows, the sums of w and of w * (x - center), where w is `other` or else
// x - center. 2^across_bits threads take neighbouring channels, and the rest share the rows.
// sum_partials follows.
SHARED_ARRAY float plains[THREADS];
SHARED_ARRAY float products[THREADS];
const int across = 1 << across_bits;
const int channel = (tile << across_bits) + (thread_id & (across - 1));
const long end = min((block + 1) * span, long(has_active != 0 ? min(active[0], rows) : rows));

float plain = 0.0f, product = 0.0f;
if (channel < width) {
  const float middle = has_center != 0 ? center[channel] : 0.0f;
  for (long row = block * span + (thread_id >> across_bits); row < end;
       row += THREADS >> across_bits) {
    const long at = row * width + channel;
    if (has_gate != 0 && sparse::read(gate, at) <= 0.0f) continue;
    const float u = sparse::read(x, at) - middle;
    const float w = has_other != 0 ? sparse::read(other, at) : u;
    plain += w;
    product += w * u;
  }
}
plains[thread_id] = plain;
products[thread_id] = product;
BARRIER();
if (thread_id < across && channel < width) {
  for (int i = thread_id + across; i < THREADS; i += across) {
    plain += plains[i];
    product += products[i];
  }
  partials[2 * block * width + channel] = plain;
  partials[(2 * block + 1) * width + channel] = product;
}
