// Stands in for Apple's <metal_stdlib>, in C++ for OpenCL. It is an allow-list: add a function only
// once it has been seen in code that runs on a Mac.
#pragma OPENCL EXTENSION cl_khr_fp16 : enable

typedef unsigned char uchar, uint8_t;
typedef unsigned short ushort, uint16_t;
typedef unsigned int uint, uint32_t;
typedef unsigned long ulong, uint64_t, size_t;
typedef signed char int8_t;
typedef short int16_t;
typedef int int32_t;
typedef long int64_t;
typedef __bf16 bfloat;

// The runtime. `line` tells one call in the source from another.
extern "C" {
const __private ulong* simulator_exchange(ulong value, int line);
void simulator_barrier(int line);
__local void* simulator_threadgroup_memory(int variable, ulong bytes);
// Notes a call that all lanes must make alike, and tells whether this lane acts for them.
bool simulator_in_step(ulong arguments, int line);
bool simulator_fails_spuriously();
}

namespace metal {

template <class T, int N>
using vec = T __attribute__((ext_vector_type(N)));
using float2 = vec<float, 2>;
using uint2 = vec<uint, 2>;
using uint3 = vec<uint, 3>;
using ulong2 = vec<ulong, 2>;

// The checker turns `float2(a, b)`, which this language lacks, into a call.
template <class V, class T>
constexpr V make_vector(T a) {
  return (V)(a);
}
template <class V, class T>
constexpr V make_vector(T a, T b) {
  V v = (V)(a);
  v.y = b;
  return v;
}

template <bool, class T = void>
struct enable_if {};
template <class T>
struct enable_if<true, T> {
  using type = T;
};
template <bool B, class T = void>
using enable_if_t = typename enable_if<B, T>::type;
template <class A, class B>
constexpr __constant bool is_same_v = __is_same(A, B);
template <class A, class B>
constexpr __constant bool is_convertible_v = __is_convertible(A, B);

template <class To, class From>
To as_type(From value) {
  return __builtin_bit_cast(To, value);
}

// Only MLX's preamble names these, and no kernel may depend on their values.
template <class T>
struct numeric_limits {
  static constexpr T max() { return T(0); }
  static constexpr T min() { return T(0); }
  static constexpr T infinity() { return T(0); }
  static constexpr T quiet_NaN() { return T(0); }
};
// Likewise; a kernel that calls one fails to load.
template <class... T>
float apple_builtin(T...);
float log(float), sqrt(float), atan2(float, float), fabs(float);
float fmax(float, float), fmin(float, float), select(float, float, bool);
bool isinf(float);
namespace precise {
inline float sqrt(float x) {
  return __builtin_sqrtf(x);
}
}  // namespace precise
#define DECLARE(T)                                            \
  T simd_shuffle_down(T, ushort), simd_shuffle_up(T, ushort); \
  T simd_shuffle_and_fill_up(T, T, ushort)
DECLARE(uint);
DECLARE(uint2);
DECLARE(float);
#undef DECLARE
uint2 simd_shuffle(uint2, ushort);

// One overload for each type, as in Metal, so that mixed arguments are ambiguous.
#define DEFINE(T)          \
  inline T min(T a, T b) { \
    return b < a ? b : a;  \
  }                        \
  inline T max(T a, T b) { \
    return a < b ? b : a;  \
  }
DEFINE(int);
DEFINE(uint);
DEFINE(long);
DEFINE(ulong);
#undef DEFINE
inline bool isnan(float x) {
  return x != x;
}
namespace fast {
inline float exp2(float x) {
  return __builtin_exp2f(x);
}
}  // namespace fast
inline uint ctz(uint x) {
  return x == 0 ? 32 : __builtin_ctz(x);
}
inline uint popcount(uint x) {
  return __builtin_popcount(x);
}

enum class mem_flags { mem_none, mem_device, mem_threadgroup };
constexpr mem_flags operator|(mem_flags a, mem_flags b) {
  return mem_flags(int(a) | int(b));
}
// The simulator cannot tell what a barrier fences, so it admits only one that fences threadgroup
// memory.
inline void threadgroup_barrier(mem_flags flags, int line = __builtin_LINE()) {
  if ((flags | mem_flags::mem_threadgroup) != flags) __builtin_trap();
  simulator_barrier(line);
}

// The runtime answers with the value of each lane, and then the caller's lane number.
#define DEFINE(T, Bits)                                                                         \
  inline T simd_shuffle(T value, ushort lane, int line = __builtin_LINE()) {                    \
    if (lane >= 32) __builtin_trap();                                                           \
    return as_type<T>(Bits(simulator_exchange(as_type<Bits>(value), line)[lane]));              \
  }                                                                                             \
  inline T simd_shuffle_xor(T value, ushort mask, int line = __builtin_LINE()) {                \
    if (mask >= 32) __builtin_trap();                                                           \
    const __private ulong* all = simulator_exchange(as_type<Bits>(value), line + (mask << 20)); \
    return as_type<T>(Bits(all[all[32] ^ mask]));                                               \
  }
DEFINE(int, uint);
DEFINE(uint, uint);
DEFINE(float, uint);
DEFINE(float2, ulong);
#undef DEFINE

#define DEFINE(name, T, count, first, step)                             \
  inline T name(T value, int line = __builtin_LINE()) {                 \
    const __private ulong* all = simulator_exchange(uint(value), line); \
    T a = first;                                                        \
    for (ulong i = 0; i < count; ++i) {                                 \
      const T b = T(all[i]);                                            \
      a = step;                                                         \
    }                                                                   \
    return a;                                                           \
  }
DEFINE(simd_sum, int, 32, 0, a + b);
DEFINE(simd_prefix_exclusive_sum, int, all[32], 0, a + b);
DEFINE(simd_min, int, 32, value, min(a, b));
DEFINE(simd_or, uint, 32, 0, a | b);
#undef DEFINE

// Which lane holds which element is not specified, so here one lane holds them all.
template <class T, int Rows, int Columns = Rows>
struct simdgroup_matrix {
  vec<float, Columns> hidden_rows[Rows];
};
using simdgroup_float8x8 = simdgroup_matrix<float, 8, 8>;

template <class T, int Rows, int Columns = Rows>
simdgroup_matrix<T, Rows, Columns> make_filled_simdgroup_matrix(T value) {
  simdgroup_matrix<T, Rows, Columns> matrix;
  for (int i = 0; i < Rows; ++i) matrix.hidden_rows[i] = value;
  return matrix;
}

template <class T>
void simdgroup_load(
    __private simdgroup_matrix<T, 8, 8>& to, const __local T* from, ulong stride, ulong2 origin = 0,
    bool transpose = false, int line = __builtin_LINE()) {
  if (origin.x != 0 || origin.y != 0) __builtin_trap();
  if (!simulator_in_step(ulong(from) + (stride << 48), line)) return;
  for (int i = 0; i < 8; ++i) {
    for (int j = 0; j < 8; ++j) {
      to.hidden_rows[i][j] = float(from[transpose ? j * stride + i : i * stride + j]);
    }
  }
}

inline void simdgroup_store(
    const __private simdgroup_float8x8& from, __local float* to, ulong stride,
    int line = __builtin_LINE()) {
  if (!simulator_in_step(ulong(to) + (stride << 48), line)) return;
  for (int i = 0; i < 8; ++i) __builtin_memcpy(to + i * stride, &from.hidden_rows[i], 32);
}

// The factors have one type, or the first is of floats.
template <class A, class B>
enable_if_t<__is_same(A, B) || __is_same(A, float)> simdgroup_multiply_accumulate(
    __private simdgroup_float8x8& d, const __private simdgroup_matrix<A, 8, 8>& a,
    const __private simdgroup_matrix<B, 8, 8>& b, const __private simdgroup_float8x8& c,
    int line = __builtin_LINE()) {
  if (!simulator_in_step(0, line)) return;
  simdgroup_float8x8 sum = c;
  for (int i = 0; i < 8; ++i) {
    for (int k = 0; k < 8; ++k) sum.hidden_rows[i] += a.hidden_rows[i][k] * b.hidden_rows[k];
  }
  d = sum;
}

// Threads take turns, so plain arithmetic is atomic. There is no floating-point atomic on purpose.
enum memory_order { memory_order_relaxed };
template <class T>
struct atomic {
  T hidden_value;
};

#define DEFINE(name, step)                                             \
  inline int name(__global atomic<int>* object, int b, memory_order) { \
    const int a = object->hidden_value;                                \
    object->hidden_value = step;                                       \
    return a;                                                          \
  }
DEFINE(atomic_fetch_max_explicit, max(a, b));
DEFINE(atomic_fetch_or_explicit, a | b);
#undef DEFINE

inline bool atomic_compare_exchange_weak_explicit(
    __global atomic<int>* object, __private int* expected, int desired, memory_order,
    memory_order) {
  if (object->hidden_value != *expected || simulator_fails_spuriously()) {
    *expected = object->hidden_value;
    return false;
  }
  object->hidden_value = desired;
  return true;
}

}  // namespace metal
