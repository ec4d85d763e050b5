// How a row repeats the row before.
#pragma once

#include "backend/cpu/runtime/types.h"

namespace sparse::cpu {

inline RowReuse reuse_of(const Compressed& pattern, int64_t row) {
  if (row == 0) return RowReuse::none;
  const int32_t* starts = pattern.indptr + row;
  const int32_t length = starts[1] - starts[0];
  if (length == 0 || length != starts[0] - starts[-1]) return RowReuse::none;
  const int32_t *mine = pattern.indices + starts[0], *above = mine - length;
  const int32_t step = mine[0] - above[0];
  if (step != 0 && step != 1) return RowReuse::none;
  int32_t differences = 0;
  for (int32_t i = 1; i < length; ++i) differences |= (mine[i] - above[i]) ^ step;
  return differences ? RowReuse::none : step ? RowReuse::shifted : RowReuse::same;
}

}  // namespace sparse::cpu
