// Where the terms of a sparse product fall, kept for new values on the same patterns.
#pragma once

#include <memory>
#include <mutex>
#include <vector>

#include "backend/cpu/runtime/types.h"

namespace sparse::cpu {

// For one triple of canonical CSR patterns, of which the first holds the whole product. Each entry
// (i, k) of the left factor has a bit for each entry of the product's row i, in whole bytes, that
// is set where row k of the right factor has that column.
class ProductPlan {
 public:
  // For float32 or float64. The first call makes the plan. Returns false, and writes nothing, if a
  // plan does not suit the patterns or the processor.
  bool multiply(
      const Compressed& product, const Compressed& left, const Compressed& right, ValueType,
      const void* left_values, const void* right_values, void* out);

 private:
  struct Section {
    int32_t begin, end;
    int64_t bytes;
    std::unique_ptr<uint8_t[]> hits;
  };

  static std::vector<Section> sections_of(
      const Compressed& product, const Compressed& left, const Compressed& right, int threads);

  std::once_flag made_;
  std::vector<Section> sections_;
};

}  // namespace sparse::cpu
