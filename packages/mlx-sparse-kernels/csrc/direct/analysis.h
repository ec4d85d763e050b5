// Everything that direct solvers learn from one square pattern.
#pragma once

#include <atomic>
#include <map>
#include <mutex>

#include "backend/cpu/runtime/types.h"
#include "direct/backends.h"

namespace sparse::direct {

class Analysis {
 public:
  // `by_column` is sorted, and may repeat entries. `top_rows` is as in Problem.
  Analysis(const cpu::Compressed& by_column, int32_t top_rows, Backends);

  const Columns& pattern() const { return a_; }
  int32_t size() const { return a_.size(); }
  int32_t top_rows() const { return top_rows_; }
  bool has_empty_row_or_column() const { return has_empty_; }

  // The values in the order of `pattern`, with repeated entries added up.
  template <class T, class Stored>
  void arrange(const Stored* stored, std::vector<T>& values) const {
    values.resize(a_.entries());
    if (slots_.empty()) {
      for (size_t q = 0; q < order_.size(); ++q) values[q] = stored[order_[q]];
      return;
    }
    std::fill(values.begin(), values.end(), T{});
    for (size_t q = 0; q < order_.size(); ++q) values[slots_[q]] += T(stored[order_[q]]);
  }

  // For each entry of `pattern`, its place among the stored values. Null if entries are repeated.
  const int32_t* stored_places() const { return slots_.empty() ? order_.data() : nullptr; }

  // Gives each stored entry the value of its position in `pattern`.
  template <class T, class Stored>
  void spread(const std::vector<T>& values, Stored* stored) const {
    for (size_t q = 0; q < order_.size(); ++q) {
      stored[order_[q]] = Stored(values[slots_.empty() ? q : slots_[q]]);
    }
  }

  // The preferred back end that offers the method and, if that is automatic, suits the pattern.
  Backend choose(Method) const;
  // Computed on first use.
  const Symbolic& symbolic(Backend, Method = Method::automatic) const;

  // Totals since this was made.
  mutable std::atomic<int64_t> analyses{0}, factorizations{0}, pivot_reuses{0};

 private:
  Columns a_;
  Indices order_, slots_;
  int32_t top_rows_;
  bool has_empty_ = false;
  std::vector<BackendRow> backends_;

  mutable std::mutex mutex_;
  mutable std::map<std::pair<Backend, Method>, SymbolicPtr> symbolic_;
  mutable std::shared_ptr<void> shared_;
};

template <class T>
struct Factored {
  Status status = Status::out_of_memory;
  Backend backend = Backend::none;
  FactorsPtr<T> factors;  // refers to the Analysis; null unless the status is ok
  double bytes = 0;       // as in Failure
};

// Defined in select.cpp. `full_precision` says that solutions will not be rounded to float32.
template <class T>
Factored<T> factor_matrix(
    const Analysis&, Method, const T* values, PivotReuse<T>&, bool full_precision) noexcept;

// Defined in inverse.cpp. The inverse's entry (j, i) for each entry (i, j) of the factored matrix.
template <class T>
std::vector<T> invert(const Analysis&, const Factors<T>&, const T* values);

}  // namespace sparse::direct
