#include "backend/cpu/runtime/operand.h"

#include <algorithm>
#include <cstring>

#include "backend/cpu/runtime/thread_pool.h"

namespace sparse::cpu {
namespace {

// Copies in tiles, so that a transposed source is still read a cache line at a time.
template <int Size>
void copy_rows(const Operand& source, const Extents& batch, int64_t begin, int64_t end, char* to) {
  constexpr int64_t kTile = 32;
  const int64_t width = source.extent(-1), step = source.stride(-1) * Size;
  for (int64_t first = begin; first < end; first += kTile) {
    const int64_t height = std::min(kTile, end - first);
    const char* from[kTile];
    for (int64_t i = 0; i < height; ++i) from[i] = source.member(batch, first + i);
    for (int64_t column = 0; column < width; column += kTile) {
      const int64_t stop = std::min(width, column + kTile);
      for (int64_t i = 0; i < height; ++i) {
        char* row = to + (first + i) * width * Size;
        for (int64_t j = column; j < stop; ++j)
          std::memcpy(row + j * Size, from[i] + j * step, Size);
      }
    }
  }
}

}  // namespace

const char* Operand::member(const Extents& batch, int64_t index) const {
  if (data == nullptr) return nullptr;
  int64_t offset = 0;
  auto extent = batch.rbegin();
  for (int axis = static_cast<int>(shape.size()) - core_rank - 1; axis >= 0; --axis, ++extent) {
    if (shape[axis] > 1) offset += index % *extent * strides[axis];
    index /= *extent;
  }
  return data + offset * value_size;
}

bool Operand::is_contiguous(int axes) const {
  for (int64_t axis = -1, step = 1; axis >= -axes; step *= extent(axis--)) {
    if (extent(axis) > 1 && stride(axis) != step) return false;
  }
  return true;
}

Task Operand::make_contiguous(int axes, Scratch& scratch) {
  Operand source = *this;
  source.core_rank = 1;
  Extents rows = shape;
  int64_t step = 1;
  for (int64_t rank = std::ssize(shape), axis = rank - 1; axis >= 0; step *= rows[axis--]) {
    if (axis < rank - axes && strides[axis] == 0) rows[axis] = 1;
    strides[axis] = rows[axis] == 1 ? 0 : step;
  }
  rows.pop_back();
  char* const to = scratch.take(1.0 * step * value_size);
  data = to;
  const auto copy = value_size == 2 ? copy_rows<2> : value_size == 4 ? copy_rows<4> : copy_rows<8>;
  return [=] {
    parallel_ranges(count_of(rows), source.extent(-1), [&](int64_t begin, int64_t end) {
      copy(source, rows, begin, end, to);
    });
  };
}

}  // namespace sparse::cpu
