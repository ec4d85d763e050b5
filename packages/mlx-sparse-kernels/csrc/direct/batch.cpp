#include "direct/batch.h"

#include <stdexcept>

#include "backend/cpu/runtime/thread_pool.h"
#include "direct/circuit/refactored.h"

namespace sparse::direct {
namespace {

using Complex64 = std::complex<float>;

// Factoring takes at least about this many multiply-adds for each stored entry.
constexpr double kWorkPerEntry = 16;

template <class Stored>
constexpr Stored kNaN = Stored(NAN);
template <>
constexpr Complex64 kNaN<Complex64>{NAN, NAN};
template <>
constexpr Complex kNaN<Complex>{NAN, NAN};

int32_t number_at(const cpu::Operand& members, const cpu::Extents& batch, int64_t index) {
  return *reinterpret_cast<const int32_t*>(members.member(batch, index));
}

// Calls body(i, j) row by row. A single column gets a loop of its own, which vectorizes.
template <class Body>
void each_element(int64_t rows, int64_t columns, Body body) {
  if (columns == 1) {
    for (int64_t i = 0; i < rows; ++i) body(i, 0);
    return;
  }
  for (int64_t i = 0; i < rows; ++i) {
    for (int64_t j = 0; j < columns; ++j) body(i, j);
  }
}

// Arranges solves so that those with different members of one group take a single pass.
class LaneSchedule {
 public:
  struct Pass {
    int64_t group;
    std::array<int64_t, kLanes> indices;  // negative for an idle lane
  };
  std::vector<Pass> passes;

  void add(int32_t member, int64_t index) {
    const int64_t group = member / kLanes, lane = member % kLanes;
    auto& [own, used] = groups_[group];
    if (used[lane] == own.size()) {
      own.push_back(passes.size());
      passes.push_back({group});
      passes.back().indices.fill(-1);
    }
    passes[own[used[lane]++]].indices[lane] = index;
  }

 private:
  struct Group {
    std::vector<size_t> passes;
    std::array<size_t, kLanes> used{};  // how many of them each lane takes part in
  };
  std::map<int64_t, Group> groups_;
};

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

Batch::~Batch() = default;

template <class Stored>
void Batch::factor(
    Method method, const cpu::Operand& values, const cpu::Extents& batch, int64_t* report) {
  using T = Wide<Stored>;
  constexpr bool kFullPrecision = std::is_same_v<Stored, T>;
  auto& members = std::get<std::vector<Factored<T>>>(members_);
  auto& refactored = std::get<std::unique_ptr<Refactored<T>>>(refactored_);
  const int64_t count = members.size();
  const auto stored = [&](int64_t index) {
    return reinterpret_cast<const Stored*>(values.member(batch, index));
  };
  const auto arrange = [&](int64_t index, std::vector<T>& to) {
    analysis_->arrange(stored(index), to);
  };
  const auto widen = [&](int64_t index, std::vector<T>& room) -> const T* {
    if constexpr (kFullPrecision) return stored(index);
    room.assign(stored(index), stored(index) + values.extent(-1));
    return room.data();
  };
  try {
    const int threads = cpu::threads_for(kWorkPerEntry * count * values.extent(-1));
    refactored = Refactored<T>::factor(
        *analysis_, method, {arrange, widen}, kFullPrecision, threads, members);
    std::vector<int64_t> alone;
    for (int64_t index = 0; index < count; ++index) {
      if (!members[index].factors) alone.push_back(index);
    }
    std::vector<T> first;
    if (count > 1 && !refactored) arrange(0, first);
    std::vector<PivotReuse<T>> reuses(threads, {first.empty() ? nullptr : first.data()});
    std::vector<std::vector<T>> arranged(threads);
    cpu::parallel_for(alone.size(), threads, [&](int64_t task, int worker) {
      arrange(alone[task], arranged[worker]);
      members[alone[task]] = factor_matrix(
          *analysis_, method, arranged[worker].data(), reuses[worker], kFullPrecision);
    });
    analysis_->factorizations += count;
    analysis_->pivot_reuses += count - alone.size();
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
  const auto& refactored = std::get<std::unique_ptr<Refactored<T>>>(refactored_);
  // Both copy the block of `used` columns that starts at `first`.
  const auto load = [&](int64_t index, int64_t first, int64_t used, T* x) {
    const Stored* from = reinterpret_cast<const Stored*>(b.member(batch, index)) + first * across;
    each_element(
        n, used, [=](int64_t i, int64_t j) { x[j * n + i] = from[i * down + j * across]; });
  };
  const auto store = [&](int64_t index, int64_t first, int64_t used, const T* x) {
    Stored* to = out + index * n * width + first;
    each_element(n, used, [=](int64_t i, int64_t j) { to[i * width + j] = Stored(x[j * n + i]); });
  };
  try {
    std::vector<int64_t> alone;
    LaneSchedule schedule;
    for (int64_t index = 0; index < count; ++index) {
      const int32_t number = number_at(members, batch, index);
      if (!member<T>(members, batch, index).factors || n != analysis_->size()) {
        std::fill_n(out + index * n * width, n * width, kNaN<Stored>);
      } else if (refactored && refactored->holds(number)) {
        schedule.add(number, index);
      } else {
        alone.push_back(index);
      }
    }
    const int threads = cpu::threads_for(kWorkPerEntry * count * n * width);
    std::vector<std::vector<T>> columns(threads);
    cpu::parallel_for(schedule.passes.size() * blocks, threads, [&](int64_t task, int worker) {
      const auto& [group, indices] = schedule.passes[task / blocks];
      const int64_t first = task % blocks * kBlock, used = std::min(kBlock, width - first);
      columns[worker].resize(kLanes * n * used);
      std::array<T*, kLanes> x{};
      for (int lane = 0; lane < kLanes; ++lane) {
        if (indices[lane] < 0) continue;
        load(indices[lane], first, used, x[lane] = &columns[worker][lane * n * used]);
      }
      refactored->solve(group, x, used, transposed);
      for (int lane = 0; lane < kLanes; ++lane) {
        if (x[lane]) store(indices[lane], first, used, x[lane]);
      }
    });
    cpu::parallel_for(alone.size() * blocks, threads, [&](int64_t task, int worker) {
      const int64_t index = alone[task / blocks];
      const int64_t first = task % blocks * kBlock, used = std::min(kBlock, width - first);
      std::vector<T>& x = columns[worker];
      x.resize(n * used);
      load(index, first, used, x.data());
      member<T>(members, batch, index).factors->solve(x.data(), used, transposed);
      store(index, first, used, x.data());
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
INSTANTIATE(Complex)

}  // namespace sparse::direct
