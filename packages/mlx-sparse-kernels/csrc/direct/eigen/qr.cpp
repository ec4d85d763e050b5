// Eigen's QR. It cannot share an analysis, so the ordering is found here, once, and each
// factorization gets a matrix that is already in that order.
#include <Eigen/OrderingMethods>
#include <Eigen/SparseQR>
#include <numeric>

#include "direct/ordering/graph.h"

namespace sparse::direct {
namespace {

template <class T>
using Matrix = Eigen::SparseMatrix<T, Eigen::ColMajor, int32_t>;
template <class T>
using Vector = Eigen::Matrix<T, Eigen::Dynamic, 1>;
using Permutation = Eigen::PermutationMatrix<Eigen::Dynamic, Eigen::Dynamic, int32_t>;

// Eigen's NaturalOrdering gives an empty permutation.
struct GivenOrdering {
  using PermutationType = Permutation;
  template <class M>
  void operator()(const M& matrix, Permutation& permutation) {
    permutation.setIdentity(matrix.cols());
  }
};

Indices indices_of(const Permutation& permutation) {
  return {permutation.indices().data(), permutation.indices().data() + permutation.size()};
}

// Some rows and columns of a matrix, in a chosen order.
class Selection {
 public:
  Selection(const Columns& a, Indices chosen_rows, Indices chosen_columns)
      : rows(std::move(chosen_rows)), columns(std::move(chosen_columns)) {
    Indices place(a.size());
    for (size_t k = 0; k < rows.size(); ++k) place[rows[k]] = k;
    for (int32_t j : columns) {
      const size_t begin = sources_.size();
      for (int32_t p = a.starts[j]; p < a.starts[j + 1]; ++p) sources_.push_back(p);
      std::sort(sources_.begin() + begin, sources_.end(), [&](int32_t p, int32_t q) {
        return place[a.rows[p]] < place[a.rows[q]];
      });
      pattern_.starts.push_back(sources_.size());
    }
    for (int32_t p : sources_) pattern_.rows.push_back(place[a.rows[p]]);
  }

  // Null values stand for ones.
  template <class T>
  Matrix<T> matrix(const T* values) const {
    Matrix<T> result(rows.size(), columns.size());
    result.resizeNonZeros(sources_.size());
    std::ranges::copy(pattern_.starts, result.outerIndexPtr());
    std::ranges::copy(pattern_.rows, result.innerIndexPtr());
    std::ranges::transform(
        sources_, result.valuePtr(), [&](int32_t p) { return values ? values[p] : T{1}; });
    return result;
  }

  const Indices rows, columns;

 private:
  Columns pattern_;
  Indices sources_;
};

template <class T>
Vector<T> gather(const T* x, const Indices& order) {
  Vector<T> result(order.size());
  for (size_t k = 0; k < order.size(); ++k) result[k] = x[order[k]];
  return result;
}

template <class T>
void scatter(const Vector<T>& from, const Indices& order, T* x) {
  for (size_t k = 0; k < order.size(); ++k) x[order[k]] = from[k];
}

// The columns in an order that keeps the factor of A^T A sparse.
Indices column_order(const Selection& part) {
  Permutation permutation;
  Eigen::COLAMDOrdering<int32_t>()(part.matrix<double>(nullptr), permutation);
  Indices order = inverse_of(indices_of(permutation));
  for (int32_t& j : order) j = part.columns[j];
  return order;
}

// Solves r + A x = f and A^H r = g. With A = Q [R; 0], h = R^-H g and [c; d] = Q^H f, the solution
// is x = R^-1 (c - h) and r = Q [h; d]. An empty row of A is left out, and keeps r = f.
template <class T>
class QrFactors : public Factors<T> {
 public:
  QrFactors(const Selection& order, int32_t size, const T* values) : order_(order), size_(size) {
    // Eigen measures rank against the longest column, so all are brought to one size first.
    Matrix<T> matrix = order.matrix(values);
    if (matrix.rows() < matrix.cols()) throw Failure{Status::singular};
    for (int32_t j = 0; j < matrix.cols(); ++j) {
      double scale = 0;
      for (Entry entry(matrix, j); entry; ++entry)
        scale = std::max(scale, magnitude(entry.value()));
      if (scale == 0) throw Failure{Status::singular};
      for (Entry entry(matrix, j); entry; ++entry) entry.valueRef() /= scale;
      scales_.push_back(scale);
    }
    qr_.compute(matrix);
    if (qr_.info() != Eigen::Success || qr_.rank() < matrix.cols()) throw Failure{Status::singular};
    for (int32_t j = 0; j < matrix.cols(); ++j) {
      diagonal_.push_back(T{});
      for (Entry entry(qr_.matrixR(), j); entry; ++entry) {
        if (entry.index() == j) diagonal_[j] = entry.value();
      }
    }
  }

