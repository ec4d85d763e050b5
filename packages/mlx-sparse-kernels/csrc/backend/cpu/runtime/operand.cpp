#include "backend/cpu/runtime/operand.h"

#include <algorithm>
#include <cstring>

#include "backend/cpu/runtime/thread_pool.h"

namespace sparse::cpu {
namespace {

Extents without_repeats(const Operand& operand) {
  Extents shape = operand.shape;
  for (size_t axis = 0; axis + 1 < shape.size(); ++axis) {
    if (operand.strides[axis] == 0) shape[axis] = std::min<int64_t>(shape[axis], 1);
  }
  return shape;
}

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

int64_t count_of(const Extents& shape) {
  int64_t count = 1;
  for (int64_t extent : shape) count *= extent;
  return count;
}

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

int64_t Operand::packed_bytes() const {
  if (data == nullptr || extent(-1) == 1 || stride(-1) == 1) return 0;
  return count_of(without_repeats(*this)) * value_size;
}

Operand Operand::packed(char* to) const {
  Extents batch = without_repeats(*this);
  Operand result = *this;
  result.data = to;
  int64_t step = 1;
  for (int axis = static_cast<int>(batch.size()) - 1; axis >= 0; --axis) {
    result.strides[axis] = batch[axis] == 1 ? 0 : step;
    step *= batch[axis];
  }

  Operand source = *this;
  source.core_rank = 1;
  batch.pop_back();
  const auto copy = value_size == 2 ? copy_rows<2> : value_size == 4 ? copy_rows<4> : copy_rows<8>;
  parallel_ranges(count_of(batch), extent(-1), [&](int64_t begin, int64_t end) {
    copy(source, batch, begin, end, to);
  });
  return result;
}

}  // namespace sparse::cpu
