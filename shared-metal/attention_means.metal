// For each query and head, cotangent . result, which is the weighted mean of cotangent . v.
if (item >= long(rows) * heads) return;
const long from = item / heads * g_row + item % heads * g_head;
float sum = 0.0f;
for (int c = 0; c < value_dim; ++c) {
  sum += sparse::read(g, from + long(c) * g_step) * sparse::read(result, item * value_dim + c);
}
means[member * rows * heads + item] = sum;
