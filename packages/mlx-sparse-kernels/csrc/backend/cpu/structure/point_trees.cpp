#include "backend/cpu/structure/point_trees.h"

#include <algorithm>
#include <cmath>

#include "backend/cpu/runtime/thread_pool.h"

namespace sparse::cpu {
namespace {

// The axis of a split is judged by this many points, so a few outliers seldom decide it.
constexpr int32_t kSampledPoints = 32;

// The points under each child of the root of a tree with that many.
int64_t span_of(int64_t count) {
  int64_t span = kLeafPoints / kChildren;
  while (span * kChildren < count) span *= kChildren;
  return span;
}

constexpr auto by_key_and_row = [](const auto& a, const auto& b) {
  return (a.key < b.key) | ((a.key == b.key) & (a.row < b.row));
};

// std::nth_element, after partitions that take no branch on a key. Where they make little progress,
// the library's guarantee takes over.
template <class Item>
void select_nth(Item* first, Item* nth, Item* last) {
  for (int rounds = 0; last - first > 6 && rounds < 48; ++rounds) {
    Item *a = first + (last - first) / 4, *b = first + (last - first) / 2, *c = b + (a - first);
    if (by_key_and_row(*b, *a)) std::swap(a, b);
    std::swap(*(by_key_and_row(*b, *c) ? b : by_key_and_row(*a, *c) ? c : a), last[-1]);
    const Item pivot = last[-1];
    Item* middle = first;
    for (Item* at = first; at < last - 1; ++at) {
      const Item item = *at;
      *at = *middle, *middle = item;
      middle += by_key_and_row(item, pivot);
    }
    std::swap(*middle, last[-1]);
    if (middle == nth || middle + 1 == nth) return;
    middle < nth ? first = middle + 1 : last = middle;
  }
  std::nth_element(first, nth, last, by_key_and_row);
}

// Writes a node's boxes, after those below it.
void bound_children(const PointTree& tree, int64_t node, int64_t begin, int64_t end, int64_t span) {
  const int64_t axes = tree.axes;
  double* const boxes = tree.nodes + node * node_size(axes);
  // A child that is absent is infinitely far away, and its lowest row follows kNoRow.
  std::fill_n(boxes, node_size(axes), INFINITY);
  for (int64_t i = 0; begin < end; ++i, begin += span) {
    const int64_t count = std::min(span, end - begin);
    const auto bound = [&](int64_t axis, const double* lows, const double* highs, int64_t size) {
      double low = lows[0], high = highs[0];
      for (int64_t j = 1; j < size; ++j)
        low = std::min(low, lows[j]), high = std::max(high, highs[j]);
      boxes[2 * axis * kChildren + i] = low;
      if (axis < axes) boxes[(2 * axis + 1) * kChildren + i] = high;
    };
    if (span == kLeafPoints) {
      const double* run = tree.leaves + begin * (axes + 1);
      for (int64_t axis = 0; axis <= axes; ++axis, run += count) bound(axis, run, run, count);
      continue;
    }
    const int64_t child = node + 1 + i * nodes_in(span), below = span / kChildren;
    bound_children(tree, child, begin, begin + count, below);
    const double* run = tree.nodes + child * node_size(axes);
    for (int64_t axis = 0; axis <= axes; ++axis, run += 2 * kChildren) {
      bound(axis, run, axis < axes ? run + kChildren : run, ceil_div(count, below));
    }
  }
}

template <class T>
T* take(Scratch& scratch, double count) {
  return reinterpret_cast<T*>(scratch.take(count * sizeof(T)));
}

}  // namespace

bool Cloud::is_finite() const {
  bool finite = true;
  for (int32_t row = 0; row < rows; ++row) {
    if (batch_of(row) < 0) continue;
    for (int32_t axis = 0; axis < axes; ++axis) finite &= std::isfinite(at(row, axis));
  }
  return finite;
}

PointTrees::PointTrees(const Cloud& cloud, Scratch& scratch)
    : cloud_(cloud),
      items_(take<Item>(scratch, cloud.rows)),
      ranges_(take<Range>(scratch, cloud.rows)),
      starts_(take<int32_t>(scratch, cloud.rows + 1.0)),
      leaves_(take<double>(scratch, cloud.rows * (cloud.axes + 1.0) + kLeafPoints)),
      nodes_(take<double>(scratch, 1.0 * first_node(cloud.rows) * node_size(cloud.axes))) {}

PointTree PointTrees::operator[](int32_t tree) const {
  const int64_t first = starts_[tree], axes = cloud_.axes;
  const int32_t count = starts_[tree + 1] - first;
  return {
      leaves_ + first * (axes + 1), nodes_ + first_node(first) * node_size(axes), count,
      cloud_.axes, span_of(count)};
}

PointTree PointTrees::find(int32_t batch) const {
  const int32_t* const start = std::partition_point(
      starts_, starts_ + size_, [&](int32_t at) { return cloud_.batch_of(row_at(at)) < batch; });
  const int32_t tree = start - starts_;
  return tree < size_ && batch_of(tree) == batch ? (*this)[tree] : PointTree{};
}

void PointTrees::group_by_batch() {
  const int32_t rows = cloud_.rows;
  for (int32_t row = 0; row < rows; ++row) items_[row] = {1.0 * cloud_.batch_of(row), row};
  if (!std::is_sorted(items_, items_ + rows, by_key_and_row)) {
    std::sort(items_, items_ + rows, by_key_and_row);
  }
  size_ = 0;
  for (int32_t at = 0; at < rows; ++at) {
    const bool is_first = at == 0 || items_[at].key != items_[at - 1].key;
    if (is_first && items_[at].key >= 0) starts_[size_++] = at;
  }
  starts_[size_] = rows;
}

// Of every `step`th point; or -1 if they are all equal.
int32_t PointTrees::widest_axis(Range range, int32_t step) const {
  int32_t widest = -1;
  double most = 0;
  for (int32_t axis = 0; axis < cloud_.axes; ++axis) {
    double low = INFINITY, high = -INFINITY;
    for (int64_t at = range.begin; at < range.end; at += step) {
      const double value = cloud_.at(row_at(at), axis);
      low = std::min(low, value), high = std::max(high, value);
    }
    if (high - low > most) most = high - low, widest = axis;
  }
  return widest;
}

// Divides the range between two halves of its subtrees, and gives the start of the second.
int32_t PointTrees::split(Range range) {
  int32_t axis = widest_axis(range, range.size() / kSampledPoints);
  if (axis < 0) axis = std::max(widest_axis(range, 1), 0);
  for (int32_t at = range.begin; at < range.end; ++at) items_[at].key = cloud_.at(row_at(at), axis);
  const int64_t span = span_of(range.size());
  const int32_t middle = range.begin + ceil_div(range.size(), span) / 2 * span;
  select_nth(items_ + range.begin, items_ + middle, items_ + range.end);
  return middle;
}

void PointTrees::split_into_leaves(Range range) {
  if (range.size() > kLeafPoints) {
    const int32_t middle = split(range);
    split_into_leaves({range.begin, middle});
    return split_into_leaves({middle, range.end});
  }
  double* out = leaves_ + range.begin * (cloud_.axes + int64_t{1});
  for (int32_t axis = 0; axis < cloud_.axes; ++axis) {
    for (int32_t at = range.begin; at < range.end; ++at) *out++ = cloud_.at(row_at(at), axis);
  }
  for (int32_t at = range.begin; at < range.end; ++at) *out++ = row_at(at);
}

void PointTrees::build() {
  group_by_batch();
  const double work = (100.0 + 10.0 * cloud_.axes) * cloud_.rows;
  const int threads = threads_for(work);
  const int32_t grain = std::max(cloud_.rows / (4 * threads), kLeafPoints);
  int32_t count = size_;
  for (int32_t tree = 0; tree < size_; ++tree) ranges_[tree] = {starts_[tree], starts_[tree + 1]};
  // Large ranges are halved in rounds, until there are enough for all threads.
  const auto is_large = [&](Range range) { return range.size() > grain; };
  while (const int32_t large = std::partition(ranges_, ranges_ + count, is_large) - ranges_) {
    parallel_for(large, threads, [&](int64_t i, int) {
      const int32_t middle = split(ranges_[i]);
      ranges_[count + i] = {middle, ranges_[i].end};
      ranges_[i].end = middle;
    });
    count += large;
  }
  parallel_ranges(count, work / (count + 1.0), [&](int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; ++i) split_into_leaves(ranges_[i]);
  });
  std::fill_n(leaves_ + cloud_.rows * (cloud_.axes + int64_t{1}), kLeafPoints, 0.0);
  parallel_ranges(size_, work / 10 / (size_ + 1.0), [&](int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; ++i) {
      const PointTree tree = (*this)[i];
      if (tree.count > kLeafPoints) bound_children(tree, 0, 0, tree.count, tree.span);
    }
  });
}

}  // namespace sparse::cpu
