#include "ops/coordinate_builders.h"
#include "backend/cpu/launch.h"
#include "backend/cpu/structure/coordinates.h"

namespace sparse::cpu {
namespace {

// Gives a function, as the count of active rows cannot be read yet.
auto coordinates_in(const Launch& in, int coords, int active) {
  return
      [rows = in.indices(coords), capacity = in.call[coords].shape(0), count = in.indices(active)] {
        return Coordinates{rows, capacity, std::clamp(*count, 0, capacity)};
      };
}

const KernelFor<HashCoordinates> hash_kernel([](const HashCoordinates& op, Launch& in) -> Task {
  return [=, coordinates = coordinates_in(in, op.kCoords, op.kActive), table = in.output(0),
          words = in.call.outputs[0].size(), distinct = in.output(1), inverse = in.output(2),
          count = in.output(3)] {
    *count = hash_coordinates(coordinates(), op.stride, table, words, distinct, inverse);
  };
});

const KernelFor<FindNeighbors> find_kernel([](const FindNeighbors& op, Launch& in) -> Task {
  const HashedCoordinates hashed{
      in.indices(op.kTable), in.call[op.kTable].shape(0), in.indices(op.kHashed)};
  return [=, outputs = coordinates_in(in, op.kOutputs, op.kActive),
          offsets = in.indices(op.kOffsets), taps = in.call[op.kOffsets].shape(0),
          out = in.output()] { find_neighbors(hashed, outputs(), op.stride, offsets, taps, out); };
});

const KernelFor<CountNeighbors> count_kernel([](const CountNeighbors&, Launch& in) -> Task {
  const mx::Shape& shape = in.call[0].shape();
  return std::bind_front(count_neighbors, in.indices(0), shape[0], shape[1], in.output());
});

const KernelFor<ListNeighbors> list_kernel([](const ListNeighbors& op, Launch& in) -> Task {
  const mx::Shape& shape = in.call[op.kNeighbors].shape();
  return std::bind_front(
      list_neighbors, in.indices(op.kNeighbors), in.indices(op.kIndptr), shape[0], shape[1],
      op.capacity, in.output(0), in.output(1));
});

}  // namespace
}  // namespace sparse::cpu
