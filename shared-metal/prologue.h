// Starts the body of every kernel. A threadgroup has THREADS threads, and its place in the grid is
// a tile of columns, a block of rows and a member of the batch. The launcher then declares each of
// the kernel's sizes as an int, and moves each batched input to this member.
const int thread_id = int(thread_index_in_threadgroup);
const int lane = int(thread_index_in_simdgroup);
const int simd_id = int(simdgroup_index_in_threadgroup);
const int tile = int(threadgroup_position_in_grid.x);
const long block = long(threadgroup_position_in_grid.y);
const long member = long(threadgroup_position_in_grid.z);
// For kernels with one thread to an item.
const long item = block * THREADS + thread_id;
