// The inverse at the positions of the transposed pattern, whichever back end made the factors.
#include "direct/analysis.h"

namespace sparse::direct {
namespace {

// Selected inversion holds whole fronts, which may not fit beside the factors.
template <class T>
bool try_selected(const Factors<T>& factors, std::vector<T>& out) {
  try {
    return factors.invert(out.data());
  } catch (const std::bad_alloc&) {
    return false;
  }
}

template <class T>
void invert_by_solves(const Columns& a, const Factors<T>& factors, std::vector<T>& out) {
  constexpr int64_t kColumns = 8;
  const int64_t n = a.size();
  std::vector<T> x;
  for (int64_t first = 0; first < n; first += kColumns) {
    const int64_t count = std::min(kColumns, n - first);
    x.assign(n * count, T{});
    for (int64_t k = 0; k < count; ++k) x[k * n + first + k] = 1;
    factors.solve(x.data(), count, true);
    for (int64_t k = 0; k < count; ++k) {
      for (int32_t p = a.starts[first + k]; p < a.starts[first + k + 1]; ++p) {
        out[p] = x[k * n + a.rows[p]];
      }
    }
  }
}

}  // namespace

template <class T>
std::vector<T> invert(const Analysis& analysis, const Factors<T>& factors, const T* values) {
  std::vector<T> out(analysis.pattern().entries());
  if (try_selected(factors, out)) return out;
  PivotReuse<T> none;
  if (const auto own = factor_matrix(analysis, Method::own_lu, values, none, false).factors;
      own && try_selected(*own, out)) {
    return out;
  }
  // Slow, but these solves repair factors that have grown.
  invert_by_solves(analysis.pattern(), factors, out);
  return out;
}

template std::vector<double> invert(const Analysis&, const Factors<double>&, const double*);
template std::vector<Complex> invert(const Analysis&, const Factors<Complex>&, const Complex*);

}  // namespace sparse::direct
