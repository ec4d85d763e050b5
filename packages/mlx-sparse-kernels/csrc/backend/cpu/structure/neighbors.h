// Exact searches within each batch of a cloud. Squared distances are computed in double precision,
// and a tie goes to the lower row.
#pragma once

#include <optional>

#include "backend/cpu/structure/point_trees.h"

namespace sparse::cpu {

struct NeighborSearch {
  Cloud points;
  std::optional<Cloud> queries;  // by default the points
  double limit;                  // the largest squared distance
  int32_t most;                  // neighbors of one query
};

// Query q fills the slots from offsets[q] to offsets[q + 1], or without offsets `most` of them.
// Spare slots get -1 and infinity; if a point or query is not finite, all get -1 and NaN.
// `distances` has the type of the points.
Task plan_nearest(
    const NeighborSearch&, const int32_t* offsets, int32_t* rows, void* distances, Scratch&);

// The number of neighbors of each query. Once the total overflows int32, the rest are left as 0.
Task plan_count_within(const NeighborSearch&, int32_t* counts, Scratch&);

// (batches, samples) rows, with -1 for those that a batch lacks, or for all if a point is not
// finite.
Task plan_farthest(const Cloud&, int32_t batches, int32_t samples, int32_t* rows, Scratch&);

}  // namespace sparse::cpu
