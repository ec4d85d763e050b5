// For one tap and one chunk of `span` entries, the sum of outer(a[i], b[o]), with one thread for
// each weight. It serves complex values and groups too narrow for a tile. sum_partials follows.
using Sum = typename sparse::Wide<T>::type;
SHARED_ARRAY int queue[QUEUE];
SHARED_ARRAY int totals[THREADS / 32];
const int width = groups * breadth, tap = int(block % tap_count);
const long weight = long(tile) * THREADS + thread_id, weights = long(depth) * width;
const int channel = int(weight % width);
const long input = channel / breadth * depth + weight / width;
const long begin = block / tap_count * span;
const long end = min(begin + span, long(compressed != 0 ? outer[rows] : size));

Sum sum = 0.0f;
for (long first = begin; first < end; first += QUEUE) {
  const int count = sparse::queue_entries(taps, tap, first, end, queue, totals, simd_id, lane);
  Sum term = 0.0f;
  for (int e = 0; e < count && weight < weights; ++e) {
    const int p = queue[e];
    term += sparse::times(
        sparse::read(a, long(a_rows[p]) * groups * depth + input),
        sparse::read(b, long(b_rows[p]) * width + channel));
  }
  sum += term;
}
if (weight < weights) {
  sparse::write(partials, (member * chunks * tap_count + block) * weights + weight, sum);
}
