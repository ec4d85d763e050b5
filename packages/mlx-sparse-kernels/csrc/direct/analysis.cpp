#include "direct/analysis.h"

namespace sparse::direct {

Analysis::Analysis(const cpu::Compressed& by_column, int32_t top_rows, Backends backends)
    : top_rows_(top_rows), backends_(std::move(backends.rows)) {
  const int32_t n = by_column.rows, stored = by_column.indptr[n];
  order_.assign(by_column.order, by_column.order + stored);
  slots_.reserve(stored);
  a_.rows.reserve(stored);
  std::vector<bool> row_used(n);
  for (int32_t j = 0; j < n; ++j) {
    const int32_t begin = by_column.indptr[j], end = by_column.indptr[j + 1];
    for (int32_t q = begin; q < end; ++q) {
      const int32_t row = by_column.indices[q];
      if (q == begin || row != a_.rows.back()) a_.rows.push_back(row);
      slots_.push_back(a_.rows.size() - 1);
      row_used[row] = true;
    }
    a_.starts.push_back(a_.rows.size());
    has_empty_ |= begin == end;
  }
  has_empty_ |= std::find(row_used.begin(), row_used.end(), false) != row_used.end();
  if (a_.entries() == stored) slots_ = Indices();
}

Backend Analysis::choose(Method method) const {
  for (int row = std::ssize(backends_) - 1; row > 0; --row) {
    if (backends_[row].analyze && std::ranges::count(backends_[row].methods, method) &&
        (method != Method::automatic || symbolic(Backend(row)).suits_pattern())) {
      return Backend(row);
    }
  }
  return method == Method::automatic ? choose(Method::own_lu) : Backend::none;
}

const Symbolic& Analysis::symbolic(Backend backend, Method method) const {
  // Only these two change what a back end does.
  if (method != Method::strict_lu && method != Method::symmetric_ldl) method = Method::automatic;
  std::lock_guard lock(mutex_);
  SymbolicPtr& kept = symbolic_[{backend, method}];
  if (!kept) {
    kept = backends_[static_cast<int>(backend)].analyze({a_, top_rows_, method, shared_});
    ++analyses;
  }
  return *kept;
}

}  // namespace sparse::direct
