#include "backend/cpu/structure/spmv_plan.h"

#include <new>

#if defined(__x86_64__)
#include <cpuid.h>
#endif

#include "backend/cpu/runtime/partition.h"
#include "backend/cpu/runtime/thread_pool.h"
#include "backend/cpu/structure/row_reuse.h"

namespace sparse::cpu {
namespace {

// Building a plan takes about as long as it saves in this many products.
constexpr int64_t kProductsWithoutPlan = 4;

// A step this short finds its stencils' neighbouring rows, and what it gathered, in the first
// cache.
constexpr int32_t kStepEntries = 2048, kStepRows = 64;

class ListBuilder {
 public:
  ListBuilder(const Compressed& pattern, PlanSection& section) : pattern_(pattern), to_(section) {}

  // Returns false, with the lists unfinished, unless they are well short of the indices' size.
  bool build() {
    const int32_t* indptr = pattern_.indptr;
    if (pattern_.size - indptr[to_.end] < kMostLanes) return false;
    const int64_t budget = 3 * int64_t{indptr[to_.end] - indptr[to_.begin]};
    for (int32_t row = to_.begin; row < to_.end;) {
      const int32_t length = indptr[row + 1] - indptr[row];
      if (length > kLongRow) return false;
      int32_t end = row + 1;
      while (end < to_.end && reuse_of(pattern_, end) == RowReuse::shifted) ++end;
      if (end - row >= kMostLanes) {
        add_stencil({row, end - row, indptr[row], length});
        row = end;
      }
      for (; row < end; ++row) add_row(row, length);
      // Judged early too, as most patterns that fail do so from the start.
      const int64_t seen = indptr[row] - indptr[to_.begin];
      if (seen > 2 * kStepEntries && bytes() > 4 * seen) return false;
    }
    finish_step();
    return bytes() <= budget;
  }

 private:
  int64_t bytes() const {
    const auto size = [](const auto& list) { return list.size() * sizeof(list[0]); };
    return size(to_.stencils) + size(to_.columns) + size(to_.runs) + size(to_.rows);
  }

  void add_stencil(StencilRun run) {
    const int32_t* columns = pattern_.indices + run.first;
    to_.stencils.push_back(run);
    to_.columns.insert(to_.columns.end(), columns, columns + run.length);
    ++step_.stencils;
    stencil_entries_ += int64_t{run.rows} * run.length;
    if (stencil_entries_ > 2 * kStepEntries && step_.rows % kMostLanes < 2) finish_step();
  }

  void add_row(int32_t row, int32_t length) {
    const int32_t first = pattern_.indptr[row];
    if (step_.rows % kStepRows == 0 && step_.rows > 0) finish_step();
    const bool shares = step_.rows > 0 && to_.rows.back().row == row - 1 &&
                        reuse_of(pattern_, row) == RowReuse::same;
    if (!shares) {
      if (std::ssize(gathered_) + length > kStepEntries) finish_step();
      gathered_.insert(
          gathered_.end(), pattern_.indices + first, pattern_.indices + first + length);
    }
    const auto source = static_cast<uint16_t>(gathered_.size() - length);
    to_.rows.push_back({row, first, source, static_cast<uint16_t>(length)});
    ++step_.rows;
  }

  void finish_step() {
    const size_t earlier = to_.runs.size();
    const int32_t count = gathered_.size();
    bool in_bounds = true;
    for (int32_t p = 0; p < count;) {
      const ColumnRun run = to_.runs.emplace_back(ColumnRun{gathered_[p], p});
      in_bounds &= run.column <= pattern_.columns - kRunWidth;
      const int32_t limit = p + std::min(kRunWidth, count - p);
      while (++p < limit && gathered_[p] - run.column == p - run.target) {
      }
    }
    step_.runs = to_.runs.size() - earlier;
    if (!in_bounds || 2 * step_.runs > count) {
      to_.runs.resize(earlier);
      to_.columns.insert(to_.columns.end(), gathered_.begin(), gathered_.end());
      step_.runs = 0, step_.singles = count;
    }
    to_.steps.push_back(std::exchange(step_, {}));
    gathered_.clear();
    stencil_entries_ = 0;
  }

  const Compressed& pattern_;
  PlanSection& to_;
  PlanStep step_{};
  std::vector<int32_t> gathered_;  // the columns that this step gathers
  int64_t stencil_entries_ = 0;
};

void narrow_indices(const Compressed& pattern, PlanSection& section) {
  const int32_t* indices = pattern.indices + pattern.indptr[section.begin];
  const int32_t count = pattern.indptr[section.end] - pattern.indptr[section.begin];
  int32_t low = INT32_MAX, high = 0;
  for (int32_t p = 0; p < count; ++p)
    low = std::min(low, indices[p]), high = std::max(high, indices[p]);
  if (high - low > UINT16_MAX) return;
  section.base = low;
  section.narrow.resize(count);
  for (int32_t p = 0; p < count; ++p) section.narrow[p] = indices[p] - low;
}

std::vector<PlanSection> build_sections(const Compressed& pattern) {
  const int64_t units = RowRuns::units(pattern);
  const RowRuns runs(pattern, std::clamp<int64_t>(units / 64, 8192, 32768));
  std::vector<PlanSection> sections(runs.size());
  parallel_for(runs.size(), threads_for(2.0 * units), [&](int64_t run, int) {
    const auto [begin, end] = runs[run];
    PlanSection& section = sections[run] = {begin, end};
    if (ListBuilder(pattern, section).build()) return;
    section = {begin, end};
    narrow_indices(pattern, section);
  });
  return sections;
}

// Intel's processors from Sapphire Rapids on, which are known here by AVX512-FP16. Microcode has
// slowed the gathers of earlier ones, and AMD's are no faster than single loads.
bool has_fast_gathers() {
#if defined(__x86_64__)
  unsigned eax, ebx, ecx, edx;
  return __get_cpuid_count(7, 0, &eax, &ebx, &ecx, &edx) && (edx >> 23 & 1);
#else
  return false;
#endif
}

}  // namespace

bool has_unrelated_rows(const Compressed& pattern) {
  constexpr int64_t kSamples = 16;
  int related = 0;
  for (uint32_t sample = 1; sample <= kSamples; ++sample) {
    // By the golden ratio, which falls in step with no grid.
    const int64_t row = int64_t{sample * 0x9e3779b9u} * pattern.rows >> 32;
    related += reuse_of(pattern, row) != RowReuse::none;
  }
  return related < kSamples / 4;
}

bool suits_scan(const Compressed& pattern) {
  static const bool fast_gathers = has_fast_gathers();
  constexpr int64_t kShortRow = 48;
  return fast_gathers && pattern.indptr[pattern.rows] <= kShortRow * pattern.rows &&
         has_unrelated_rows(pattern);
}

const std::vector<PlanSection>* SpmvPlan::sections(
    const Compressed& pattern, int64_t products) const noexcept {
  if (ready_) return &sections_;
  const int64_t before = products_.fetch_add(products);
  if (before > kProductsWithoutPlan || before + products <= kProductsWithoutPlan) return nullptr;
  try {
    sections_ = build_sections(pattern);
  } catch (const std::bad_alloc&) {
    return nullptr;
  }
  ready_ = true;
  return &sections_;
}

}  // namespace sparse::cpu
