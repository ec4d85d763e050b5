// out[i] is the sum of the counts before i, for i from 0 to `size`. Each threadgroup adds up the
// totals of the earlier chunks for itself, so that none waits for another.
SHARED_ARRAY int totals[THREADS / 32];
int earlier = 0;
for (long i = thread_id; i < block; i += THREADS) earlier += chunk_totals[i];
int carried = sparse::group_prefix(earlier, totals, simd_id, lane).total;

const long end = min((block + 1) * span, long(size) + 1);
for (long first = block * span; first < end; first += THREADS) {
  const long i = first + thread_id;
  const sparse::Prefix prefix =
      sparse::group_prefix(i < size ? counts[i] : 0, totals, simd_id, lane);
  if (i < end) out[i] = carried + prefix.before;
  carried += prefix.total;
}
