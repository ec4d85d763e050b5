// Metal's spelling of what the kernels need from a GPU. Another back end replaces this file and
// prologue.h, and shares the rest.
#include <metal_simdgroup>
#include <metal_simdgroup_matrix>

#define FUNCTION inline
#define UNROLLED _Pragma("clang loop unroll(full)")

// Where a pointer points.
#define GLOBAL device
#define SHARED threadgroup
#define PRIVATE thread
// Declares memory that a threadgroup shares.
#define SHARED_ARRAY threadgroup
#define BARRIER() metal::threadgroup_barrier(metal::mem_flags::mem_threadgroup)
// Also orders the threadgroup's accesses to global memory.
#define GLOBAL_BARRIER() \
  metal::threadgroup_barrier(metal::mem_flags::mem_device | metal::mem_flags::mem_threadgroup)

// All 32 lanes of a SIMD group must reach each of these together.
#define LANE_READ(value, lane) metal::simd_shuffle(value, ushort(lane))
#define LANE_SWAP(value, mask) metal::simd_shuffle_xor(value, ushort(mask))
#define LANES_SUM_BEFORE(value) metal::simd_prefix_exclusive_sum(value)

// An 8 x 8 matrix of floats that a SIMD group holds between its lanes.
#define FRAGMENT metal::simdgroup_float8x8
// One of another type, which may be a factor of a product that is added in floats.
#define FRAGMENT_OF(Type) metal::simdgroup_matrix<Type, 8, 8>
#define FRAGMENT_ZERO() metal::make_filled_simdgroup_matrix<float, 8>(0.0f)
#define FRAGMENT_LOAD(to, from, stride) metal::simdgroup_load(to, from, stride)
#define FRAGMENT_LOAD_TRANSPOSED(to, from, stride) \
  metal::simdgroup_load(to, from, stride, ulong2(0, 0), true)
#define FRAGMENT_STORE(from, to, stride) metal::simdgroup_store(from, to, stride)
#define FRAGMENT_ADD_PRODUCT(sum, a, b) metal::simdgroup_multiply_accumulate(sum, a, b, sum)

// On int. The exchange may fail for no reason; on any failure, *expected gets what was there.
#define ATOMIC_EXCHANGE_IF(at, expected, desired) \
  metal::atomic_compare_exchange_weak_explicit(   \
      at, expected, desired, metal::memory_order_relaxed, metal::memory_order_relaxed)
#define ATOMIC_MAX(at, value) \
  metal::atomic_fetch_max_explicit(at, value, metal::memory_order_relaxed)
#define ATOMIC_OR(at, value) metal::atomic_fetch_or_explicit(at, value, metal::memory_order_relaxed)

#define SQUARE_ROOT(value) metal::precise::sqrt(value)
#define COUNT_BITS(bits) int(metal::popcount(bits))
#define EXP2(value) metal::fast::exp2(value)
#define FLOAT_OF_BITS(bits) as_type<float>(int(bits))
#define IS_NAN(value) metal::isnan(value)
#define MAKE_COMPLEX(real, imaginary) float2(real, imaginary)
