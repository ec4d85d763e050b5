// UMFPACK, a multifrontal LU. Its 64-bit interface is used, as the other stops at 2 GB of factors.
#include <mutex>

#include "direct/base/backend.h"
#include "direct/base/library.h"

namespace sparse::direct {
namespace {

using Long = int64_t;
using Longs = std::vector<Long>;
using In = const void*;
using Out = void*;

constexpr Long kSingular = 1, kPlain = 0, kTransposed = 2;
constexpr int kControlSize = 20, kRefinementSteps = 7;

// The complex functions take a second array after each array of values, null if parts alternate.
struct Api {
  void (*defaults)(double*);
  Long (*symbolic)(Long, Long, In, In, In, Out*, In, Out);
  Long (*z_symbolic)(Long, Long, In, In, In, In, Out*, In, Out);
  Long (*numeric)(In, In, In, In, Out*, In, Out);
  Long (*z_numeric)(In, In, In, In, In, Out*, In, Out);
  Long (*solve)(Long, In, In, In, Out, In, In, In, Out);
  Long (*z_solve)(Long, In, In, In, In, Out, Out, In, In, In, In, Out);
  Long (*get)(Out, Out, Out, Out, Out, Out, Out, Out, Out, Out, Out, In);
  Long (*z_get)(Out, Out, Out, Out, Out, Out, Out, Out, Out, Out, Out, Out, Out, Out, In);
  // Real, then complex.
  Long (*sizes[2])(Long*, Long*, Long*, Long*, Long*, In);
  void (*free_symbolic[2])(Out*);
  void (*free_numeric[2])(Out*);
};

std::shared_ptr<void> own(void* object, void (*free)(Out*)) {
  return {object, [free](void* owned) { free(&owned); }};
}

template <class T>
class UmfpackFactors : public Factors<T> {
 public:
  UmfpackFactors(const Api& api, std::shared_ptr<void> numeric, int32_t size)
      : api_(api), numeric_(std::move(numeric)), size_(size) {
    api.defaults(control_);
    // The caller refines where the result's precision calls for it.
    control_[kRefinementSteps] = 0;
  }

  void solve(T* x, int count, bool transposed) const override {
    const Long system = transposed ? kTransposed : kPlain;
    for (int i = 0; i < count; ++i, x += size_) {
      const std::vector<T> b(x, x + size_);
      const Long status =
          kIsComplex<T>
              ? api_.z_solve(system, {}, {}, {}, {}, x, {}, b.data(), {}, numeric(), control_, {})
              : api_.solve(system, {}, {}, {}, x, b.data(), numeric(), control_, {});
      if (status < 0) throw std::bad_alloc();
    }
  }

  Pivots<T> pivots() const override {
    Longs rows(size_), columns(size_);
    std::vector<T> values(size_);
    std::vector<double> scales(size_);
    Long multiplied = 0;
    const Long status = kIsComplex<T>
                            ? api_.z_get(
                                  {}, {}, {}, {}, {}, {}, {}, {}, rows.data(), columns.data(),
                                  values.data(), {}, &multiplied, scales.data(), numeric())
                            : api_.get(
                                  {}, {}, {}, {}, {}, {}, rows.data(), columns.data(),
                                  values.data(), &multiplied, scales.data(), numeric());
    if (status < 0) throw std::bad_alloc();
    for (int32_t k = 0; k < size_; ++k) {
      multiplied ? values[k] /= scales[rows[k]] : values[k] *= scales[rows[k]];
    }
    return {values, {rows.begin(), rows.end()}, {columns.begin(), columns.end()}};
  }

  int64_t entries() const override {
    Long lower = 0, upper = 0, unused;
    api_.sizes[kIsComplex<T>](&lower, &upper, &unused, &unused, &unused, numeric());
    return lower + upper;
  }

 private:
  In numeric() const { return numeric_.get(); }

  Api api_;
  std::shared_ptr<void> numeric_;
  int32_t size_;
  double control_[kControlSize];
};

class Umfpack : public SymbolicOf<Umfpack> {
 public:
  Umfpack(const Api& api, const Columns& a)
      : api_(api), starts_(a.starts.begin(), a.starts.end()), rows_(a.rows.begin(), a.rows.end()) {}

  template <class T>
  FactorsPtr<T> numeric(const T* values, PivotReuse<T>&) const {
    const In p = starts_.data(), i = rows_.data(), analysis = symbolic<T>();
    Out numeric = nullptr;
    const Long status = kIsComplex<T> ? api_.z_numeric(p, i, values, {}, analysis, &numeric, {}, {})
                                      : api_.numeric(p, i, values, analysis, &numeric, {}, {});
    auto owned = own(numeric, api_.free_numeric[kIsComplex<T>]);
    if (status == kSingular) throw Failure{Status::singular};
    if (status < 0) throw std::bad_alloc();
    return std::make_unique<UmfpackFactors<T>>(api_, std::move(owned), starts_.size() - 1);
  }

 private:
  // UMFPACK analyses for one value type.
  template <class T>
  In symbolic() const {
    std::lock_guard lock(mutex_);
    std::shared_ptr<void>& kept = symbolic_[kIsComplex<T>];
    if (kept) return kept.get();
    // Without values it takes the diagonal for zero, and never picks its symmetric strategy.
    const std::vector<T> ones(rows_.size(), 1);
    const Long n = starts_.size() - 1;
    const In p = starts_.data(), i = rows_.data();
    Out made = nullptr;
    const Long status = kIsComplex<T> ? api_.z_symbolic(n, n, p, i, ones.data(), {}, &made, {}, {})
                                      : api_.symbolic(n, n, p, i, ones.data(), &made, {}, {});
    if (status < 0) throw std::bad_alloc();
    kept = own(made, api_.free_symbolic[kIsComplex<T>]);
    return made;
  }

  Api api_;
  Longs starts_, rows_;
  mutable std::mutex mutex_;
  mutable std::shared_ptr<void> symbolic_[2];
};

}  // namespace

Analyzer bind_umfpack(const Library& library) {
  Api api;
  library.bind(api.defaults, "umfpack_dl_defaults");
  library.bind(api.symbolic, "umfpack_dl_symbolic");
  library.bind(api.z_symbolic, "umfpack_zl_symbolic");
  library.bind(api.numeric, "umfpack_dl_numeric");
  library.bind(api.z_numeric, "umfpack_zl_numeric");
  library.bind(api.solve, "umfpack_dl_solve");
  library.bind(api.z_solve, "umfpack_zl_solve");
  library.bind(api.get, "umfpack_dl_get_numeric");
  library.bind(api.z_get, "umfpack_zl_get_numeric");
  for (int complex : {0, 1}) {
    const std::string prefix = complex ? "umfpack_zl_" : "umfpack_dl_";
    library.bind(api.sizes[complex], prefix + "get_lunz");
    library.bind(api.free_symbolic[complex], prefix + "free_symbolic");
    library.bind(api.free_numeric[complex], prefix + "free_numeric");
  }
  return [api](const Problem& problem) { return std::make_unique<Umfpack>(api, problem.a); };
}

}  // namespace sparse::direct
