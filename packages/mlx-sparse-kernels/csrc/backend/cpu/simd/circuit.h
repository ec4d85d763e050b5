// LU with given pivots, for a matrix in each lane; see runtime/circuit_kernels.h.
#pragma once

#include "backend/cpu/simd/lane_numbers.h"

namespace sparse::cpu {
namespace {
namespace circuit {

// How many numbers ahead memory is asked for. The processor's own guesses stop at each page.
constexpr int kAhead = 32;

// The address may lie outside the array.
template <class Number>
ALWAYS_INLINE void prefetch(const Number* array, int64_t at) {
  const uintptr_t address = reinterpret_cast<uintptr_t>(array) + at * sizeof(Number);
  for (size_t line = 0; line < sizeof(Number); line += 64) {
    __builtin_prefetch(reinterpret_cast<const void*>(address + line));
  }
}

// A view of a CircuitGroup. Number is Reals or Complexes.
template <class Number>
class Group {
 public:
  explicit Group(const CircuitGroup& group)
      : a_(group.pattern),
        n_(a_.size),
        entries_(reinterpret_cast<Number*>(group.entries)),
        terms_(reinterpret_cast<Number*>(group.factors)),
        inverses_(terms_ + a_.terms),
        scales_(reinterpret_cast<Reals*>(inverses_ + n_)),
        scratch_(reinterpret_cast<Number*>(group.scratch)) {}

  // Left-looking: each column is updated by the finished columns of L that its part of U names.
  void factor(const double* const* matrices, CircuitMeasures& found) const {
    const Reals largest = load(matrices);
    const int32_t* const rows = a_.term_rows;
    Number *const x = vector(0), *const terms = terms_;
    Reals *const multipliers = reals(1), *const sizes = column_sizes();
    clear(x);
    // The last two are reciprocals, and `total` is there to collect NaN.
    Reals growth{}, largest_multiplier{}, total{}, relative{}, absolute{};
    for (int32_t k = 0; k < n_; ++k) {
      const CircuitColumn column = a_.columns[k];
      Reals size{}, term{}, multiplier = all(1);
      for (int32_t p = a_.column_starts[k], end = a_.column_starts[k + 1]; p < end; ++p) {
        const int32_t i = a_.entry_rows[p];
        prefetch(entries_, int64_t{p} + kAhead);
        size = larger(size, magnitude(x[i] = entries_[p] * scales_[i]));
      }
      for (int32_t p = column.upper; p < column.upper_end; ++p) {
        const int32_t j = rows[p], end = a_.columns[j].lower_end;
        const Number u = x[j];
        term = larger(term, magnitude(u) * multipliers[j]);
        for (int32_t q = a_.columns[j].lower; q < end; ++q) x[rows[q]] = x[rows[q]] - u * terms[q];
      }
      const Number pivot = x[k], inverse = inverses_[k] = reciprocal(pivot);
      x[k] = {};
      Reals sum = magnitude(pivot) + magnitude(inverse);
      const auto finish = [&](int32_t p) __attribute__((always_inline)) {
        const Reals result = magnitude(terms[p] = x[rows[p]] * inverse);
        x[rows[p]] = {};
        sum = sum + result;
        return result;
      };
      for (int32_t p = column.lower; p < column.lower_end; ++p) {
        prefetch(terms, int64_t{p} + kAhead);
        multiplier = larger(multiplier, finish(p));
      }
      for (int32_t p = column.upper; p < column.above_end; ++p) {
        prefetch(terms, p - kAhead);
        finish(p);
      }
      sizes[k] = size;
      multipliers[k] = multiplier;
      largest_multiplier = larger(largest_multiplier, multiplier);
      growth = larger(growth, larger(term, magnitude(pivot) * multiplier) / size);
      relative = larger(relative, size * magnitude(inverse));
      absolute = larger(absolute, scales_[k] * magnitude(inverse));
      total = total + sum;
    }
    store_lanes(found.growth, growth + nan_unless_finite(total));
    store_lanes(found.multiplier, largest_multiplier);
    // Scaled rows have sizes of up to two.
    store_lanes(found.relative_pivot, all(0.5) / relative);
    store_lanes(found.absolute_pivot, reciprocal(absolute * largest));
  }

  // As FactorDiagnostics::backward_error.
  void backward_error(PerLane out) const {
    Number *const x = vector(0), *const residual = vector(1);
    Reals *const bound = reals(2), worst{}, total{};
    for (int transposed = 0; transposed < 2; ++transposed) {
      for (int32_t i = 0; i < n_; ++i) {
        x[i] = {
            irregular(i) * all(0x1p-5) * (transposed ? scales_[i] : unit_scale(column_sizes()[i]))};
      }
      clear(residual);
      clear(bound);
      subtract_product(x, transposed, residual, bound);
      copy(residual, x);
      substitute(x, transposed);
      subtract_product(x, transposed, residual, bound);
      for (int32_t i = 0; i < n_; ++i) {
        const Reals error = magnitude(residual[i]) / bound[i];
        worst = larger(worst, error);
        total = total + error;
      }
    }
    store_lanes(out, worst + nan_unless_finite(total));
  }

