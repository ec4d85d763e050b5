// out = alpha x + beta y, with one thread for each result. Where beta is zero, y may hold anything.
using Number = typename sparse::Wide<T>::type;
const long row = item >> across_bits;
const int column = (tile << across_bits) + (thread_id & ((1 << across_bits) - 1));
if (row >= rows || column >= width) return;

const long at = row * width + column;
const Number first = sparse::times(sparse::read(alpha, column), sparse::read(x, at));
const Number second = sparse::scaled_term(sparse::read(beta, column), sparse::read(y, at));
sparse::write(out, (member * rows + row) * width + column, first + second);
