// Everything that direct solvers learn from one square pattern, and the choice among them.
#pragma once

#include <atomic>
#include <mutex>

#include "backend/cpu/runtime/types.h"
#include "direct/library.h"

namespace sparse::solvers {

// The Python package mirrors this list.
enum class Method { automatic, klu, lu, cholesky, qr, triangular };

template <class T>
struct Factored {
  Status status = Status::out_of_memory;
  Backend backend = Backend::none;
  FactorsPtr<T> factors;  // refers to the Analysis; null unless the status is ok
};

class Analysis {
 public:
  // `by_column` is sorted, and may repeat entries. `top_rows` is the height of A if the pattern is
  // that of [[I, A], [A^H, 0]].
  Analysis(const cpu::Compressed& by_column, int32_t top_rows, SuiteSparse);

  int32_t size() const { return a_.size(); }

  // The values in the order that `factor` takes, with repeated entries added up.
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

  // `full_precision` says that solutions will not be rounded to single precision.
  template <class T>
  Factored<T> factor(Method, const T* values, Leader<T>&, bool full_precision) const noexcept;

  // Totals since this was made.
  mutable std::atomic<int64_t> analyses{0}, factorizations{0}, pivot_reuses{0};

 private:
  const Symbolic& symbolic(Backend) const;
  const Symbolic& strict_lu() const;
  const Indices& mirrors() const;
  Backend general_backend(Method) const;

  template <class T>
  double asymmetry(const T* values, double limit) const;
  template <class T>
  FactorsPtr<T> cholesky(Backend, Method, const T* values, Leader<T>&, double largest) const;
  template <class T>
  bool lu_is_singular(const T* values, double largest) const;
  // Changes the back end if another had to take over.
  template <class T>
  FactorsPtr<T> lu(Backend&, const T* values, Leader<T>&, double largest, bool refine) const;

  Columns a_;
  Indices order_, slots_;
  int32_t top_rows_;
  bool has_empty_line_ = false;
  SuiteSparse libraries_;

  mutable std::mutex mutex_;
  mutable SymbolicPtr symbolic_[static_cast<int>(Backend::umfpack) + 1], strict_lu_;
  mutable Indices mirrors_;
};

// The logarithm of the determinant's modulus, and its sign or phase.
template <class T>
std::pair<double, T> log_determinant(const Factors<T>&);

}  // namespace sparse::solvers
