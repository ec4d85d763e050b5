// Estimates what rounding a matrix to single precision does to its solution x. The first-order
// bound is u |A^-1| w with w = |A| |x|, which does not depend on the units of rows or
// columns.
#include "backend/cpu/runtime/thread_pool.h"
#include "direct/batch.h"

namespace sparse::direct {
namespace {

constexpr double kUnitRoundoff = 0x1p-24;

// One solve gives the effect of one perturbation, which is a few times larger than that of real
// rounding unless it cancels. A second gives the bound itself, and is spent near an error of a
// percent, or if the system is so small that it is nearly free.
constexpr double kLeastDoubt = 2.5e-3, kMostDoubt = 1e-2;
constexpr int64_t kSmallSystem = 64;

// From 0.5 to 1, in no order that a structure could cancel.
double irregular(int64_t i) {
  return 1 - static_cast<uint32_t>(i * 2654435769u) * 0x1p-33;
}

template <class T>
double modulus(T a) {
  return kIsComplex<T> ? std::sqrt(std::norm(a)) : std::abs(std::real(a));
}

// Zero unless all are finite.
template <class Stored>
double largest_of(const Stored* x, int64_t count, int64_t step) {
  // Separate maxima, so that no comparison waits for the one before.
  double largest[4] = {};
  bool finite = true;
  for (int64_t i = 0; i < count; ++i) {
    const double size = magnitude(x[i * step]);
    largest[i % 4] = std::max(largest[i % 4], size);
    finite &= size < INFINITY;
  }
  return finite ? std::ranges::max(largest) : 0;
}

// One vector, of about unit size in the wanted rows, that stands for the columns that are finite
// and not zero there.
template <class T, class Stored>
void combine_columns(
    const Stored* x, int64_t n, int64_t width, std::array<int32_t, 2> wanted, T* combined) {
  const int64_t first = wanted[0], count = wanted[1] - first;
  std::fill_n(combined, n, T{});
  for (int64_t j = 0; j < width; ++j) {
    const double largest = largest_of(x + first * width + j, count, width);
    const double weight = irregular(j) / largest;
    for (int64_t i = 0; largest > 0 && i < n; ++i) combined[i] += weight * T(x[i * width + j]);
  }
  const double largest = width > 1 ? largest_of(combined + first, count, 1) : 0;
  for (int64_t i = 0; largest > 0 && i < n; ++i) combined[i] /= largest;
}

// Writes u w, with the phase of each row's diagonal term. A
// solution is usually dominated by the direction that A amplifies most, and those phases aim the
// perturbation along it.
template <class T, class Value>
void perturbation(const Columns& a, Value value, const T* x, bool transposed, T* out) {
  std::vector<double> sizes(a.size());
  for (int32_t j = 0; j < a.size(); ++j) {
    const double size = modulus(x[j]);
    T diagonal = 0;
    for (int32_t p = a.starts[j]; p < a.starts[j + 1]; ++p) {
      const int32_t i = a.rows[p];
      const T entry = value(p);
      sizes[transposed ? j : i] += modulus(entry) * (transposed ? modulus(x[i]) : size);
      diagonal = i == j ? entry : diagonal;
    }
    diagonal *= x[j];
    out[j] = diagonal == T{} ? T{1} : diagonal / modulus(diagonal);
  }
  for (int32_t i = 0; i < a.size(); ++i) out[i] *= kUnitRoundoff * irregular(i) * sizes[i];
}

}  // namespace

template <class Stored>
void Batch::rounding_error(
    const cpu::Operand& members, const cpu::Operand& values, const cpu::Operand& x,
    const cpu::Extents& batch, bool transposed, std::array<int32_t, 2> wanted, float* out) const {
  using T = Wide<Stored>;
  const int64_t count = cpu::count_of(batch), n = x.extent(-2);
  std::fill_n(out, count, 0);
  if (!analysis_ || wanted[0] == wanted[1]) return;
  const int threads = cpu::threads_for(8.0 * count * values.extent(-1));
  // In double precision, so that no unit overflows.
  const std::unique_ptr<T[]> w(new T[count * n]), changes(new T[count * n]);
  const int32_t* const places = analysis_->stored_places();
  cpu::parallel_for(count, threads, [&](int64_t index, int) {
    T* const combined = &changes[index * n];
    const auto* solution = reinterpret_cast<const Stored*>(x.member(batch, index));
    combine_columns(solution, n, x.extent(-1), wanted, combined);
    const auto* stored = reinterpret_cast<const Stored*>(values.member(batch, index));
    std::vector<T> summed;
    if (!places) analysis_->arrange(stored, summed);
    const auto value = [&](int32_t p) { return places ? T(stored[places[p]]) : summed[p]; };
    perturbation(analysis_->pattern(), value, combined, transposed, &w[index * n]);
  });
  solve(members, columns_of(w.get(), batch, n, 1), batch, transposed, changes.get());
  cpu::parallel_for(count, threads, [&](int64_t index, int) {
    T* const change = &changes[index * n];
    T* const worst =
        std::ranges::max_element(change + wanted[0], change + wanted[1], {}, magnitude<T>);
    double error = modulus(*worst);
    if (error < kMostDoubt && error > (n > kSmallSystem ? kLeastDoubt : 0)) {
      // A row of the inverse gives the bound itself, for the component that changed most.
      std::fill_n(change, n, T{});
      *worst = 1;
      member<T>(members, batch, index).factors->solve(change, 1, !transposed);
      error = 0;
      for (int64_t i = 0; i < n; ++i) error += modulus(change[i] * w[index * n + i]) / irregular(i);
    }
    out[index] = error;
  });
}

template void Batch::rounding_error<float>(
    const cpu::Operand&, const cpu::Operand&, const cpu::Operand&, const cpu::Extents&, bool,
    std::array<int32_t, 2>, float*) const;
template void Batch::rounding_error<std::complex<float>>(
    const cpu::Operand&, const cpu::Operand&, const cpu::Operand&, const cpu::Extents&, bool,
    std::array<int32_t, 2>, float*) const;

}  // namespace sparse::direct