  // Substitution with the terms' moduli, all added, bounds the row sums of the inverse's moduli.
  void inverse_norm_bound(PerLane out) const {
    Reals *const x = reals(0), largest{}, total{};
    for (int32_t k = 0; k < n_; ++k) x[k] = all(1);
    for (int32_t p = 0; p < a_.terms; ++p) {
      prefetch(terms_, int64_t{p} + kAhead);
      Reals& sum = x[a_.term_rows[p]];
      sum = sum + magnitude(terms_[p]) * x[a_.term_columns[p]];
    }
    for (int32_t k = 0; k < n_; ++k) {
      const Reals sum = x[k] * magnitude(inverses_[k]) * column_sizes()[k];
      largest = larger(largest, sum);
      total = total + sum;
    }
    store_lanes(out, largest + nan_unless_finite(total));
  }

  // As FactorDiagnostics::is_singular.
  void distance_to_singular(PerLane out) const {
    Number *const u = vector(0), *const v = vector(1);
    Reals *const weights = reals(2), product{}, terms{};
    for (int32_t i = 0; i < n_; ++i) {
      u[i] = {irregular(i) * column_sizes()[i]};
      weights[i] = reciprocal(scales_[i]);
    }
    substitute(u, true);
    for (int step = 0; step < 2; ++step) {
      product = terms = {};
      for (int32_t i = 0; i < n_; ++i) {
        // A zero has the sign of one.
        const Number sign = conjugate(u[i]) + Number{all(0x1p-1022)};
        v[i] = sign * reciprocal(magnitude(sign)) * weights[i];
        product = product + magnitude(u[i]) * weights[i];
        weights[i] = {};
      }
      substitute(v, false);
      for (int32_t p = 0; p < a_.entries; ++p) {
        Reals& weight = weights[a_.entry_rows[p]];
        weight = weight + magnitude(entries_[p] * v[a_.entry_columns[p]]);
      }
      for (int32_t i = 0; i < n_; ++i) terms = terms + magnitude(u[i]) * weights[i];
    }
    store_lanes(out, product / terms);
  }

  // Refines while that halves the residual. A lane's best solution so far is the one in `vectors`.
  void solve(double* const* vectors, const bool* refine, bool transposed) const {
    const int32_t* const from = transposed ? a_.column_order : a_.row_order;
    const int32_t* const to = transposed ? a_.row_order : a_.column_order;
    Number *const x = vector(0), *const b = vector(1), *const residual = vector(2);
    Reals* const bound = reals(3);
    const auto store = [&](int lane) {
      for (int32_t k = 0; k < n_; ++k) store_lane(vectors[lane], to[k], x[k], lane);
    };

    // The last error of each lane that is still being refined, and zero for the others.
    PerLane previous;
    const double *sources[kCircuitLanes], *any = nullptr;
    int refining = 0;
    for (int lane = 0; lane < kCircuitLanes; ++lane) any = vectors[lane] ? vectors[lane] : any;
    for (int lane = 0; lane < kCircuitLanes; ++lane) {
      sources[lane] = vectors[lane] ? vectors[lane] : any;
      previous[lane] = vectors[lane] && refine[lane] ? __builtin_inf() : 0;
      refining += previous[lane] > 0;
    }
    for (int32_t k = 0; k < n_; ++k) x[k] = gather<Number>(sources, from[k]);
    if (refining > 0) copy(x, b);
    substitute(x, transposed);
    for (int lane = 0; lane < kCircuitLanes; ++lane) {
      if (vectors[lane]) store(lane);
    }

    for (int step = 0; refining > 0; ++step) {
      if (step > 0) {
        substitute(residual, transposed);
        for (int32_t i = 0; i < n_; ++i) x[i] = x[i] + residual[i];
      }
      for (int32_t i = 0; i < n_; ++i) bound[i] = magnitude(residual[i] = b[i]);
      subtract_product(x, transposed, residual, bound);
      Reals errors{}, sizes{}, total{};
      for (int32_t i = 0; i < n_; ++i) {
        errors = larger(errors, magnitude(residual[i]));
        sizes = larger(sizes, bound[i]);
        total = total + nan_unless_finite(bound[i]);
      }
      for (int lane = 0; lane < kCircuitLanes; ++lane) {
        if (previous[lane] == 0) continue;
        const double error = errors[lane] + total[lane];
        if (step > 0 && error <= previous[lane]) store(lane);
        const bool goes_on = error < previous[lane] / 2 && error > 0x1p-51 * sizes[lane];
        previous[lane] = goes_on ? error : 0;
        refining -= !goes_on;
      }
    }
  }

