// What a direct solver provides. Nothing under solvers/ includes an MLX header.
#pragma once

#include <cmath>
#include <complex>
#include <cstdint>
#include <memory>
#include <vector>

namespace sparse::solvers {

using Complex = std::complex<double>;
using Indices = std::vector<int32_t>;

template <class T>
constexpr bool kIsComplex = std::is_same_v<T, Complex>;

// The Python package mirrors both lists.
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
enum class Backend { none, triangular, eigen_lu, eigen_cholesky, eigen_qr, klu, cholmod, umfpack };

// Thrown by a back end, and caught before it can leave a kernel.
struct Failure {
  Status status;
};

// Positions by column, sorted and distinct.
struct Columns {
  Indices starts{0};
  Indices rows;

  int32_t size() const { return static_cast<int32_t>(starts.size()) - 1; }
  int32_t entries() const { return starts.back(); }
  // Where (row, column) is stored, or -1.
  int32_t find(int32_t row, int32_t column) const;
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
};

template <class T>
using FactorsPtr = std::unique_ptr<const Factors<T>>;

// Lets the members of a batch that one thread factors reuse the pivots of the first member. Every
// thread follows that same member, so results do not depend on how the batch is shared out.
template <class T>
struct Leader {
  const T* values = nullptr;  // null outside a batch
  std::shared_ptr<void> workspace;
  int64_t reuses = 0;
};

// What a back end learns from the pattern alone. It refers to the Columns that it was made from.
class Symbolic {
 public:
  virtual ~Symbolic() = default;
  virtual FactorsPtr<double> factor(const double* values, Leader<double>&) const = 0;
  virtual FactorsPtr<Complex> factor(const Complex* values, Leader<Complex>&) const = 0;
  // The expected operations for each entry of the factors, if the back end estimates that.
  virtual double intensity() const { return 0; }
};

using SymbolicPtr = std::unique_ptr<const Symbolic>;

// Implements both overloads with the template `Derived::numeric`.
template <class Derived>
class SymbolicOf : public Symbolic {
 public:
  FactorsPtr<double> factor(const double* values, Leader<double>& leader) const final {
    return static_cast<const Derived*>(this)->numeric(values, leader);
  }
  FactorsPtr<Complex> factor(const Complex* values, Leader<Complex>& leader) const final {
    return static_cast<const Derived*>(this)->numeric(values, leader);
  }
};

SymbolicPtr analyze_triangular(const Columns&);
SymbolicPtr analyze_eigen_lu(const Columns&);
// Always pivots on the largest entry of a column, whatever that does to the fill.
SymbolicPtr analyze_strict_lu(const Columns&);
SymbolicPtr analyze_eigen_cholesky(const Columns&);
// For [[I, A], [A^H, 0]], where A has `rows` rows and no more columns than that.
SymbolicPtr analyze_eigen_qr(const Columns&, int32_t rows);

// Within a factor of 1.5 of the modulus, and much cheaper.
inline double magnitude(double a) {
  return std::abs(a);
}
inline double magnitude(Complex a) {
  return std::abs(a.real()) + std::abs(a.imag());
}

inline double conjugate(double a) {
  return a;
}
inline Complex conjugate(Complex a) {
  return std::conj(a);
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

}  // namespace sparse::solvers
