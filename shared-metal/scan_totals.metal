// The sum of each chunk of `span` counts. scan follows.
SHARED_ARRAY int totals[THREADS / 32];
const long end = min((block + 1) * span, long(size));
int sum = 0;
for (long i = block * span + thread_id; i < end; i += THREADS) sum += counts[i];
const int total = sparse::group_prefix(sum, totals, simd_id, lane).total;
if (thread_id == 0) out[block] = total;
