#include "ops/batch_norm.h"

#include "backend/cpu/launch.h"

namespace sparse::cpu {
namespace {

// One channel of the operands and outputs.
template <class T>
struct NormChannel {
  // An operand that was left out gives `otherwise`.
  T read(int slot, T otherwise = 0) const { return in[slot] ? in[slot][at] : otherwise; }
  T second_row(int slot) const { return in[slot][width + at]; }
  void write(int output, T value) const { out[output][at] = value; }

  T eps() const { return in[norm::kSettings][0]; }
  T momentum() const { return in[norm::kSettings][1]; }
  T rows() const { return std::max<T>(count, 1); }

  std::array<const T*, norm::kActive> in{};
  std::array<T*, 4> out{};
  int64_t width, at;
  T count;
};

template <class Compute>
Task for_each_channel(Launch& in, Compute compute) {
  const auto plan = [&]<class T>(T) -> Task {
    NormChannel<T> first{};
    for (int slot = norm::kSums; slot < norm::kActive; ++slot) {
      first.in[slot] =
          reinterpret_cast<const T*>(in.operand(slot, slot < norm::kCenter ? 2 : 1).data);
    }
    for (size_t i = 0; i < in.call.outputs.size(); ++i) first.out[i] = in.output<T>(i);
    first.width = in.call.outputs[0].size();
    const int32_t rows = in.call[norm::kRows].shape(0);
    const int32_t* active = in.call.operands[norm::kActive] ? in.indices(norm::kActive) : nullptr;
    return [=] {
      NormChannel<T> channel = first;
      channel.count = active ? std::clamp(*active, 0, rows) : rows;
      for (; channel.at < channel.width; ++channel.at) compute(channel);
    };
  };
  return in.call.outputs[0].dtype() == mx::float64 ? plan(double{}) : plan(float{});
}

Task plan_norm_statistics(const BatchNormStatistics&, Launch& in) {
  return for_each_channel(in, []<class T>(const NormChannel<T>& c) {
    const T offset = c.read(norm::kSums) / c.rows();
    // NaN passes through std::max.
    const T variance = std::max<T>(c.second_row(norm::kSums) / c.rows() - offset * offset, 0);
    c.write(0, offset);
    c.write(1, variance + c.eps());
    const T step = c.count > 1 ? c.momentum() : 0;
    const T mean = c.read(norm::kRunningMean), spread = c.read(norm::kRunningVariance);
    c.write(2, mean + step * (c.read(norm::kCenter) + offset - mean));
    c.write(3, spread + step * (variance * c.count / std::max<T>(c.count - 1, 1) - spread));
  });
}

Task plan_norm_factors(const BatchNormFactors&, Launch& in) {
  return for_each_channel(in, []<class T>(const NormChannel<T>& c) {
    const T scale = c.read(norm::kInverse) * c.read(norm::kWeight, 1);
    c.write(0, scale);
    c.write(1, c.read(norm::kBias) - c.read(norm::kOffset) * scale);
  });
}

Task plan_norm_slopes(const BatchNormSlopes&, Launch& in) {
  return for_each_channel(in, []<class T>(const NormChannel<T>& c) {
    const T offset = c.read(norm::kOffset), inverse = c.read(norm::kInverse);
    const T share = inverse * c.read(norm::kWeight, 1) / c.rows();
    const T dbias = c.read(norm::kSums);
    const T dweight = inverse * (c.second_row(norm::kSums) - offset * dbias);
    const T slope = -share * inverse * dweight;
    c.write(0, slope);
    c.write(1, -share * dbias - slope * offset);
    c.write(2, dweight);
    c.write(3, dbias);
  });
}

const KernelFor<BatchNormStatistics> norm_statistics_kernel(plan_norm_statistics);
const KernelFor<BatchNormFactors> norm_factors_kernel(plan_norm_factors);
const KernelFor<BatchNormSlopes> norm_slopes_kernel(plan_norm_slopes);

}  // namespace
}  // namespace sparse::cpu
