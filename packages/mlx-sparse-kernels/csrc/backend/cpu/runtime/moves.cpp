#include "backend/cpu/runtime/moves.h"

#include <algorithm>
#include <atomic>
#include <cmath>
#include <cstring>
#include <limits>
#include <numeric>

#include "backend/cpu/runtime/index_kernels.h"
#include "backend/cpu/runtime/instruction_sets.h"
#include "backend/cpu/runtime/thread_pool.h"

namespace sparse::cpu {
namespace {

// Calls body(run, first, last, end) for the part of each run that lies in a task's results. The
// task ends at `end`, and may write ahead as far as that.
template <class Body>
void for_runs(const Moves moves, Body body) {
  parallel_ranges(moves.count, 0.5, [&](int64_t begin, int64_t end) {
    const Body local = body;  // which no store can alias
    const int32_t* const offsets = moves.offsets;
    int64_t run = std::upper_bound(offsets, offsets + moves.runs, begin) - offsets - 1;
    for (int64_t first = begin; first < end; ++run) {
      const int64_t last = std::min<int64_t>(offsets[run + 1], end);
      local(run, first, last, end);
      first = last;
    }
  });
}

// Short runs are written in whole steps, which saves a call and most branches on their lengths.
constexpr int64_t kStep = 16, kShortRun = 8 * kStep, kAhead = 8;

template <class T, class ValueOf>
void fill_runs(const Moves moves, T* out, ValueOf value_of) {
  for_runs(moves, [=](int64_t run, int64_t first, int64_t last, int64_t end) {
    const T value = value_of(run);
    if (last + kStep > end) return static_cast<void>(std::fill(out + first, out + last, value));
    for (; first < last; first += kStep) std::fill_n(out + first, kStep, value);
  });
}

template <class T>
void move_as(const Moves moves, const T* values, T* out) {
  if (moves.offsets == nullptr) {
    if (moves.readable == 0) return static_cast<void>(std::fill_n(out, moves.count, T{}));
    parallel_ranges(moves.count, 0.5, [&](int64_t begin, int64_t end) {
      const int32_t* const sources = moves.sources;
      const T* const from = values;
      T* const to = out;
      for (int64_t i = begin; i < end; ++i) {
        const int64_t source = sources[i], present = ~(source >> 63);
        to[i] = from[source & present] & present;
      }
    });
  } else if (moves.sources == nullptr) {
    fill_runs(moves, out, [=](int64_t run) { return values[run]; });
  } else {
    for_runs(moves, [=](int64_t run, int64_t first, int64_t last, int64_t end) {
      if (run + kAhead < moves.runs) {
        __builtin_prefetch(values + moves.sources[run + kAhead]);
        __builtin_prefetch(values + std::min(moves.sources[run + kAhead] + kStep, moves.readable));
      }
      const int64_t source = moves.sources[run] + first - moves.offsets[run], count = last - first;
      if (count > kShortRun || last + kStep > end || source + count + kStep > moves.readable) {
        return static_cast<void>(std::copy_n(values + source, count, out + first));
      }
      for (int64_t i = 0; i < count; i += kStep) {
        std::memcpy(out + first + i, values + source + i, kStep * sizeof(T));
      }
    });
  }
}

}  // namespace

void move_values(const Moves& moves, const void* values, int value_size, void* out) {
  const auto as = [&]<class T>(T) {
    move_as(moves, static_cast<const T*>(values), static_cast<T*>(out));
  };
  if (value_size == 4) return as(uint32_t{});
  if (value_size == 8) return as(uint64_t{});
  value_size == 2 ? as(uint16_t{}) : as(uint8_t{});
}

void number_runs(const int32_t* offsets, int64_t runs, int32_t first, int32_t* out) {
  const auto number = vector_kernels<IndexKernels>(ValueType::float32).number_runs;
  parallel_ranges(offsets[runs], 0.5, [=](int64_t begin, int64_t end) {
    const int64_t run = std::upper_bound(offsets, offsets + runs, begin) - offsets - 1;
    number(offsets + run, first + run, begin, end, out, offsets[runs] > 24 * runs);
  });
}

void copy_shifted(const int32_t* indices, int64_t count, int32_t by, int32_t* out) {
  const auto copy = vector_kernels<IndexKernels>(ValueType::float32).copy_shifted;
  parallel_ranges(count, 0.5, [=](int64_t begin, int64_t end) {
    copy(indices + begin, end - begin, by, out + begin);
  });
}

bool narrow_values(const double* values, int64_t count, float* out) {
  std::atomic<bool> fits{true};
  parallel_ranges(count, 0.25, [&](int64_t begin, int64_t end) {
    const double* const from = values;
    float* const to = out;
    int32_t infinite = 0;
    for (int64_t i = begin; i < end; ++i)
      infinite |= std::fabs(to[i] = from[i]) > std::numeric_limits<float>::max();
    if (infinite) fits = false;
  });
  return fits;
}

void list_offsets(const Moves& moves, int32_t* indptr) {
  if (moves.offsets) return std::iota(indptr, indptr + moves.count + 1, 0u);
  int32_t total = indptr[0] = 0;
  for (int64_t i = 0; i < moves.count; ++i) indptr[i + 1] = total += moves.sources[i] >= 0;
}

void list_sources(const Moves& moves, int32_t* sources) {
  if (moves.offsets == nullptr) {
    std::copy_if(
        moves.sources, moves.sources + moves.count, sources, [](int32_t at) { return at >= 0; });
    return;
  }
  if (moves.sources == nullptr) return number_runs(moves.offsets, moves.runs, 0, sources);
  for_runs(moves, [=](int64_t run, int64_t first, int64_t last, int64_t) {
    std::iota(sources + first, sources + last, moves.sources[run] + first - moves.offsets[run]);
  });
}

}  // namespace sparse::cpu