  void pivots(int lane, double* out) const {
    for (int32_t k = 0; k < n_; ++k)
      store_lane(out, k, reciprocal(inverses_[k]) * reciprocal(scales_[k]), lane);
  }

 private:
  Number* vector(int slot) const { return scratch_ + int64_t{slot} * n_; }
  Reals* reals(int slot) const { return reinterpret_cast<Reals*>(vector(slot)); }
  Reals* column_sizes() const { return reals(kCircuitScratch - 1); }

  template <class Element>
  void clear(Element* x) const {
    std::memset(x, 0, n_ * sizeof(Element));
  }
  void copy(const Number* from, Number* to) const { std::memcpy(to, from, n_ * sizeof(Number)); }

  // From one to two, in a sequence that no structure cancels.
  static Reals irregular(uint64_t index) {
    const uint64_t product = (index + 1) * 0x9e3779b97f4a7c15;
    return all(1 + 0x1p-32 * static_cast<uint32_t>(product * (product >> 32) >> 32));
  }

  // Fills the entries and the scales, and returns the largest entry.
  Reals load(const double* const* matrices) const {
    const double* sources[kCircuitLanes];
    std::memcpy(sources, matrices, sizeof(sources));
    clear(scales_);
    for (int32_t p = 0; p < a_.entries; ++p) {
      if (p < a_.entries - kAhead) prefetch(entries_, a_.given_places[p + kAhead]);
      Reals& size = scales_[a_.given_rows[p]];
      size = larger(size, magnitude(entries_[a_.given_places[p]] = gather<Number>(sources, p)));
    }
    Reals largest{};
    for (int32_t i = 0; i < n_; ++i) {
      largest = larger(largest, scales_[i]);
      scales_[i] = unit_scale(scales_[i]);
    }
    return largest;
  }

  [[gnu::noinline]] void substitute(Number* x, bool transposed) const {
    const int32_t *const rows = a_.term_rows, *const columns = a_.term_columns, count = a_.terms;
    const Number* const terms = terms_;
    const auto subtract = [=](int32_t p, int32_t to, int32_t from, int64_t ahead) {
      prefetch(terms, p + ahead);
      x[to] = x[to] - terms[p] * x[from];
    };
    if (transposed) {
      for (int32_t k = 0; k < n_; ++k) x[k] = x[k] * inverses_[k];
      for (int32_t p = count - 1; p >= 0; --p) subtract(p, columns[p], rows[p], -kAhead);
      for (int32_t k = 0; k < n_; ++k) x[k] = x[k] * scales_[k];
    } else {
      for (int32_t k = 0; k < n_; ++k) x[k] = x[k] * scales_[k];
      for (int32_t p = 0; p < count; ++p) subtract(p, rows[p], columns[p], kAhead);
      for (int32_t k = 0; k < n_; ++k) x[k] = x[k] * inverses_[k];
    }
  }

  // Takes A x, or A^T x, from the residual, and adds the sizes of its terms to the bound.
  [[gnu::noinline]] void subtract_product(
      const Number* x, bool transposed, Number* residual, Reals* bound) const {
    const int32_t* const to = transposed ? a_.entry_columns : a_.entry_rows;
    const int32_t* const from = transposed ? a_.entry_rows : a_.entry_columns;
    for (int32_t p = 0; p < a_.entries; ++p) {
      const Number term = entries_[p] * x[from[p]];
      residual[to[p]] = residual[to[p]] - term;
      bound[to[p]] = bound[to[p]] + magnitude(term);
    }
  }

  const CircuitPattern a_;
  const int32_t n_;
  Number *const entries_, *const terms_, *const inverses_;  // the last are those of the pivots
  Reals* const scales_;
  Number* const scratch_;
};

template <class Number, auto Method, class... Arguments>
void call(const CircuitGroup& group, Arguments... arguments) {
  (Group<Number>(group).*Method)(arguments...);
}

template <class Number>
constexpr CircuitKernels kKernelsOf{
    call<Number, &Group<Number>::factor, const double* const*, CircuitMeasures&>,
    call<Number, &Group<Number>::backward_error>,
    call<Number, &Group<Number>::inverse_norm_bound>,
    call<Number, &Group<Number>::distance_to_singular>,
    call<Number, &Group<Number>::solve>,
    call<Number, &Group<Number>::pivots>,
};

constexpr CircuitKernels kKernels[] = {kKernelsOf<Reals>, kKernelsOf<Complexes>};

}  // namespace circuit
}  // namespace
}  // namespace sparse::cpu
