#include "direct/batch.h"

#include <stdexcept>

#include "backend/cpu/runtime/thread_pool.h"

namespace sparse::direct {
namespace {

using Complex64 = std::complex<float>;

template <class Stored>
using Wide = std::conditional_t<std::is_same_v<Stored, Complex64>, Complex, double>;

// Factoring takes at least about this many multiply-adds for each stored entry.
constexpr double kWorkPerEntry = 16;

template <class Stored>
constexpr Stored kNaN = Stored(NAN);
template <>
constexpr Complex64 kNaN<Complex64>{NAN, NAN};

bool is_odd(Indices order) {
  bool odd = false;
  for (int32_t k = 0; k < std::ssize(order); ++k) {
    for (; order[k] != k; odd = !odd) std::swap(order[k], order[order[k]]);
  }
  return odd;
}

// The logarithm of the determinant's modulus, and its sign or phase.
template <class T>
std::pair<double, T> log_determinant(const Factors<T>& factors) {
  const Pivots<T> pivots = factors.pivots();
  double logarithm = 0;
  T sign = is_odd(pivots.rows) == is_odd(pivots.columns) ? 1 : -1;
  for (const T& pivot : pivots.values) {
    logarithm += std::log(std::abs(pivot));
    sign *= pivot / std::abs(pivot);
  }
  return {logarithm, sign};
}

}  // namespace

Batch::Batch(std::shared_ptr<const Analysis> analysis, int64_t count, bool complex)
    : analysis_(std::move(analysis)) {
  complex ? std::get<1>(members_).resize(count) : std::get<0>(members_).resize(count);
}

template <class T>
const Factored<T>& Batch::member(
    const cpu::Operand& members, const cpu::Extents& batch, int64_t index) const {
  const auto* chosen = reinterpret_cast<const int32_t*>(members.member(batch, index));
  return std::get<std::vector<Factored<T>>>(members_).at(*chosen);
}

template <class Stored>
void Batch::factor(
    Method method, const cpu::Operand& values, const cpu::Extents& batch, int64_t* report) {
  using T = Wide<Stored>;
  auto& members = std::get<std::vector<Factored<T>>>(members_);
  const int64_t count = members.size();
  const auto arrange = [&](int64_t index, std::vector<T>& to) {
    analysis_->arrange(reinterpret_cast<const Stored*>(values.member(batch, index)), to);
  };
  try {
    std::vector<T> first;
    if (count > 1) arrange(0, first);
    const int threads = cpu::threads_for(kWorkPerEntry * count * values.extent(-1));
    std::vector<PivotReuse<T>> reuses(threads, {count > 1 ? first.data() : nullptr});
    std::vector<std::vector<T>> arranged(threads);
    cpu::parallel_for(count, threads, [&](int64_t index, int worker) {
      arrange(index, arranged[worker]);
      members[index] = factor_matrix(
          *analysis_, method, arranged[worker].data(), reuses[worker],
          std::is_same_v<Stored, double>);
    });
    analysis_->factorizations += count;
    for (const auto& reuse : reuses) analysis_->pivot_reuses += reuse.count;
  } catch (...) {
    // The members that were not reached already say that memory ran out.
  }
  for (const auto& [status, backend, factors, bytes] : members) {
    *report++ = static_cast<int>(status);
    *report++ = static_cast<int>(backend);
    *report++ = factors ? factors->entries() : std::min(bytes, 0x1p62);
  }
}

template <class Stored>
void Batch::solve(
    const cpu::Operand& members, const cpu::Operand& b, const cpu::Extents& batch, bool transposed,
    Stored* out) const {
  using T = Wide<Stored>;
  const int64_t count = cpu::count_of(batch), n = b.extent(-2), width = b.extent(-1);
  const int64_t blocks = cpu::ceil_div(width, kBlock), down = b.stride(-2), across = b.stride(-1);
  try {
    const int threads = cpu::threads_for(kWorkPerEntry * count * n * width);
    std::vector<std::vector<T>> columns(threads);
    cpu::parallel_for(count * blocks, threads, [&](int64_t task, int worker) {
      const int64_t index = task / blocks, first = task % blocks * kBlock;
      const int64_t used = std::min(kBlock, width - first);
      const Stored* from = reinterpret_cast<const Stored*>(b.member(batch, index)) + first * across;
      std::vector<T>& x = columns[worker];
      x.resize(n * used);
      if (const auto& factors = member<T>(members, batch, index).factors;
          factors && n == analysis_->size()) {
        for (int64_t i = 0; i < n; ++i) {
          for (int64_t j = 0; j < used; ++j) x[j * n + i] = from[i * down + j * across];
        }
        factors->solve(x.data(), used, transposed);
      } else {
        std::ranges::fill(x, T(kNaN<Stored>));
      }
      Stored* to = out + index * n * width + first;
      for (int64_t i = 0; i < n; ++i) {
        for (int64_t j = 0; j < used; ++j) to[i * width + j] = Stored(x[j * n + i]);
      }
    });
  } catch (const std::out_of_range&) {
    // The array that should own the factors is a copy.
    std::fill_n(out, count * n * width, kNaN<Stored>);
  }
}

template <class Stored>
void Batch::determinant(
    const cpu::Operand& members, const cpu::Extents& batch, bool give_sign, Stored* out) const {
  using T = Wide<Stored>;
  for (int64_t index = 0; index < cpu::count_of(batch); ++index) {
    out[index] = kNaN<Stored>;
    try {
      const Factored<T>& found = member<T>(members, batch, index);
      if (found.status == Status::singular) out[index] = give_sign ? 0 : -INFINITY;
      if (!found.factors) continue;
      const auto [modulus, sign] = log_determinant(*found.factors);
      T logarithm = modulus;
      if constexpr (kIsComplex<T>) logarithm.imag(std::arg(sign));
      out[index] = Stored(give_sign ? sign : logarithm);
    } catch (const std::out_of_range&) {
      // As in solve, which leaves the NaN.
    }
  }
}

template <class Stored>
void Batch::sampled_inverse(
    const cpu::Operand& members, const cpu::Operand& values, const cpu::Extents& batch,
    Stored* out) const {
  using T = Wide<Stored>;
  const int64_t count = cpu::count_of(batch), size = values.extent(-1), step = values.stride(-1);
  std::fill_n(out, count * size, kNaN<Stored>);
  try {
    const int threads = cpu::threads_for(kWorkPerEntry * count * size);
    cpu::parallel_for(count, threads, [&](int64_t index, int) {
      const auto& factors = member<T>(members, batch, index).factors;
      if (!factors) return;
      const auto* from = reinterpret_cast<const Stored*>(values.member(batch, index));
      std::vector<Stored> stored(size);
      for (int64_t p = 0; p < size; ++p) stored[p] = from[p * step];
      std::vector<T> arranged;
      analysis_->arrange(stored.data(), arranged);
      analysis_->spread(invert(*analysis_, *factors, arranged.data()), out + index * size);
    });
  } catch (const std::out_of_range&) {
    // As in solve.
  }
}

#define INSTANTIATE(Stored)                                                                        \
  template void Batch::factor<Stored>(Method, const cpu::Operand&, const cpu::Extents&, int64_t*); \
  template void Batch::solve(                                                                      \
      const cpu::Operand&, const cpu::Operand&, const cpu::Extents&, bool, Stored*) const;         \
  template void Batch::sampled_inverse(                                                            \
      const cpu::Operand&, const cpu::Operand&, const cpu::Extents&, Stored*) const;               \
  template void Batch::determinant(const cpu::Operand&, const cpu::Extents&, bool, Stored*) const;

INSTANTIATE(float)
INSTANTIATE(double)
INSTANTIATE(Complex64)

}  // namespace sparse::direct
