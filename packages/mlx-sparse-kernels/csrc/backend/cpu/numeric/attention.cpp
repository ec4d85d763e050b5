#include "backend/cpu/numeric/attention.h"

#include <algorithm>
#include <cstring>

#include "backend/cpu/runtime/thread_pool.h"

namespace sparse::cpu {
namespace {

// A task takes, for one head, the pieces of groups that start within this many rows.
constexpr int64_t kSpan = 128;

// One head of one group.
struct Place {
  const AttentionOperands& in;
  int64_t member, head, group;
  int64_t next_head = -1, next_group = -1;  // what the thread is likely to take next, if known

  int64_t queries() const { return in.offsets[group + 1] - in.offsets[group]; }
  int64_t keys() const { return in.key_offsets[group + 1] - in.key_offsets[group]; }

  Rows from_row(const Operand& a, int64_t row) const {
    const int64_t at = row * a.stride(-3) + head * a.stride(-2);
    return {a.member(in.batch, member) + (a.extent(-1) ? at * a.value_size : 0), a.stride(-3)};
  }
  Rows from_query(const Operand& a, int64_t i) const { return from_row(a, in.offsets[group] + i); }
  Rows from_key(const Operand& a, int64_t j) const {
    return from_row(a, in.key_offsets[group] + j);
  }
};

OutputRows writable(Rows rows) {
  return {const_cast<void*>(rows.data), rows.stride};
}

// The rows of these operands for the next head or group, if that is short.
struct Upcoming {
  using Operands = std::initializer_list<const Operand*>;

  Upcoming(const Place& at, Operands by_query, Operands by_key) {
    UpcomingRows* part = parts;
    const Place next{at.in, at.member, at.next_head, at.next_group};
    const auto add = [&](const Operand& a, Rows rows, int64_t count) {
      const int64_t bytes = a.extent(-1) * a.value_size;
      if (count > kAttentionPiece || bytes == 0) return;
      *part++ = {static_cast<const char*>(rows.data), count, rows.stride * a.value_size, bytes};
    };
    if (next.group >= 0 && next.group < at.in.groups) {
      for (const Operand* a : by_key) add(*a, next.from_key(*a, 0), next.keys());
      for (const Operand* a : by_query) add(*a, next.from_query(*a, 0), next.queries());
    }
    part->data = nullptr;
  }

  UpcomingRows parts[9];
};

struct Range {
  int64_t first, count;
};

class Schedule {
 public:
  Schedule(
      const AttentionOperands& in, Scratch& scratch, bool backward, int64_t widths = 0,
      int factors = 0)
      : in_(in),
        heads_(in.q.extent(-2)),
        members_(count_of(in.batch)),
        shared_{
            .dim = in.q.extent(-1),
            .value_dim = in.v.extent(-1),
            .scale = in.scale,
            .held_keys = std::min(kHeldKeys, in.k.extent(-3))},
        threads_(threads_for(work(1.0 * in.q.extent(-3) * in.k.extent(-3)))),
        scratch_(scratch.take_pieces(
            in.kernels.scratch_bytes(shared_, backward, widths, factors), threads_)) {}

  // Checks the offsets, and writes the rows that are in no group. Gives whether to go on.
  bool begin(std::initializer_list<Operand> by_query, std::initializer_list<Operand> by_key) {
    const auto rises = [&](const int32_t* offsets, const Operand& a) {
      const int32_t* end = offsets + in_.groups + 1;
      return offsets[0] >= 0 && end[-1] <= a.extent(-3) && std::is_sorted(offsets, end);
    };
    const bool valid = rises(in_.offsets, in_.q) && rises(in_.key_offsets, in_.k);
    for (const Operand& out : by_query) fill_outside(out, valid ? in_.offsets : nullptr);
    for (const Operand& out : by_key) fill_outside(out, valid ? in_.key_offsets : nullptr);
    if (!valid) return false;
    pairs_ = 0;
    for (Place at{in_, 0, 0, 0}; at.group < in_.groups; ++at.group)
      pairs_ += (at.queries() + 8.0) * (at.keys() + 8.0);
    return true;
  }

  // Whether one head of this group is too much for one call, or for one thread.
  bool is_large(const Place& at) const {
    const double share = 1.0 * at.queries() * at.keys() / (pairs_ * heads_ * members_);
    return at.keys() > kHeldKeys ||
           (threads_ > 1 && share * threads_ > 0.75 && at.queries() > kAttentionPiece);
  }

  // Calls body(place, piece, worker) for each piece of each group's rows under these offsets.
  template <class Body>
  void for_pieces(const int32_t* offsets, Body body) const {
    const int64_t start = offsets[0], spans = ceil_div(offsets[in_.groups] - start, kSpan);
    const int threads = std::min(threads_, threads_for(work(pairs_)));
    // Neighbouring tasks run on one thread, and the heads of a row share cache lines and pages.
    parallel_for(members_ * spans * heads_, threads, [&](int64_t task, int worker) {
      const int64_t begin = start + task / heads_ % spans * kSpan, end = begin + kSpan;
      const int64_t group = std::upper_bound(offsets, offsets + in_.groups, begin) - offsets - 1;
      Place at{in_, task / heads_ / spans, task % heads_, group};
      for (; at.group < in_.groups && offsets[at.group] < end; ++at.group) {
        const bool next_head = offsets[at.group + 1] >= end && at.head + 1 < heads_;
        at.next_head = next_head ? at.head + 1 : offsets[at.group + 1] < end ? at.head : 0;
        at.next_group = next_head ? group + (offsets[group] < begin) : at.group + 1;
        const int64_t base = offsets[at.group], size = offsets[at.group + 1] - base;
        const int64_t first = round_up(std::max<int64_t>(begin - base, 0), kAttentionPiece);
        if (first >= size || base + first >= end) continue;
        body(at, Range{first, std::min(kAttentionPiece, size - first)}, worker);
      }
    });
  }

