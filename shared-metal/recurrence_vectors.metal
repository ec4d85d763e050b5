// The vector instructions of one stage, on a chunk of `span` rows. 2^across_bits threads take
// neighbouring columns, and the rest share the rows. A thread reads only what it wrote itself.
// Each sum leaves a partial for recurrence_scalars.
using Number = typename sparse::Wide<T>::type;
SHARED_ARRAY Number totals[THREADS];
const Number zero = sparse::like(0.0f, Number()), one = sparse::like(1.0f, zero);
const int column = (tile << across_bits) + (thread_id & ((1 << across_bits) - 1));
const bool inside = column < width;
const long first_row = block * span + (thread_id >> across_bits);
const long step = long(THREADS >> across_bits) * width;

const int input_rows[8] = {in0_rows, in1_rows, in2_rows, in3_rows,
                           in4_rows, in5_rows, in6_rows, in7_rows};
const int output_rows[6] = {out0_rows, out1_rows, out2_rows, out3_rows, out4_rows, out5_rows};
const int block_rows[8] = {basis0_rows, basis1_rows, basis2_rows, basis3_rows,
                           basis4_rows, basis5_rows, basis6_rows, basis7_rows};
const GLOBAL T* given[8] = {in0, in1, in2, in3, in4, in5, in6, in7};
const GLOBAL T* blocks[8] = {basis0, basis1, basis2, basis3, basis4, basis5, basis6, basis7};
GLOBAL T* results[6] = {out0, out1, out2, out3, out4, out5};
for (int i = 0; i < 6; ++i) results[i] += member * output_rows[i] * width;

int sum = 0;
for (int next = 0; next < vector_steps; ++next) {
  const int opcode = code[8 * next], to = code[8 * next + 1];
  const int a = code[8 * next + 2], b = code[8 * next + 3], c = code[8 * next + 4];
  const int d = code[8 * next + 5], e = code[8 * next + 6], f = code[8 * next + 7];
  const int rows = b < inputs ? input_rows[b] : output_rows[b - inputs];
  const long begin = first_row * width + column;
  const long end = inside ? min((block + 1) * span, long(rows)) * width : 0;
  const GLOBAL T* x = b < inputs ? given[b] : results[b - inputs];
  const GLOBAL T* y = d < 0 ? x : d < inputs ? given[d] : results[d - inputs];
  const GLOBAL T* z = f < 0 ? x : f < inputs ? given[f] : results[f - inputs];
  const bool has_factors = inside && (opcode == sparse::kCombine || opcode == sparse::kInner);
  const Number p = has_factors && a >= 0 ? sparse::read(registers, long(a) * width + column) : one;
  const Number q = has_factors && c >= 0 ? sparse::read(registers, long(c) * width + column) : one;
  const Number r = has_factors && e >= 0 ? sparse::read(registers, long(e) * width + column) : one;

  if (opcode == sparse::kCombine) {
    GLOBAL T* out = results[to - inputs];
    for (long i = begin; i < end; i += step) {
      Number value = sparse::scaled_term(p, sparse::read(x, i));
      if (d >= 0) value += sparse::scaled_term(q, sparse::read(y, i));
      if (f >= 0) value += sparse::scaled_term(r, sparse::read(z, i));
      sparse::write(out, i, value);
    }
  } else if (opcode == sparse::kMultiply) {
    GLOBAL T* out = results[to - inputs];
    for (long i = begin; i < end; i += step) {
      sparse::write(out, i, sparse::times(sparse::read(x, i), sparse::read(y, i)));
    }
  } else if (opcode == sparse::kSubtract) {
    GLOBAL T* out = results[to - inputs];
    for (long i = begin; i < end; i += step) {
      Number value = sparse::read(x, i);
      int index = 0;
      for (int part = 0; part < 8; ++part) {
        for (long row = 0; row < block_rows[part] && index < c; row += rows, ++index) {
          const Number factor = sparse::read(registers, long(e + index) * width + column);
          value -= sparse::scaled_term(factor, sparse::read(blocks[part], row * width + i));
        }
      }
      sparse::write(out, i, value);
    }
  } else {
    const int count = opcode == sparse::kProject ? min(basis_size, c) : 1;
    int part = 0;
    long row = 0;
    for (int index = 0; index < count; ++index, ++sum, row += rows) {
      const GLOBAL T* left = x;
      if (opcode == sparse::kProject) {
        for (; row >= block_rows[part]; ++part) row = 0;
        left = blocks[part] + row * width;
      }
      Number total = zero;
      for (long i = begin; i < end; i += step) {
        const Number u = sparse::scaled_term(p, sparse::read(left, i));
        if (opcode == sparse::kAbsSum) {
          total += sparse::like(sparse::sum_of_moduli(u), zero);
        } else {
          total += sparse::times(sparse::conjugated(u), sparse::scaled_term(q, sparse::read(y, i)));
        }
      }
      total = sparse::column_total(total, totals, across_bits, thread_id);
      if (inside && thread_id < (1 << across_bits)) {
        sparse::write(partials, ((member * sums + sum) * width + column) * chunks + block, total);
      }
    }
  }
}
