// From the sums of g and of g * (x - center): the gradients of each channel's weight and bias, and
// the terms of dx = scale * g + slope * (x - center) + intercept.
if (item >= width) return;
const int count = max(has_active != 0 ? min(active[0], rows) : rows, 1);
const float offset = offsets[item], inverse = inverses[item];
const float share = inverse * (has_weight != 0 ? weight[item] : 1.0f) / float(count);
const float dbias = sums[item];
const float dweight = inverse * (sums[width + item] - offset * dbias);
const float slope = -share * inverse * dweight;
slopes[item] = slope;
intercepts[item] = -share * dbias - slope * offset;
dweights[item] = dweight;
dbiases[item] = dbias;
