// CHOLMOD, a supernodal Cholesky factorization.
#include <mutex>

#include "direct/base/backend.h"
#include "direct/base/library.h"

namespace sparse::direct {
namespace {

// These layouts are those of CHOLMOD 3 to 5. `bind_cholmod` checks the version and the defaults.
struct Sparse {
  size_t rows, columns, capacity;
  const void *starts, *indices, *counts, *values, *imaginary;
  int triangle, index_type, value_type, precision, sorted, packed;
};

struct Dense {
  size_t rows, columns, capacity, stride;
  void *values, *imaginary;
  int value_type, precision;
};

struct FactorHead {
  size_t size, columns_done;
  int32_t *order, *column_counts, *inverse_order;
  size_t capacity;
  int32_t *starts, *indices;
  void *values, *imaginary, *counts, *next, *previous;
  size_t supernodes, index_size, value_size, largest_update, largest_border;
  int32_t *first_columns, *index_starts, *value_starts, *supernode_indices;
  int ordering, is_square_root, is_supernodal;
};

struct Settings {
  double bound, growth[2];
  size_t slack, rank;
  double supernodal_switch;
  int supernodal, final_form[6];
  double relaxed_zeros[3];
  size_t relaxed_columns[3];
  int prefer_split, prefer_upper, stop_if_not_positive, prefer_binary, verbosity;
  char rest[16384];
};

struct Api {
  int (*version)(int*);
  int (*start)(Settings*);
  int (*finish)(Settings*);
  FactorHead* (*analyze)(const Sparse*, Settings*);
  FactorHead* (*copy_factor)(FactorHead*, Settings*);
  int (*factorize)(const Sparse*, FactorHead*, Settings*);
  Dense* (*solve)(int, FactorHead*, const Dense*, Settings*);
  int (*free_factor)(FactorHead**, Settings*);
  int (*free_dense)(Dense**, Settings*);
};

// A cholmod_common holds workspace, so each call has its own.
class Common {
 public:
  explicit Common(const Api& api) : api_(api) {
    api.start(&settings_);
    settings_.verbosity = 0;
    settings_.stop_if_not_positive = 1;
  }
  ~Common() { api_.finish(&settings_); }
  operator Settings*() { return &settings_; }

 private:
  const Api& api_;
  Settings settings_{};
};

struct FreeFactor {
  Api api;
  void operator()(FactorHead* factor) const { api.free_factor(&factor, Common(api)); }
};
using Factor = std::unique_ptr<FactorHead, FreeFactor>;

Factor own(const Api& api, FactorHead* factor) {
  if (factor == nullptr) throw std::bad_alloc();
  return {factor, {api}};
}

template <class T>
constexpr int kValueType = kIsComplex<T> ? 2 : 1;

Sparse upper_triangle(const Columns& a, const void* values, int value_type) {
  return {
      .rows = static_cast<size_t>(a.size()),
      .columns = static_cast<size_t>(a.size()),
      .capacity = a.rows.size(),
      .starts = a.starts.data(),
      .indices = a.rows.data(),
      .values = values,
      .triangle = 1,
      .value_type = value_type,
      .sorted = 1,
      .packed = 1};
}

template <class T>
class CholmodFactors : public Factors<T> {
 public:
  explicit CholmodFactors(Factor factor) : factor_(std::move(factor)) {}

  void solve(T* x, int count, bool transposed) const override {
    const Api& api = factor_.get_deleter().api;
    const size_t n = factor_->size, size = n * count;
    solve_hermitian(x, size, transposed, [&] {
      Common common(api);
      const Dense right{n, static_cast<size_t>(count), size, n, x, nullptr, kValueType<T>, 0};
      Dense* solution = api.solve(0, factor_.get(), &right, common);
      if (solution == nullptr) throw std::bad_alloc();
      std::copy_n(static_cast<const T*>(solution->values), size, x);
      api.free_dense(&solution, common);
    });
  }

  Pivots<T> pivots() const override {
    const FactorHead& f = *factor_;
    const Indices order(f.order, f.order + f.size);
    Pivots<T> result{{}, order, order};
    const auto add = [&](int64_t position) {
      const double diagonal = std::real(static_cast<const T*>(f.values)[position]);
      result.values.push_back(f.is_square_root ? diagonal * diagonal : diagonal);
    };
    if (!f.is_supernodal) {
      std::for_each_n(f.starts, f.size, add);
      return result;
    }
    for (size_t s = 0; s < f.supernodes; ++s) {
      const int64_t height = f.index_starts[s + 1] - f.index_starts[s];
      for (int32_t j = 0; j < f.first_columns[s + 1] - f.first_columns[s]; ++j) {
        add(f.value_starts[s] + j * (height + 1));
      }
    }
    return result;
  }

  int64_t entries() const override {
    int64_t total = 0;
    for (size_t j = 0; j < factor_->size; ++j) total += factor_->column_counts[j];
    return total;
  }

 private:
  Factor factor_;
};

class Cholmod : public SymbolicOf<Cholmod> {
 public:
  Cholmod(const Api& api, const Columns& a) : api_(api), a_(a) {
    // The ordering may call METIS, which keeps its random state in globals.
    static std::mutex& mutex = *new std::mutex;
    std::lock_guard lock(mutex);
    const Sparse pattern = upper_triangle(a, nullptr, 0);
    symbolic_ = own(api, api.analyze(&pattern, Common(api)));
  }

  template <class T>
  FactorsPtr<T> numeric(const T* values, PivotReuse<T>&) const {
    Common common(api_);
    Factor factor = own(api_, api_.copy_factor(symbolic_.get(), common));
    const Sparse matrix = upper_triangle(a_, values, kValueType<T>);
    if (!api_.factorize(&matrix, factor.get(), common)) throw std::bad_alloc();
    if (factor->columns_done < factor->size) throw Failure{Status::not_positive};
    return std::make_unique<CholmodFactors<T>>(std::move(factor));
  }

 private:
  Api api_;
  const Columns& a_;
  Factor symbolic_;
};

}  // namespace

Analyzer bind_cholmod(const Library& library) {
  Api api;
  library.bind(api.version, "cholmod_version");
  library.bind(api.start, "cholmod_start");
  library.bind(api.finish, "cholmod_finish");
  library.bind(api.analyze, "cholmod_analyze");
  library.bind(api.copy_factor, "cholmod_copy_factor");
  library.bind(api.factorize, "cholmod_factorize");
  library.bind(api.solve, "cholmod_solve");
  library.bind(api.free_factor, "cholmod_free_factor");
  library.bind(api.free_dense, "cholmod_free_dense");

  int version[3];
  api.version(version);
  Settings defaults{};
  api.start(&defaults);
  const bool familiar = defaults.relaxed_columns[2] == 48 && defaults.verbosity == 3;
  api.finish(&defaults);
  if (version[0] < 3 || version[0] > 5 || !familiar) {
    throw std::runtime_error("its structures are not those of CHOLMOD 3 to 5");
  }
  return [api](const Problem& problem) { return std::make_unique<Cholmod>(api, problem.a); };
}

}  // namespace sparse::direct
