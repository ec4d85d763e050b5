#include "ops/attention.h"

#include <numbers>

#include "backend/metal/launch.h"

namespace sparse::metal {
namespace {

// STRIP and STRIP_COLUMNS of attention.h.
constexpr int kStrip = 32, kStripColumns = 64;

int32_t float_bits(double value) {
  return std::bit_cast<int32_t>(static_cast<float>(value));
}

// Adds an operand that is read in place, with the strides that STRIP_OF expects.
void add_heads(Launch& launch, const std::string& name, const array& a) {
  const std::string row = name + "_row", head = name + "_head", step = name + "_step";
  launch.strided(name.c_str(), a, {row.c_str(), head.c_str(), step.c_str()});
}

// One int32, which is not zero if the offsets are invalid.
array check_offsets(const Evaluation& in) {
  using namespace attend;
  const array faults = unallocated({1}, mx::int32);
  Launch("attention_check", in.stream)
      .input("offsets", in[kOffsets])
      .input("key_offsets", in[kKeyOffsets])
      .size("groups", in[kOffsets].size() - 1)
      .size("rows", in[kQ].shape(-3))
      .size("key_rows", in[kK].shape(-3))
      .atomic()
      .temporary("faults", faults)
      .run_items(in[kOffsets].size());
  return faults;
}

// A launch with a threadgroup for each strip of the queries, or of the keys.
struct Strips : Launch {
  using Slots = std::initializer_list<std::pair<const char*, int>>;

  Strips(
      const char* kernel, const Evaluation& in, const array& faults, double scale, Slots operands,
      bool by_key = false)
      : Launch(kernel, in.stream, in.batch),
        groups(in[attend::kOffsets].size() - 1),
        rows(in[by_key ? attend::kK : attend::kQ].shape(-3)),
        heads(in[attend::kQ].shape(-2)) {
    using namespace attend;
    constant("T", in[kQ].dtype())
        .input("offsets", in[by_key ? kKeyOffsets : kOffsets])
        .input("other_offsets", in[by_key ? kOffsets : kKeyOffsets])
        .input("faults", faults)
        .size("groups", groups)
        .size("rows", rows)
        .size("heads", heads)
        .size("dim", in[kQ].shape(-1))
        .size("value_dim", in[kV].shape(-1))
        .size("factor_bits", float_bits(scale * std::numbers::log2e));
    for (const auto& [name, slot] : operands) add_heads(*this, name, in[slot]);
  }

  void run_channels(int channels) {
    run(heads * ceil_div(std::max(channels, 1), kStripColumns), rows / kStrip + groups + 2);
  }

  int64_t groups, rows, heads;
};

const KernelFor<Attention> attention_kernel([](const Attention& op, const Evaluation& in) {
  using namespace attend;
  Strips launch(
      "attention_forward", in, check_offsets(in), op.scale, {{"q", kQ}, {"k", kK}, {"v", kV}});
  launch.output("out", in.outputs[0]).output("statistics", in.outputs[1]);
  launch.run_channels(in[kV].shape(-1));
});

// Queries and keys each have a launch of their own, so that nothing is added atomically.
void launch_attention_gradient(const AttentionGradient& op, const Evaluation& in) {
  using namespace attend;
  const int64_t rows = in[kQ].shape(-3), heads = in[kQ].shape(-2);
  const int dim = in[kQ].shape(-1), value_dim = in[kV].shape(-1), g = op.kCotangent;
  const array faults = check_offsets(in), means = batch_of(in.batch, {rows, heads}, mx::float32);
  Launch first("attention_means", in.stream, in.batch);
  add_heads(first, "g", in[g]);
  first.operand("result", in[op.kResult], 3)
      .size("rows", rows)
      .size("heads", heads)
      .size("value_dim", value_dim)
      .temporary("means", means)
      .run_items(rows * heads);

  for (const bool by_key : {false, true}) {
    Strips launch(
        "attention_gradient", in, faults, op.scale,
        {{"a", by_key ? kK : kQ},
         {"b", by_key ? kQ : kK},
         {"c", by_key ? int{kV} : g},
         {"d", by_key ? g : int{kV}}},
        by_key);
    launch.operand("statistics", in[op.kStatistics], 3)
        .operand("means", means, 2)
        .size("by_key", by_key)
        .size("scale_bits", float_bits(op.scale))
        .output("da", in.outputs[by_key])
        .output("dc", by_key ? in.outputs[2] : unallocated({0}, in[kQ].dtype()));
    launch.run_channels(by_key ? std::max(dim, value_dim) : dim);
  }
}

const KernelFor<AttentionGradient> attention_gradient_kernel(
    launch_attention_gradient, always<Layout::stored>, "attention");

const KernelFor<AttentionSum> attention_sum_kernel([](const AttentionSum& op,
                                                      const Evaluation& in) {
  using namespace attend;
  const int factors = (op.given(in).size() - op.kFactors) / 2;
  // q and k stand in for a factor that is left out.
  const int a = factors > 0 ? op.kFactors : int{kQ}, c = factors > 1 ? op.kFactors + 2 : int{kQ};
  Strips launch(
      "attention_sum", in, check_offsets(in), op.scale,
      {{"q", kQ}, {"k", kK}, {"v", kV}, {"a", a}, {"b", a + 1}, {"c", c}, {"d", c + 1}});
  launch.operand("statistics", in[op.kStatistics], 3)
      .size("transposed", op.transposed)
      .size("factors", factors)
      .size("a_width", in[a].shape(-1))
      .size("c_width", in[c].shape(-1))
      .output("out", in.outputs[0]);
  launch.run_channels(in[kV].shape(-1));
});

}  // namespace
}  // namespace sparse::metal
