// The sum of outer(a[i], b[o]) over one chunk of a tap's pairs, with one thread for each weight. It
// serves complex values and groups too narrow for a tile. relation_outer_sum follows.
using Sum = typename sparse::Wide<T>::type;
const int width = groups * breadth;
const long weight = long(tile) * THREADS + thread_id, weights = long(depth) * width;
if (weight >= weights) return;
const int channel = int(weight % width);
const long input = channel / breadth * depth + weight / width;
const sparse::Chunk chunk = sparse::find_chunk(plan, tap_count, span, int(block));

Sum sum = 0.0f;
for (int p = 0; p < chunk.size; ++p) {
  sum += sparse::times(
      sparse::read(a, long(chunk.pairs[2 * p]) * groups * depth + input),
      sparse::read(b, long(chunk.pairs[2 * p + 1]) * width + channel));
}
sparse::write(partials, (member * chunks + block) * weights + weight, sum);