  void solve(T* x, int count, bool transposed) const override {
    for (int i = 0; i < count; ++i, x += size_) {
      solve_hermitian(x, size_, transposed, [&] { solve_one(x); });
    }
  }

  Pivots<T> pivots() const override { return {}; }
  int64_t entries() const override { return qr_.matrixR().nonZeros(); }

 private:
  using Entry = typename Matrix<T>::InnerIterator;

  void solve_one(T* x) const {
    const int32_t n = scales_.size();
    Vector<T> h = gather(x, order_.columns), y(n);
    Vector<T> rotated = qr_.matrixQ().adjoint() * gather(x, order_.rows);
    for (int32_t j = 0; j < n; ++j) {
      h[j] /= scales_[j];
      for (Entry entry(qr_.matrixR(), j); entry; ++entry) {
        if (entry.index() < j) h[j] -= conjugate(entry.value()) * h[entry.index()];
      }
      h[j] /= conjugate(diagonal_[j]);
      y[j] = rotated[j] - h[j];
      rotated[j] = h[j];
    }
    for (int32_t j = n - 1; j >= 0; --j) {
      y[j] /= diagonal_[j];
      for (Entry entry(qr_.matrixR(), j); entry; ++entry) {
        if (entry.index() < j) y[entry.index()] -= entry.value() * y[j];
      }
      y[j] /= scales_[j];
    }
    scatter(y, order_.columns, x);
    scatter<T>(qr_.matrixQ() * rotated, order_.rows, x);
  }

  const Selection& order_;
  int32_t size_;
  std::vector<double> scales_;
  std::vector<T> diagonal_;
  Eigen::SparseQR<Matrix<T>, GivenOrdering> qr_;
};

class EigenQr : public SymbolicOf<EigenQr> {
 public:
  EigenQr(const Columns& a, int32_t rows) : size_(a.size()), order_(select(a, rows)) {}

  template <class T>
  FactorsPtr<T> numeric(const T* values, PivotReuse<T>&) const {
    return std::make_unique<QrFactors<T>>(order_, size_, values);
  }

 private:
  static Selection select(const Columns& a, int32_t height) {
    Indices rows, columns(a.size() - height);
    for (int32_t i = 0; i < height; ++i) {
      if (a.starts[i + 1] - a.starts[i] > 1) rows.push_back(i);
    }
    std::iota(columns.begin(), columns.end(), height);
    columns = column_order({a, rows, columns});

    // Rows that start further left go first, which keeps the reflections short.
    Indices first(height, -1);
    for (int32_t k = std::ssize(columns) - 1; k >= 0; --k) {
      for (int32_t p = a.starts[columns[k]]; p < a.starts[columns[k] + 1]; ++p)
        first[a.rows[p]] = k;
    }
    std::ranges::stable_sort(rows, {}, [&](int32_t i) { return first[i]; });
    return {a, rows, columns};
  }

  int32_t size_;
  Selection order_;
};

}  // namespace

SymbolicPtr analyze_eigen_qr(const Problem& problem) {
  return std::make_unique<EigenQr>(problem.a, problem.top_rows);
}

}  // namespace sparse::direct
