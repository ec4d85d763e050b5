// Weights in the packing of ops/quantized_matmul.h, for the relation kernels' PACKED variants.
namespace sparse {

// One of the three arrays, at one tap.
template <typename T>
struct PackedPart {
  const GLOBAL T* data;
  int row_stride, column_stride;
};
template <typename T>
FUNCTION T read_part(PackedPart<T> part, int row, int column) {
  return part.data[long(row) * part.row_stride + long(column) * part.column_stride];
}

template <typename T>
struct Packed {
  PackedPart<uint> codes;
  PackedPart<T> scales, biases;
  int bits_log2, group_log2;
};

// Where the launcher's names are in scope.
#define PACKED_PART(name, tap) {name + long(tap) * name##_tap, name##_row, name##_column}
#define PACKED_TAP(tap)                                                                    \
  {PACKED_PART(codes, tap), PACKED_PART(scales, tap), PACKED_PART(biases, tap), bits_log2, \
   group_log2}

// The weights from `count` inputs to one output, and then zeros. The inputs must share a word, as
// four do that start at a multiple of four.
template <typename T>
FUNCTION Four<T> unpack_four(Packed<T> weights, int input, int output, int count) {
  uint word = 0u;
  float scale = 0.0f, bias = 0.0f;
  const int bits = 1 << weights.bits_log2;
  if (count > 0) {
    word = sparse::read_part(weights.codes, input >> (5 - weights.bits_log2), output);
    word >>= (uint(input) << weights.bits_log2) & 31u;
    scale = float(sparse::read_part(weights.scales, input >> weights.group_log2, output));
    bias = float(sparse::read_part(weights.biases, input >> weights.group_log2, output));
  }
  Four<T> four;
  UNROLLED
  for (int i = 0; i < 4; ++i) {
    const float code = float((word >> (i * bits)) & ((1u << bits) - 1u));
    four.values[i] = static_cast<T>(i < count ? scale * code + bias : 0.0f);
  }
  return four;
}

}  // namespace sparse
