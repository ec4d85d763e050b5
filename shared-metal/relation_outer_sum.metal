// Adds up the chunks of one tap in a fixed order, and rounds once.
using Sum = typename sparse::Wide<T>::type;
const long weight = long(tile) * THREADS + thread_id;
if (weight >= weights) return;
const int tap = int(block), count = (plan[tap + 1] - plan[tap] + span - 1) / span;
const long first = member * chunks + sparse::first_chunk(plan, tap, span);
sparse::LongSum<Sum> terms = {};
for (int chunk = 0; chunk < count; ++chunk) {
  terms = sparse::plus(terms, sparse::read(partials, (first + chunk) * weights + weight));
}
sparse::write(out, (member * tap_count + tap) * weights + weight, sparse::value_of(terms));
