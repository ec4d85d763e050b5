// Adds up (chunks, height, width) partial sums in a fixed order, and rounds once.
using Sum = typename sparse::Wide<T>::type;
const long size = long(height) * width;
if (item >= size) return;
sparse::LongSum<Sum> terms = {};
for (int chunk = 0; chunk < chunks; ++chunk) {
  terms = sparse::plus(terms, sparse::read(partials, (member * chunks + chunk) * size + item));
}
sparse::write(out, member* size + item, sparse::value_of(terms));
