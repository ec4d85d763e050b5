// Shorter descriptions of a pattern's indices, for a pattern that multiplies many vectors.
#pragma once

#include <atomic>
#include <vector>

#include "backend/cpu/runtime/spmv_kernels.h"

namespace sparse::cpu {

// Consecutive rows. They are described by the lists if there are any steps, and otherwise by the
// pattern's offsets, with narrow indices if there are any.
struct PlanSection {
  int32_t begin, end;

  std::vector<PlanStep> steps;
  std::vector<StencilRun> stencils;
  std::vector<int32_t> columns;
  std::vector<ColumnRun> runs;
  std::vector<GatheredRow> rows;

  std::vector<uint16_t> narrow;
  int32_t base;

  PlanLists lists() const {
    return {steps.data(),   std::ssize(steps), stencils.data(),
            columns.data(), runs.data(),       rows.data()};
  }
};

// Whether few rows have the columns of the row before, or those shifted by one. It takes a sample.
bool has_unrelated_rows(const Compressed&);

// Whether the rows are short and unrelated, and this processor gathers quickly. Such a pattern
// needs no plan.
bool suits_scan(const Compressed&);

class SpmvPlan {
 public:
  // Counts that many products. Null until there have been enough to repay building the sections,
  // while another thread builds them, and for good if there is no memory for them.
  const std::vector<PlanSection>* sections(const Compressed&, int64_t products) const noexcept;

 private:
  mutable std::atomic<int64_t> products_{0};
  mutable std::atomic<bool> ready_{false};
  mutable std::vector<PlanSection> sections_;
};

}  // namespace sparse::cpu
