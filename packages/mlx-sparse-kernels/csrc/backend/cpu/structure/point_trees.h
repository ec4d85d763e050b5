// A k-d tree for each batch of a cloud.
#pragma once

#include "backend/cpu/runtime/neighbor_kernels.h"
#include "backend/cpu/runtime/scratch.h"

namespace sparse::cpu {

// Row-major float32 or float64 coordinates. A row whose batch is negative is padding.
struct Cloud {
  const void* coordinates;
  bool is_double;
  const int32_t* batches;  // null if all are 0
  int32_t rows, axes;

  double at(int64_t row, int64_t axis) const {
    const int64_t i = row * axes + axis;
    return is_double ? static_cast<const double*>(coordinates)[i]
                     : static_cast<const float*>(coordinates)[i];
  }
  void read(int64_t row, double* point) const {
    for (int32_t axis = 0; axis < axes; ++axis) point[axis] = at(row, axis);
  }
  int32_t batch_of(int64_t row) const { return batches ? batches[row] : 0; }
  bool is_finite() const;
};

class PointTrees {
 public:
  // Takes memory, and reads nothing.
  PointTrees(const Cloud&, Scratch&);

  // The cloud must be finite.
  void build();

  // Positions number the rows by batch and then by leaf, with padding first.
  int32_t row_at(int64_t position) const { return items_[position].row; }

  // The trees of the batches that have points, in ascending order.
  int32_t size() const { return size_; }
  PointTree operator[](int32_t tree) const;
  int32_t first_position(int32_t tree) const { return starts_[tree]; }
  int32_t batch_of(int32_t tree) const { return cloud_.batch_of(row_at(starts_[tree])); }
  // An empty tree if the batch has no points.
  PointTree find(int32_t batch) const;

  // A tree has no more nodes than whole leaves, so this leaves room for those before it.
  static int64_t first_node(int64_t first_position) { return first_position / kLeafPoints; }

 private:
  struct Item {
    double key;
    int32_t row;
  };
  struct Range {
    int32_t begin, end;
    int32_t size() const { return end - begin; }
  };

  void group_by_batch();
  int32_t widest_axis(Range, int32_t step) const;
  int32_t split(Range);
  void split_into_leaves(Range);

  Cloud cloud_;
  Item* items_;
  Range* ranges_;
  int32_t* starts_;
  double *leaves_, *nodes_;
  int32_t size_ = 0;
};

}  // namespace sparse::cpu
