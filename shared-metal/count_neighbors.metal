// How many neighbours each row has.
if (item >= rows) return;
int count = 0;
for (int tap = 0; tap < tap_count; ++tap) count += neighbors[item * tap_count + tap] >= 0 ? 1 : 0;
out[item] = count;
