// Choosing a multigrid level's coarse unknowns, for a square matrix without duplicates.
#pragma once

#include <functional>

#include "backend/cpu/runtime/types.h"

namespace sparse::cpu {

// Where a pattern of unknown size is written. `allocate` is called once, and gives the indices.
struct NewRows {
  int32_t* indptr;
  std::function<int32_t*(int64_t size)> allocate;
};

// For each row, the columns on which it depends strongly; see RowStrength.
template <class T>
void strong_dependencies(const Compressed& a, const T* values, const NewRows&);

// The first pass of Ruge and Stüben: the point on which most others depend becomes coarse, and
// those become fine. `influences` is the transpose of `strong`. Numbers the coarse points in order,
// writes -1 for the fine ones, and returns the count.
int32_t split_points(const Compressed& strong, const Compressed& influences, int32_t* labels);

// Whether nearly every point depends mutually on the same neighbours as the one before, moved by
// one.
bool is_stencil(const Compressed& strong);

// Makes each point coarse unless it depends on an earlier coarse one. On a stencil, where all
// measures tie, this is as good as `split_points` and several times as fast.
int32_t split_in_order(const Compressed& strong, int32_t* labels);

// For each point, the coarse points that it may interpolate from, in order: itself if it is coarse.
// Those at a distance of two are added only until there are `enough`.
void interpolation_candidates(
    const Compressed& strong, const int32_t* labels, int64_t enough, const NewRows&);

// The `most` candidates with the largest weights. Returns false, and writes nothing, if no point
// has more than that.
template <class T>
bool keep_largest_weights(
    const Compressed& a, const T* values, const Compressed& candidates, int32_t most,
    const NewRows&);

// For each node of `block_size` rows, its strongly coupled nodes, the strongest first, and then
// itself.
template <class T>
void strong_couplings(const Compressed& a, const T* values, int32_t block_size, const NewRows&);

// Groups nodes with their neighbours. Writes each one's aggregate, or -1 for one without any
// neighbour, and returns the count.
int32_t aggregate_nodes(const Compressed& couplings, int32_t* labels);

}  // namespace sparse::cpu
