// From the sums of x - center and of its square: each channel's mean of x - center, its variance
// plus eps, and its running statistics, which move only for a batch of at least two rows.
if (item >= width) return;
const int count = max(has_active != 0 ? min(active[0], rows) : rows, 1);
const float offset = sums[item] / float(count);
float variance = sums[width + item] / float(count) - offset * offset;
if (variance < 0.0f) variance = 0.0f;  // not max, which would drop NaN
offsets[item] = offset;
squares[item] = variance + settings[0];

const float rate = count > 1 ? settings[1] : 0.0f;
const float mean = has_running_mean != 0 ? running_mean[item] : 0.0f;
const float spread = has_running_variance != 0 ? running_variance[item] : 0.0f;
means[item] = mean + rate * ((has_center != 0 ? center[item] : 0.0f) + offset - mean);
variances[item] = spread + rate * (variance * float(count) / float(max(count - 1, 1)) - spread);
