// KLU, for circuits. Its factors are copied out, because a klu_numeric can be neither cloned nor
// used by two threads. The members of a batch then share one layout and keep only their values.
#include <utility>

#include "direct/base/backend.h"
#include "direct/base/library.h"

namespace sparse::direct {
namespace {

// KLU's own threshold lets no multiplier exceed this. Reused pivots are held to the same.
constexpr double kLargestMultiplier = 1000;

// klu_symbolic, and the leading fields of klu_numeric, which every release has kept.
struct SymbolicHead;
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
// lies above the blocks. A column of L starts with its diagonal, and one of U ends with it. Each
// entry in a column of U depends only on those before it.
enum Part { L, U, F };
struct Layout {
  Columns parts[3];
  Indices rows, columns, blocks;
  Indices places;  // the inverse of `rows`
};

template <class T>
struct KluFactors : Factors<T> {
  explicit KluFactors(std::shared_ptr<const Layout> shared)
      : layout(std::move(shared)), scales(layout->rows.size()) {
    for (Part part : {L, U, F}) values[part].reset(new T[layout->parts[part].entries()]);
  }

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

  // Factors other values with the layout's pivots. This is klu_refactor without its checks of the
  // pattern and without the copy out, which together take as long as the arithmetic.
  void refactor(const Columns& a, const T* given) {
    const auto& [parts, rows, columns, blocks, places] = *layout;
    for (int32_t p = 0; p < a.entries(); ++p) {
      double& scale = scales[places[a.rows[p]]];
      scale = std::max(scale, magnitude(given[p]));
    }
    // Holds one column, and is all zeros again once that is stored.
    std::vector<T> work(a.size());
    T* const x = work.data();
    const auto store = [&](Part part, int32_t k, auto finish) {
      const int32_t end = parts[part].starts[k + 1];
      for (int32_t p = parts[part].starts[k]; p < end; ++p) {
        const int32_t i = parts[part].rows[p];
        values[part][p] = finish(i, std::exchange(x[i], T{}));
      }
    };
    for (int32_t k = 0; k < a.size(); ++k) {
      for (int32_t p = a.starts[columns[k]], end = a.starts[columns[k] + 1]; p < end; ++p) {
        const int32_t i = places[a.rows[p]];
        x[i] = given[p] / scales[i];
      }
      store(F, k, [](int32_t, T entry) { return entry; });
      store(U, k, [&](int32_t j, T entry) {
        if (j < k) each<L>(j, [=](int32_t i, T multiplier) { x[i] -= multiplier * entry; });
        return entry;
      });
      store(L, k, [k, divisor = pivot(k)](int32_t i, T entry) {
        return i == k ? T{1} : entry / divisor;
      });
    }
  }

  void solve_plain(T* x, T* y) const {
    const auto& [_, rows, columns, blocks, places] = *layout;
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
    const auto& [_, rows, columns, blocks, places] = *layout;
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

// Factors with pivots chosen for these values. Null if the matrix is singular.
template <class T>
std::unique_ptr<KluFactors<T>> factor_with_pivoting(
    const Api& api, const Columns& a, SymbolicHead* symbolic, const T* values) {
  Common common(api);
  const auto release = [&](NumericHead* head) {
    api.free_numeric[kIsComplex<T>](&head, common.bytes);
  };
  const std::unique_ptr<NumericHead, decltype(release)> numeric(
      api.factor[kIsComplex<T>](a.starts.data(), a.rows.data(), values, symbolic, common.bytes),
      release);
  if (!numeric) return nullptr;

  const auto layout = std::make_shared<Layout>();
  Columns* parts = layout->parts;
  std::vector<double> real[3], imaginary[3], scales(a.size());
  const int32_t counts[] = {numeric->lower_entries, numeric->upper_entries, a.entries()};
  for (Part part : {L, U, F}) {
    parts[part] = {Indices(a.size() + 1), Indices(counts[part])};
    real[part].resize(counts[part]);
    if (kIsComplex<T>) imaginary[part].resize(counts[part]);
  }
  layout->rows = layout->columns = layout->places = Indices(a.size());
  layout->blocks.resize(numeric->blocks + 1);
  const auto starts = [&](Part part) { return parts[part].starts.data(); };
  const auto indices = [&](Part part) { return parts[part].rows.data(); };
  if constexpr (kIsComplex<T>) {
    api.z_extract(
        numeric.get(), symbolic, starts(L), indices(L), real[L].data(), imaginary[L].data(),
        starts(U), indices(U), real[U].data(), imaginary[U].data(), starts(F), indices(F),
        real[F].data(), imaginary[F].data(), layout->rows.data(), layout->columns.data(),
        scales.data(), layout->blocks.data(), common.bytes);
  } else {
    api.extract(
        numeric.get(), symbolic, starts(L), indices(L), real[L].data(), starts(U), indices(U),
        real[U].data(), starts(F), indices(F), real[F].data(), layout->rows.data(),
        layout->columns.data(), scales.data(), layout->blocks.data(), common.bytes);
  }
  for (int32_t k = 0; k < a.size(); ++k) layout->places[layout->rows[k]] = k;

  auto factors = std::make_unique<KluFactors<T>>(layout);
  factors->scales = std::move(scales);
  for (Part part : {L, U, F}) {
    for (int32_t p = 0; p < parts[part].entries(); ++p) {
      factors->values[part][p] = real[part][p];
      if constexpr (kIsComplex<T>) factors->values[part][p].imag(imaginary[part][p]);
    }
  }
  return factors;
}

class Klu : public SymbolicOf<Klu> {
 public:
  Klu(const Api& api, const Columns& a) : api_(api), a_(a) {
    symbolic_ = api.analyze(a.size(), a.starts.data(), a.rows.data(), Common(api).bytes);
    if (symbolic_ == nullptr) throw std::bad_alloc();
  }
  ~Klu() override { api_.free_symbolic(&symbolic_, Common(api_).bytes); }

  template <class T>
  FactorsPtr<T> numeric(const T* values, PivotReuse<T>& reuse) const {
    if (reuse.reference != nullptr) {
      using Shared = std::shared_ptr<const Layout>;
      if (!reuse.workspace) {
        const auto first = factor_with_pivoting(api_, a_, symbolic_, reuse.reference);
        reuse.workspace = std::make_shared<Shared>(first ? first->layout : nullptr);
      }
      if (const Shared& layout = *static_cast<Shared*>(reuse.workspace.get())) {
        auto factors = std::make_unique<KluFactors<T>>(layout);
        factors->refactor(a_, values);
        if (factors->has_good_pivots()) {
          ++reuse.count;
          return factors;
        }
      }
    }
    auto factors = factor_with_pivoting(api_, a_, symbolic_, values);
    if (!factors) throw Failure{Status::singular};
    return factors;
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
    library.bind(api.free_numeric[complex], prefix + "free_numeric");
  }
  return [api](const Problem& problem) { return std::make_unique<Klu>(api, problem.a); };
}

}  // namespace sparse::direct