  AttentionHead head(
      const Place& at, Range queries, Range keys, int worker,
      const Upcoming* upcoming = nullptr) const {
    AttentionHead head = shared_;
    head.upcoming = upcoming ? upcoming->parts : nullptr;
    head.q = at.from_query(in_.q, queries.first);
    head.k = at.from_key(in_.k, keys.first);
    head.v = at.from_key(in_.v, keys.first);
    head.queries = queries.count;
    head.keys = keys.count;
    head.scratch = scratch_[worker];
    return head;
  }

 private:
  // A dense multiply-add costs far less than the sparse one that the pool counts in.
  double work(double pairs) const {
    return pairs * heads_ * members_ * (shared_.dim + shared_.value_dim + 8) / 16;
  }

  // Zeros, or without offsets NaN in every row. All bits set are NaN in each type.
  void fill_outside(const Operand& out, const int32_t* offsets) const {
    const int64_t rows = out.extent(-3), bytes = heads_ * out.extent(-1) * out.value_size;
    const int64_t begin = offsets ? offsets[0] : 0, end = offsets ? offsets[in_.groups] : 0;
    for (int64_t member = 0; member < members_; ++member) {
      char* const to = const_cast<char*>(out.data) + member * rows * bytes;
      std::memset(to, 0, begin * bytes);
      std::memset(to + end * bytes, offsets ? 0 : 0xff, (rows - end) * bytes);
    }
  }

  AttentionOperands in_;
  int64_t heads_, members_;
  AttentionHead shared_;
  int threads_;
  Pieces scratch_;
  double pairs_ = 0;
};

}  // namespace

Task attention(
    const AttentionOperands& in, const Operand& out, const Operand& statistics, Scratch& scratch) {
  return [=, schedule = Schedule(in, scratch, false)]() mutable {
    if (!schedule.begin({out, statistics}, {})) return;
    schedule.for_pieces(in.offsets, [&](const Place& at, Range queries, int worker) {
      const Upcoming upcoming(at, {&in.q, &out}, {&in.k, &in.v});
      in.kernels.forward(
          schedule.head(at, queries, {0, at.keys()}, worker, &upcoming),
          writable(at.from_query(out, queries.first)),
          writable(at.from_query(statistics, queries.first)));
    });
  };
}

// One call makes all three gradients of a group. A large group is cut up twice instead: by queries
// for dq, and by keys for dk and dv. Each sum has the same order either way.
Task attention_gradient(
    const AttentionOperands& in, const Operand& cotangent, const Operand& result,
    const Operand& statistics, const Operand& dq, const Operand& dk, const Operand& dv,
    Scratch& scratch) {
  return [=, schedule = Schedule(in, scratch, true)]() mutable {
    if (!schedule.begin({dq}, {dk, dv})) return;
    const auto run = [&](const Place& at, Range queries, Range keys, bool for_queries,
                         bool for_keys, int worker) {
      const auto by_query = [&](const Operand& a) { return at.from_query(a, queries.first); };
      const auto by_key = [&](const Operand& a) {
        return for_keys ? writable(at.from_key(a, keys.first)) : OutputRows{};
      };
      const Upcoming upcoming(at, {&result, &cotangent, &in.q, &dq}, {&in.k, &in.v, &dk, &dv});
      in.kernels.backward(
          schedule.head(at, queries, keys, worker, &upcoming), by_query(cotangent),
          by_query(result), by_query(statistics),
          for_queries ? writable(by_query(dq)) : OutputRows{}, by_key(dk), by_key(dv));
    };
    schedule.for_pieces(in.offsets, [&](const Place& at, Range queries, int worker) {
      if (schedule.is_large(at)) return run(at, queries, {0, at.keys()}, true, false, worker);
      if (queries.first == 0) run(at, {0, at.queries()}, {0, at.keys()}, true, true, worker);
    });
    schedule.for_pieces(in.key_offsets, [&](const Place& at, Range keys, int worker) {
      if (schedule.is_large(at) || at.queries() == 0)
        run(at, {0, at.queries()}, keys, false, true, worker);
    });
  };
}

Task attention_sum(
    const AttentionOperands& in, const Operand& statistics, bool transposed,
    const std::vector<Operand>& factors, const Operand& out, Scratch& scratch) {
  const int count = factors.size() / 2;
  int64_t widths = 0;
  for (int f = 0; f < count; ++f) widths += factors[2 * f].extent(-1);
  return [=, schedule = Schedule(in, scratch, false, widths, count)]() mutable {
    if (!schedule.begin({out}, {})) return;
    schedule.for_pieces(in.offsets, [&](const Place& at, Range queries, int worker) {
      std::vector<AttentionFactor> pairs;
      for (int f = 0; f < count; ++f) {
        const Operand &left = factors[2 * f], &right = factors[2 * f + 1];
        pairs.push_back(
            {at.from_query(left, queries.first), at.from_key(right, 0), left.extent(-1)});
      }
      in.kernels.sum(
          schedule.head(at, queries, {0, at.keys()}, worker),
          transposed ? at.from_key(statistics, 0) : at.from_query(statistics, queries.first),
          transposed, pairs.data(), count, writable(at.from_query(out, queries.first)));
    });
  };
}

}  // namespace sparse::cpu
