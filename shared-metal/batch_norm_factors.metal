// Each channel's scale and shift of x - center.
if (item >= width) return;
const float scale = inverses[item] * (has_weight != 0 ? weight[item] : 1.0f);
scales[item] = scale;
shifts[item] = (has_bias != 0 ? bias[item] : 0.0f) - offsets[item] * scale;
