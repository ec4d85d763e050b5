// The one pool that every CPU kernel runs on.
#pragma once

#include <cstdint>
#include <functional>

namespace sparse::cpu {

constexpr int kMaxThreads = 1024;

int thread_count();
void set_thread_count(int count);

// How many threads are worth waking for about this many multiply-adds.
int threads_for(double work);

// Calls body(task, worker) once for each task, with worker < threads. The caller works too. If the
// pool is busy, as in a nested call, the caller does it all. Rethrows an exception of the body.
void parallel_for(int64_t tasks, int threads, const std::function<void(int64_t, int)>& body);

// Calls body(begin, end) on pieces of [0, size), where an item costs about `cost` multiply-adds.
void parallel_ranges(int64_t size, double cost, const std::function<void(int64_t, int64_t)>& body);

}  // namespace sparse::cpu
