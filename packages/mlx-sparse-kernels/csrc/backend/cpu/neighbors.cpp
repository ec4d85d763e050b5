#include "ops/neighbors.h"

#include "backend/cpu/launch.h"
#include "backend/cpu/structure/neighbors.h"

namespace sparse::cpu {
namespace {

const int32_t* optional_indices(const Launch& in, int operand) {
  return in.call.operands[operand] ? in.indices(operand) : nullptr;
}

Cloud cloud_in(Launch& in, int points, int batches) {
  const array& given = in.call[points];
  return {
      in.operand(points, 2).data, given.dtype() == mx::float64, optional_indices(in, batches),
      given.shape(0), given.shape(1)};
}

template <class Op>
NeighborSearch search_in(const Op& op, Launch& in) {
  NeighborSearch search{cloud_in(in, op.kPoints, op.kBatches), std::nullopt, op.limit, op.most};
  if (in.call.operands[op.kQueries]) search.queries = cloud_in(in, op.kQueries, op.kQueryBatches);
  return search;
}

const KernelFor<NearestPoints> nearest_points_kernel([](const NearestPoints& op, Launch& in) {
  const int32_t* const offsets = optional_indices(in, op.kOffsets);
  return plan_nearest(search_in(op, in), offsets, in.output(0), in.output<char>(1), in);
});

const KernelFor<CountPoints> count_points_kernel([](const CountPoints& op, Launch& in) {
  return plan_count_within(search_in(op, in), in.output(), in);
});

const KernelFor<FarthestPoints> farthest_points_kernel([](const FarthestPoints& op, Launch& in) {
  const Cloud cloud = cloud_in(in, op.kPoints, op.kBatches);
  return plan_farthest(cloud, op.batches, op.samples, in.output(), in);
});

}  // namespace
}  // namespace sparse::cpu
