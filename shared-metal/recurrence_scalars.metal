// Ends a stage for one column: copies its registers, adds up the partial sums, and runs the scalar
// instructions on one thread.
using Number = typename sparse::Wide<T>::type;
SHARED_ARRAY Number totals[THREADS];
const Number zero = sparse::like(0.0f, Number());
GLOBAL T* own = out + member * count * width + block;
for (long i = thread_id; i < count; i += THREADS) {
  sparse::write(own, i * width, sparse::read(registers, i * width + block));
}
GLOBAL_BARRIER();

int sum = 0;
for (int next = 0; next < vector_steps; ++next) {
  const int opcode = code[8 * next], to = code[8 * next + 1];
  const int results = opcode == sparse::kProject
                          ? min(basis_size, code[8 * next + 4])
                          : int(opcode == sparse::kInner || opcode == sparse::kAbsSum);
  for (int index = 0; index < results; ++index, ++sum) {
    const long start = ((member * sums + sum) * width + block) * chunks;
    Number total = zero;
    for (int i = thread_id; i < chunks; i += THREADS) total += sparse::read(partials, start + i);
    total = sparse::column_total(total, totals, 0, thread_id);
    if (thread_id == 0) sparse::write(own, long(to + index) * width, total);
  }
}
if (thread_id != 0) return;

for (int next = vector_steps; next < vector_steps + scalar_steps; ++next) {
  const int opcode = code[8 * next], a = code[8 * next + 2], b = code[8 * next + 3];
  const int c = code[8 * next + 4], d = code[8 * next + 5];
  const long to = long(code[8 * next + 1]) * width;
  const Number x = a < 0 ? zero : sparse::read(own, long(a) * width);
  if (opcode == sparse::kJumpUnless) {
    if (sparse::same(x, zero)) next += b - 1;
    continue;
  }
  const Number y = b < 0 ? zero : sparse::read(own, long(b) * width);
  const float i = sparse::real_part(x), j = sparse::real_part(y);
  Number value = x;
  if (opcode >= sparse::kLoad) {
    long entry = count;
    if (opcode <= sparse::kStore) {
      if (i >= 0.0f && i < float(d)) entry = c + long(i);
    } else if (i >= 0.0f && i <= j && j < float(count)) {
      entry = triangle + long(j) * (long(j) + 1) / 2 + long(i);
    }
    if (opcode == sparse::kStore || opcode == sparse::kStoreTriangle) {
      if (entry < count) sparse::write(own, entry * width, sparse::read(own, to));
      continue;
    }
    value = entry < count ? sparse::read(own, entry * width) : zero;
  }
  // clang-format off
  switch (opcode) {
    case sparse::kPlus: value = x + y; break;
    case sparse::kMinus: value = x - y; break;
    case sparse::kTimes: value = sparse::times(x, y); break;
    case sparse::kDivide: value = sparse::quotient(x, y); break;
    case sparse::kSqrt: value = sparse::like(SQUARE_ROOT(i), zero); break;
    case sparse::kAbs: value = sparse::like(sparse::modulus(x), zero); break;
    case sparse::kConj: value = sparse::conjugated(x); break;
    case sparse::kReal: value = sparse::like(i, zero); break;
    case sparse::kLess: value = sparse::like(float(i < j), zero); break;
    case sparse::kLessEqual: value = sparse::like(float(i <= j), zero); break;
    case sparse::kEqual: value = sparse::like(float(sparse::same(x, y)), zero); break;
    case sparse::kSelect: value = sparse::same(x, zero) ? sparse::read(own, long(c) * width) : y; break;
    default: break;
  }
  // clang-format on
  sparse::write(own, to, value);
}
