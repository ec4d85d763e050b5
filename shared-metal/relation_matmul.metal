// out[o] = bias + sum of x[i] @ weights[t] over the entries (o, i, t), with one thread for each
// result. It serves complex values and groups too narrow for a tile, such as depthwise ones.
//
// Each group reads `depth` channels and writes `breadth`.
using Sum = typename sparse::Wide<T>::type;
const int width = groups * breadth;
const long row = item >> across_bits;
const int channel = (tile << across_bits) + (thread_id & ((1 << across_bits) - 1));
if (row >= rows || channel >= width) return;

const int first_input = channel / breadth * depth;
sparse::LongSum<Sum> terms = {};
const int end = indptr[row + 1];
for (int p = indptr[row]; p < end; ++p) {
  const long from = long(indices[p]) * groups * depth + first_input;
  const long tap = taps[sparse::position(order, has_order, p)];
  Sum term = 0.0f;
#ifdef PACKED
  const sparse::Packed<T> weights = PACKED_TAP(tap);
  for (int k = 0; k < depth; ++k) {
    const int input = adjoint != 0 ? channel % breadth : k;
    const int output = adjoint != 0 ? first_input + k : channel;
    const T weight = sparse::unpack_four(weights, input, output, 1).values[0];
    term += sparse::read(x, from + k) * static_cast<float>(weight);
  }
#else
  const long weight = tap * tap_stride + long(channel) * output_stride;
  for (int k = 0; k < depth; ++k) {
    term += sparse::times(
        sparse::read(x, from + k), sparse::read(weights, weight + long(k) * input_stride));
  }
#endif
  terms = sparse::plus(terms, term);
}
Sum sum = sparse::value_of(terms);
if (has_bias != 0) sum += sparse::read(bias, channel);
sparse::write(out, (member * rows + row) * width + channel, sum);
