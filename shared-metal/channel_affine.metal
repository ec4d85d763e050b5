// out = (x - center) * scale + shift + other, with one thread for each result. It is zero in
// padding rows, where the gate is at most zero, and with `rectify` where it would be negative.
const long row = item >> across_bits;
const int channel = (tile << across_bits) + (thread_id & ((1 << across_bits) - 1));
if (row >= rows || channel >= width) return;

const long at = row * width + channel;
float y = 0.0f;
if (has_active == 0 || row < active[0]) {
  y = sparse::read(x, at);
  if (has_center != 0) y -= center[channel];
  if (has_scale != 0) y *= scale[channel];
  if (has_shift != 0) y += shift[channel];
  if (has_other != 0) y += sparse::read(other, at);
  // Both comparisons are false for NaN, which therefore passes.
  if (has_gate != 0 && sparse::read(gate, at) <= 0.0f) y = 0.0f;
  if (rectify != 0 && y <= 0.0f) y = 0.0f;
}
sparse::write(out, at, y);
