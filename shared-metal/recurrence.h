// What the two kernels of a recurrence's stage share. ops/recurrence_code.h explains the
// instructions, each of which is eight ints: the opcode, `to`, and the arguments a to f.
namespace sparse {

// clang-format off
enum Opcode {
  kCombine, kMultiply, kInner, kAbsSum, kProject, kSubtract, kAppend, kProduct,
  kMove, kPlus, kMinus, kTimes, kDivide, kSqrt, kAbs, kConj, kReal, kLess, kLessEqual, kEqual,
  kSelect, kLoad, kStore, kLoadTriangle, kStoreTriangle, kJumpUnless
};
// clang-format on

FUNCTION float real_part(float a) {
  return a;
}
FUNCTION float real_part(float2 a) {
  return a.x;
}

// A real number, in the type of the second argument.
FUNCTION float like(float value, float) {
  return value;
}
FUNCTION float2 like(float value, float2) {
  return MAKE_COMPLEX(value, 0.0f);
}

FUNCTION bool same(float a, float b) {
  return a == b;
}
FUNCTION bool same(float2 a, float2 b) {
  return a.x == b.x && a.y == b.y;
}

FUNCTION float conjugated(float a) {
  return a;
}
FUNCTION float2 conjugated(float2 a) {
  return MAKE_COMPLEX(a.x, -a.y);
}

FUNCTION float modulus(float a) {
  return a < 0.0f ? -a : a;
}
FUNCTION float modulus(float2 a) {
  const float x = sparse::modulus(a.x), y = sparse::modulus(a.y), larger = x < y ? y : x;
  if (x == 0.0f || y == 0.0f) return x + y;
  const float ratio = (x < y ? x : y) / larger;
  return larger * SQUARE_ROOT(1.0f + ratio * ratio);
}

FUNCTION float sum_of_moduli(float a) {
  return sparse::modulus(a);
}
FUNCTION float sum_of_moduli(float2 a) {
  return sparse::modulus(a.x) + sparse::modulus(a.y);
}

FUNCTION float quotient(float a, float b) {
  return a / b;
}
FUNCTION float2 quotient(float2 a, float2 b) {
  if (b.y == 0.0f) return a / b.x;
  const float size = sparse::modulus(b);
  return sparse::times(a, sparse::conjugated(b) / size) / size;
}

// Zero for a zero factor, whatever the value.
template <typename Number>
FUNCTION Number scaled_term(Number factor, Number value) {
  const Number zero = sparse::like(0.0f, factor);
  return sparse::same(factor, zero) ? zero : sparse::times(factor, value);
}

// The sum over the threads whose numbers have the same low bits, in each of them. All must call it.
// `totals` has room for a value from every thread.
template <typename Sum>
FUNCTION Sum column_total(Sum value, SHARED Sum* totals, int low_bits, int thread_id) {
  const Sum own = sparse::team_sum(value, low_bits, 5);
  BARRIER();
  totals[thread_id] = own;
  BARRIER();
  Sum total = totals[thread_id & 31];
  for (int i = 32; i < THREADS; i += 32) total += totals[i + (thread_id & 31)];
  return total;
}

}  // namespace sparse
