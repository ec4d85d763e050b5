// What a direct solver provides. Nothing under direct/ includes an MLX header.
#pragma once

#include <algorithm>
#include <cmath>
#include <complex>
#include <cstdint>
#include <functional>
#include <memory>
#include <vector>

namespace sparse::direct {

using Complex = std::complex<double>;
using Indices = std::vector<int32_t>;

template <class T>
constexpr bool kIsComplex = std::is_same_v<T, Complex>;

enum class Method {
  automatic,
  klu,
  lu,
  cholesky,
  ldl,
  qr,
  lower,
  upper,
  // The rest cannot be asked for.
  own_lu,         // never by SuiteSparse
  own_cholesky,   // likewise
  symmetric_ldl,  // for a complex matrix that equals its transpose
  circuit_lu,     // whatever the pattern
  strict_lu,      // for unstable factors: pivots on the largest entry, whatever the fill
};

enum class Status {
  ok,
  singular,
  not_finite,
  not_positive,
  not_hermitian,
  out_of_memory,
  complex_diagonal,
  unstable
};

// Thrown by a back end, and caught before it can leave a kernel.
struct Failure {
  Status status;
  double bytes = 0;  // what was needed when memory ran out, if that is known
};

// Positions by column, sorted and distinct.
struct Columns {
  Indices starts{0};
  Indices rows;

  int32_t size() const { return static_cast<int32_t>(starts.size()) - 1; }
  int32_t entries() const { return starts.back(); }
  // Where (row, column) is stored, or -1.
  int32_t find(int32_t row, int32_t column) const {
    const auto end = rows.begin() + starts[column + 1];
    const auto found = std::lower_bound(rows.begin() + starts[column], end, row);
    return found != end && *found == row ? found - rows.begin() : -1;
  }
};

// Step k of the elimination divided by values[k], at (rows[k], columns[k]) of the unscaled matrix.
template <class T>
struct Pivots {
  std::vector<T> values;
  Indices rows, columns;
};

// One factored matrix. Any number of threads may use it at once.
template <class T>
class Factors {
 public:
  virtual ~Factors() = default;
  // Overwrites `count` consecutive vectors. The transpose does not conjugate.
  virtual void solve(T* x, int count, bool transposed) const = 0;
  virtual Pivots<T> pivots() const = 0;
  virtual int64_t entries() const = 0;
  // How much larger a term of L U can be than its column of A, whose size is given for rows that
  // are scaled to one. Infinite if the back end cannot tell cheaply.
  virtual double growth(const std::vector<double>&) const { return INFINITY; }
  // Writes the inverse's entry (j, i) for each entry (i, j), if the back end has a fast way.
  virtual bool invert(T*) const { return false; }
};

template <class T>
using FactorsPtr = std::unique_ptr<const Factors<T>>;

// Lets the members of a batch that one thread factors reuse the pivots of the first member. It is
// the same member for every thread, so results do not depend on how the batch is divided.
template <class T>
struct PivotReuse {
  const T* reference = nullptr;  // the first member's values; null outside a batch
  std::shared_ptr<void> workspace;
  int64_t count = 0;
};

// What a back end learns from the pattern alone. It refers to the Columns that it was made from.
class Symbolic {
 public:
  virtual ~Symbolic() = default;
  virtual FactorsPtr<double> factor(const double* values, PivotReuse<double>&) const = 0;
  virtual FactorsPtr<Complex> factor(const Complex* values, PivotReuse<Complex>&) const = 0;
  // Whether "auto" should take this back end and not the general LU.
  virtual bool suits_pattern() const { return true; }
};

using SymbolicPtr = std::unique_ptr<const Symbolic>;

struct Problem {
  const Columns& a;
  int32_t top_rows;  // the height of A, if the pattern is that of [[I, A], [A^H, 0]]
  Method method;
  std::shared_ptr<void>& shared;  // for what the supernodal back ends have in common
};

using Analyze = SymbolicPtr(const Problem&);
using Analyzer = std::function<Analyze>;

// Implements both overloads with the template `Derived::numeric`.
template <class Derived>
class SymbolicOf : public Symbolic {
 public:
  FactorsPtr<double> factor(const double* values, PivotReuse<double>& reuse) const final {
    return static_cast<const Derived*>(this)->numeric(values, reuse);
  }
  FactorsPtr<Complex> factor(const Complex* values, PivotReuse<Complex>& reuse) const final {
    return static_cast<const Derived*>(this)->numeric(values, reuse);
  }
};

// Within a factor of 1.5 of the modulus, and much cheaper.
template <class T>
double magnitude(T a) {
  return kIsComplex<T> ? std::abs(std::real(a)) + std::abs(std::imag(a)) : std::abs(std::real(a));
}

template <class T>
T conjugate(T a) {
  if constexpr (kIsComplex<T>) a.imag(-a.imag());
  return a;
}

// A Hermitian matrix's transpose is its conjugate, so conjugating before and after solves with it.
template <class T, class Solve>
void solve_hermitian(T* x, int64_t size, bool transposed, Solve solve) {
  const auto flip = [&] {
    if (!kIsComplex<T> || !transposed) return;
    for (int64_t i = 0; i < size; ++i) x[i] = conjugate(x[i]);
  };
  flip();
  solve();
  flip();
}

}  // namespace sparse::direct
