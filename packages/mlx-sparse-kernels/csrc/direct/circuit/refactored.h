// A batch factored with the pivots of one member, with a member in each SIMD lane.
#pragma once

#include <array>

#include "direct/analysis.h"
#include "direct/circuit/pivoting.h"

namespace sparse::direct {

constexpr int kLanes = cpu::kCircuitLanes;

// Member m has lane m % kLanes of group m / kLanes. No lane affects another, and any number of
// threads may solve at once.
template <class T>
class Refactored {
 public:
  // Both read the values of a member.
  struct Reader {
    // Writes them in the order of the pattern.
    std::function<void(int64_t, std::vector<T>&)> arranged;
    // Gives them as they are stored, and may use the vector.
    std::function<const T*(int64_t, std::vector<T>&)> stored;
  };

  // Fills in `members`, with factors that refer to the result. It leaves out those that must be
  // factored alone: their pivots are poor, or they may be singular or not finite. Null if the batch
  // does not suit. Throws std::bad_alloc. `full_precision` is as for `factor_matrix`.
  static std::unique_ptr<Refactored> factor(
      const Analysis&, Method, const Reader&, bool full_precision, int threads,
      std::vector<Factored<T>>& members);

  bool holds(int64_t member) const { return groups_[member / kLanes].held[member % kLanes]; }

  // Overwrites `count` consecutive vectors for each lane, or skips the lane if that is null. It
  // gives the same bits as each member's own `solve`.
  void solve(int64_t group, std::array<T*, kLanes> x, int count, bool transposed) const;

 private:
  class Member;
  // Doubles in one of the kernels' numbers.
  static constexpr int64_t kNumber = kLanes * sizeof(T) / sizeof(double);

  // Room for the kernels' numbers.
  class Numbers {
   public:
    Numbers() = default;
    explicit Numbers(int64_t count);
    double* at(int64_t index = 0) const;  // null without room

   private:
    std::unique_ptr<double[]> memory_;
  };

  struct Group {
    std::array<bool, kLanes> held{}, refined{};
    Numbers entries;  // kept only if a lane is refined
  };

  Refactored(const Analysis&, Layout, int64_t groups);
  static int64_t group_numbers(const Layout& layout) {
    return layout.terms() + int64_t{2} * layout.size();
  }
  cpu::CircuitGroup view(int64_t group, double* entries, double* scratch) const {
    return {pattern_, factors_.at(group * group_numbers(layout_)), entries, scratch};
  }
  void check(
      const cpu::CircuitGroup&, const cpu::CircuitMeasures&, bool full_precision, Group&) const;

  const cpu::CircuitKernels& kernels_ = cpu::circuit_kernels(kIsComplex<T>);
  Layout layout_;
  Indices column_starts_, entry_rows_, entry_columns_, given_rows_, given_places_;
  cpu::CircuitPattern pattern_;
  Numbers factors_;
  std::vector<Group> groups_;
};

}  // namespace sparse::direct
