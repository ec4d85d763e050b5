// KLU, for circuits. Its factors are copied out, because a klu_numeric can be neither cloned nor
// used by two threads: one then refactors a whole batch, and each member keeps only its values.
#include <algorithm>

#include "solvers/library.h"

namespace sparse::solvers {
namespace {

// KLU's own threshold lets no multiplier exceed this. Reused pivots are held to the same.
constexpr double kLargestMultiplier = 1000;

// The leading fields of klu_symbolic and klu_numeric, which every release has kept.
struct SymbolicHead {
  double symmetry, flops, lower_entries, upper_entries;
};
struct NumericHead {
  int32_t size, blocks, lower_entries, upper_entries;
};

struct Api {
  using I = int32_t*;
  using D = double*;
  int (*defaults)(void*);
  SymbolicHead* (*analyze)(int32_t, const int32_t*, const int32_t*, void*);
  int (*free_symbolic)(SymbolicHead**, void*);
  // Real, then complex.
  NumericHead* (*factor[2])(const int32_t*, const int32_t*, const void*, SymbolicHead*, void*);
  int (*refactor[2])(
      const int32_t*, const int32_t*, const void*, SymbolicHead*, NumericHead*, void*);
  int (*free_numeric[2])(NumericHead**, void*);
  int (*extract)(NumericHead*, SymbolicHead*, I, I, D, I, I, D, I, I, D, I, I, D, I, void*);
  int (*z_extract)(
      NumericHead*, SymbolicHead*, I, I, D, D, I, I, D, D, I, I, D, D, I, I, D, I, void*);
};

// Room for any release's klu_common.
struct Common {
  explicit Common(const Api& api) { api.defaults(bytes); }
  alignas(16) char bytes[1024] = {};
};

// L U + F = A[rows, columns] with each row divided by its scale. L and U are block diagonal, and F
// lies above the blocks. A column of L starts with its diagonal, and one of U ends with it.
enum Part { L, U, F };
struct Layout {
  Columns parts[3];
  Indices rows, columns, blocks;
};

template <class T>
struct KluFactors : Factors<T> {
  std::shared_ptr<const Layout> layout;
  std::unique_ptr<T[]> values[3];
  std::vector<double> scales;

  T pivot(int32_t k) const { return values[U][layout->parts[U].starts[k + 1] - 1]; }

  // Calls body(row, value) for a column's entries off the diagonal.
  template <Part part, class Body>
  void each(int32_t k, Body body) const {
    const Columns& columns = layout->parts[part];
    const int32_t end = columns.starts[k + 1] - (part == U);
    for (int32_t p = columns.starts[k] + (part == L); p < end; ++p) {
      body(columns.rows[p], values[part][p]);
    }
  }

  void solve_plain(T* x, T* y) const {
    const auto& [_, rows, columns, blocks] = *layout;
    for (size_t k = 0; k < rows.size(); ++k) y[k] = x[rows[k]] / scales[k];
    const auto subtract = [y](T known) { return [=](int32_t i, T a) { y[i] -= a * known; }; };
    for (size_t block = blocks.size() - 1; block > 0; --block) {
      const int32_t begin = blocks[block - 1], end = blocks[block];
      for (int32_t k = begin; k < end; ++k) each<L>(k, subtract(y[k]));
      for (int32_t k = end - 1; k >= begin; --k) {
        y[k] /= pivot(k);
        each<U>(k, subtract(y[k]));
        each<F>(k, subtract(y[k]));
      }
    }
    for (size_t k = 0; k < rows.size(); ++k) x[columns[k]] = y[k];
  }

  void solve_transposed(T* x, T* y) const {
    const auto& [_, rows, columns, blocks] = *layout;
    T sum;
    const auto subtract = [&](int32_t i, T a) { sum -= a * y[i]; };
    for (size_t block = 1; block < blocks.size(); ++block) {
      const int32_t begin = blocks[block - 1], end = blocks[block];
      for (int32_t k = begin; k < end; ++k) {
        sum = x[columns[k]];
        each<F>(k, subtract);
        each<U>(k, subtract);
        y[k] = sum / pivot(k);
      }
      for (int32_t k = end - 1; k >= begin; --k) {
        sum = y[k];
        each<L>(k, subtract);
        y[k] = sum;
      }
    }
    for (size_t k = 0; k < rows.size(); ++k) x[rows[k]] = y[k] / scales[k];
  }

  void solve(T* x, int count, bool transposed) const override {
    std::vector<T> work(scales.size());
    for (int i = 0; i < count; ++i, x += work.size()) {
      transposed ? solve_transposed(x, work.data()) : solve_plain(x, work.data());
    }
  }

  Pivots<T> pivots() const override {
    Pivots<T> result{std::vector<T>(scales.size()), layout->rows, layout->columns};
    for (size_t k = 0; k < scales.size(); ++k) result.values[k] = pivot(k) * scales[k];
    return result;
  }

  int64_t entries() const override {
    int64_t total = 0;
    for (const Columns& part : layout->parts) total += part.entries();
    return total;
  }

  double growth(const std::vector<double>& column_sizes) const override {
    double multiplier = 1, upper = 0;
    for (size_t k = 0; k < scales.size(); ++k) {
      // A sum, so that NaN is not lost.
      double column = magnitude(pivot(k));
      each<U>(k, [&](int32_t, T a) { column += magnitude(a); });
      if (std::isnan(column)) return INFINITY;
      upper = std::max(upper, column / column_sizes[layout->columns[k]]);
      each<L>(k, [&](int32_t, T a) { multiplier = std::max(multiplier, magnitude(a)); });
    }
    return multiplier * upper;
  }

