#include "backend/cpu/structure/product_plan.h"

#include <cstring>

#include "backend/cpu/runtime/partition.h"
#include "backend/cpu/runtime/planned_product_kernels.h"
#include "backend/cpu/runtime/thread_pool.h"

namespace sparse::cpu {
namespace {

// Longer rows of the product are mostly misses. It also keeps sums short enough for float32.
constexpr int32_t kLongestRow = 1024;
// Bytes of the plan for each entry of the left factor and of the product.
constexpr int64_t kMostBytes = 16;

int32_t length_of(const Compressed& pattern, int32_t row) {
  return pattern.indptr[row + 1] - pattern.indptr[row];
}

// Writes up to eight bytes more than it uses. `places` is scratch for each column.
void find_hits(
    const Compressed product, const Compressed left, const Compressed right, uint16_t* places,
    uint8_t* hits) {
  for (int32_t row = 0; row < product.rows; ++row) {
    const int32_t length = length_of(product, row), bytes = (length + 7) / 8;
    const int32_t* const columns = product.indices + product.indptr[row];
    for (int32_t i = 0; i < length; ++i) places[columns[i]] = i;
    for (int32_t p = left.indptr[row], end = left.indptr[row + 1]; p < end; ++p, hits += bytes) {
      const int32_t* column = right.indices + right.indptr[left.indices[p]];
      const int32_t* const stop = right.indices + right.indptr[left.indices[p] + 1];
      if (length <= 64) {
        uint64_t word = 0;
        for (; column < stop; ++column) word |= uint64_t{1} << places[*column];
        std::memcpy(hits, &word, 8);
        continue;
      }
      for (int32_t first = 0; first < length; first += 64) {
        uint64_t word = 0;
        for (; column < stop && places[*column] < first + 64; ++column) {
          word |= uint64_t{1} << (places[*column] - first);
        }
        std::memcpy(hits + first / 8, &word, 8);
      }
    }
  }
}

}  // namespace

std::vector<ProductPlan::Section> ProductPlan::sections_of(
    const Compressed& product, const Compressed& left, const Compressed& right, int threads) {
  const RowRuns runs(left, 8192);
  std::vector<Section> sections(runs.size());
  parallel_for(runs.size(), threads, [&](int64_t run, int) {
    const auto [begin, end] = runs[run];
    int64_t bytes = 0;
    int32_t longest = 0;
    for (int32_t row = begin; row < end; ++row) {
      bytes += length_of(left, row) * ceil_div(length_of(product, row), 8);
      longest = std::max({longest, length_of(left, row), length_of(product, row)});
    }
    sections[run] = {begin, end, longest > kLongestRow ? -1 : bytes, nullptr};
  });
  int64_t spare = kMostBytes * (int64_t{left.size} + product.size);
  for (const Section& section : sections) {
    if (section.bytes < 0 || (spare -= section.bytes) < 0) return {};
  }
  for (Section& section : sections) section.hits.reset(new uint8_t[section.bytes + 8]);
  const std::unique_ptr<uint16_t[]> places(new uint16_t[int64_t{right.columns} * threads]);
  parallel_for(sections.size(), threads, [&](int64_t i, int worker) {
    const Section& section = sections[i];
    find_hits(
        slice_rows(product, section.begin, section.end),
        slice_rows(left, section.begin, section.end), right,
        places.get() + int64_t{right.columns} * worker, section.hits.get());
  });
  return sections;
}

bool ProductPlan::multiply(
    const Compressed& product, const Compressed& left, const Compressed& right, ValueType type,
    const void* left_values, const void* right_values, void* out) {
  const auto kernel = vector_kernels<PlannedProductKernels>(type).multiply;
  if (kernel == nullptr) return false;
  const int threads = threads_for(4.0 * left.size + product.size);
  std::call_once(made_, [&] { sections_ = sections_of(product, left, right, threads); });
  if (sections_.empty()) return false;
  parallel_for(sections_.size(), threads, [&](int64_t i, int) {
    const Section& section = sections_[i];
    kernel(
        {slice_rows(product, section.begin, section.end),
         slice_rows(left, section.begin, section.end), right, section.hits.get(), left_values,
         right_values, out});
  });
  return true;
}

}  // namespace sparse::cpu
