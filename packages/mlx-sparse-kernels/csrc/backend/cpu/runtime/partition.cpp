#include "backend/cpu/runtime/partition.h"

namespace sparse::cpu {

const int32_t* rows_of(const Entries& entries, int64_t first, int64_t count, int32_t* buffer) {
  if (entries.row != nullptr) return entries.row + first;
  // Marking where each row starts and carrying the marks forward takes no branch on a row's length.
  const int32_t* indptr = entries.indptr;
  int32_t row = std::upper_bound(indptr, indptr + entries.rows, first) - indptr - 1;
  int32_t current = row;
  std::fill_n(buffer, count, 0);
  for (++row; indptr[row] < first + count; ++row) buffer[indptr[row] - first] = row;
  for (int64_t i = 0; i < count; ++i) buffer[i] = current = std::max(current, buffer[i]);
  return buffer;
}

}  // namespace sparse::cpu