  // Written so that NaN counts as poor.
  bool has_good_pivots() const {
    bool good = true;
    for (int32_t p = 0, end = layout->parts[L].entries(); p < end; ++p) {
      good &= magnitude(values[L][p]) <= kLargestMultiplier;
    }
    for (size_t k = 0; k < scales.size(); ++k) good &= magnitude(pivot(k)) > 0;
    return good;
  }
};

// One klu_numeric, whose pivot order is fixed by the values that it is made from.
template <class T>
class Numeric {
 public:
  Numeric(const Api& api, const Columns& a, SymbolicHead* symbolic, const T* values)
      : api_(api), a_(a), symbolic_(symbolic), common_(api) {
    numeric_ =
        api.factor[kIsComplex<T>](a.starts.data(), a.rows.data(), values, symbolic, common_.bytes);
  }
  Numeric(const Numeric&) = delete;
  ~Numeric() { api_.free_numeric[kIsComplex<T>](&numeric_, common_.bytes); }

  bool ok() const { return numeric_ != nullptr; }

  bool refactor(const T* values) {
    return api_.refactor[kIsComplex<T>](
        a_.starts.data(), a_.rows.data(), values, symbolic_, numeric_, common_.bytes);
  }

  std::unique_ptr<KluFactors<T>> extract() {
    if (!layout_) allocate();
    auto factors = std::make_unique<KluFactors<T>>();
    factors->scales.resize(a_.size());
    auto& [parts, rows, columns, blocks] = scratch_;
    const auto starts = [&](Part part) { return parts[part].starts.data(); };
    const auto indices = [&](Part part) { return parts[part].rows.data(); };
    if constexpr (kIsComplex<T>) {
      api_.z_extract(
          numeric_, symbolic_, starts(L), indices(L), real_[L].data(), imaginary_[L].data(),
          starts(U), indices(U), real_[U].data(), imaginary_[U].data(), starts(F), indices(F),
          real_[F].data(), imaginary_[F].data(), rows.data(), columns.data(),
          factors->scales.data(), blocks.data(), common_.bytes);
    } else {
      api_.extract(
          numeric_, symbolic_, starts(L), indices(L), real_[L].data(), starts(U), indices(U),
          real_[U].data(), starts(F), indices(F), real_[F].data(), rows.data(), columns.data(),
          factors->scales.data(), blocks.data(), common_.bytes);
    }
    if (!layout_) layout_ = std::make_shared<Layout>(scratch_);
    factors->layout = layout_;
    for (Part part : {L, U, F}) {
      const int32_t count = parts[part].entries();
      factors->values[part].reset(new T[count]);
      T* to = factors->values[part].get();
      if constexpr (kIsComplex<T>) {
        for (int32_t p = 0; p < count; ++p) to[p] = {real_[part][p], imaginary_[part][p]};
      } else {
        std::copy_n(real_[part].data(), count, to);
      }
    }
    return factors;
  }

 private:
  void allocate() {
    const int32_t counts[] = {numeric_->lower_entries, numeric_->upper_entries, a_.entries()};
    for (Part part : {L, U, F}) {
      scratch_.parts[part] = {Indices(a_.size() + 1), Indices(counts[part])};
      real_[part].resize(counts[part]);
      if (kIsComplex<T>) imaginary_[part].resize(counts[part]);
    }
    scratch_.rows = scratch_.columns = Indices(a_.size());
    scratch_.blocks.resize(numeric_->blocks + 1);
  }

  const Api& api_;
  const Columns& a_;
  SymbolicHead* symbolic_;
  Common common_;
  NumericHead* numeric_;
  std::shared_ptr<const Layout> layout_;
  Layout scratch_;
  std::vector<double> real_[3], imaginary_[3];
};

class Klu : public SymbolicOf<Klu> {
 public:
  Klu(const Api& api, const Columns& a) : api_(api), a_(a) {
    symbolic_ = api.analyze(a.size(), a.starts.data(), a.rows.data(), Common(api).bytes);
    if (symbolic_ == nullptr) throw std::bad_alloc();
  }
  ~Klu() override { api_.free_symbolic(&symbolic_, Common(api_).bytes); }

  double intensity() const override {
    return symbolic_->flops / (symbolic_->lower_entries + symbolic_->upper_entries);
  }

  template <class T>
  FactorsPtr<T> numeric(const T* values, Leader<T>& leader) const {
    if (leader.values != nullptr) {
      if (!leader.workspace) {
        leader.workspace = std::make_shared<Numeric<T>>(api_, a_, symbolic_, leader.values);
      }
      auto& shared = *static_cast<Numeric<T>*>(leader.workspace.get());
      if (shared.ok() && shared.refactor(values)) {
        if (auto factors = shared.extract(); factors->has_good_pivots()) {
          ++leader.reuses;
          return factors;
        }
      }
    }
    Numeric<T> fresh(api_, a_, symbolic_, values);
    if (!fresh.ok()) throw Failure{Status::singular};
    return fresh.extract();
  }

 private:
  Api api_;
  const Columns& a_;
  SymbolicHead* symbolic_;
};

}  // namespace

Analyzer bind_klu(const Library& library) {
  Api api;
  library.bind(api.defaults, "klu_defaults");
  library.bind(api.analyze, "klu_analyze");
  library.bind(api.free_symbolic, "klu_free_symbolic");
  library.bind(api.extract, "klu_extract");
  library.bind(api.z_extract, "klu_z_extract");
  for (int complex : {0, 1}) {
    const std::string prefix = complex ? "klu_z_" : "klu_";
    library.bind(api.factor[complex], prefix + "factor");
    library.bind(api.refactor[complex], prefix + "refactor");
    library.bind(api.free_numeric[complex], prefix + "free_numeric");
  }
  return [api](const Columns& a) { return std::make_unique<Klu>(api, a); };
}

}  // namespace sparse::solvers
