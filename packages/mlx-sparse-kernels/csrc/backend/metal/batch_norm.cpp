#include "ops/batch_norm.h"

#include "backend/metal/launch.h"

namespace sparse::metal {
namespace {

Launch on_vectors(const char* kernel, const Evaluation& in) {
  return Launch(kernel, in.stream)
      .input("sums", in[norm::kSums])
      .input("active", in.operands[norm::kActive], mx::int32)
      .size("rows", in[norm::kRows].shape(0))
      .size("width", in[norm::kSums].shape(1));
}

void launch_norm_statistics(const BatchNormStatistics&, const Evaluation& in) {
  on_vectors("batch_norm_statistics", in)
      .input("settings", in[norm::kSettings])
      .input("center", in.operands[norm::kCenter], mx::float32)
      .input("running_mean", in.operands[norm::kRunningMean], mx::float32)
      .input("running_variance", in.operands[norm::kRunningVariance], mx::float32)
      .output("offsets", in.outputs[0])
      .output("squares", in.outputs[1])
      .output("means", in.outputs[2])
      .output("variances", in.outputs[3])
      .run_items(in.outputs[0].size());
}

void launch_norm_factors(const BatchNormFactors&, const Evaluation& in) {
  Launch("batch_norm_factors", in.stream)
      .input("offsets", in[norm::kOffset])
      .input("inverses", in[norm::kInverse])
      .input("weight", in.operands[norm::kWeight], mx::float32)
      .input("bias", in.operands[norm::kBias], mx::float32)
      .size("width", in.outputs[0].size())
      .output("scales", in.outputs[0])
      .output("shifts", in.outputs[1])
      .run_items(in.outputs[0].size());
}

void launch_norm_slopes(const BatchNormSlopes&, const Evaluation& in) {
  on_vectors("batch_norm_slopes", in)
      .input("offsets", in[norm::kOffset])
      .input("inverses", in[norm::kInverse])
      .input("weight", in.operands[norm::kWeight], mx::float32)
      .output("slopes", in.outputs[0])
      .output("intercepts", in.outputs[1])
      .output("dweights", in.outputs[2])
      .output("dbiases", in.outputs[3])
      .run_items(in.outputs[0].size());
}

constexpr ChooseLayout kNoPattern = always<Layout::stored>;
const KernelFor<BatchNormStatistics> norm_statistics_kernel(
    launch_norm_statistics, kNoPattern, "batch_norm");
const KernelFor<BatchNormFactors> norm_factors_kernel(
    launch_norm_factors, kNoPattern, "batch_norm");
const KernelFor<BatchNormSlopes> norm_slopes_kernel(launch_norm_slopes, kNoPattern, "batch_norm");

}  // namespace
}  // namespace sparse::metal
