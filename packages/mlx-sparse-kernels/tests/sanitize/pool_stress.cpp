// The thread pool under load, for ThreadSanitizer. Bodies write plain memory that the caller then
// reads, so any ordering that the pool lacks shows as a race. With an argument it plants one.
#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <numeric>
#include <random>
#include <stdexcept>
#include <thread>
#include <vector>

#include "backend/cpu/runtime/thread_pool.h"

using namespace sparse::cpu;

namespace {

constexpr int kCallers = 4, kRounds = 2000, kMostThreads = 9;

void require(bool condition, const char* claim) {
  if (condition) return;
  std::fprintf(stderr, "false: %s\n", claim);
  std::_Exit(1);
}

void run_each_task_once(int tasks, int threads, bool nested) {
  std::vector<int> visits(tasks), done_by(threads);
  parallel_for(tasks, threads, [&](int64_t task, int worker) {
    if (nested) run_each_task_once(3, threads, false);
    ++visits[task];
    ++done_by.at(worker);
    // Lets the others in, however few cores there are.
    if (task % 8 == 0) std::this_thread::yield();
  });
  require(visits == std::vector(tasks, 1), "each task ran once");
  require(std::reduce(done_by.begin(), done_by.end()) == tasks, "no two threads share a number");
}

void cover_a_range(int size) {
  std::vector<int> visits(size);
  parallel_ranges(size, 1e5, [&](int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; ++i) ++visits[i];
  });
  require(visits == std::vector(size, 1), "the ranges cover each item once");
}

void throw_from_tasks(int tasks, int threads) {
  try {
    parallel_for(tasks, threads, [](int64_t task, int) {
      std::this_thread::yield();
      if (task % 3 == 0) throw std::bad_alloc();
    });
  } catch (const std::bad_alloc&) {
    return;
  }
  require(tasks == 0, "an exception reaches the caller");
}

void call_at_random(int seed) {
  std::mt19937 random(seed);
  for (int round = 0; round < kRounds; ++round) {
    const int tasks = random() % 64, threads = 1 + random() % kMostThreads;
    switch (random() % 8) {
      case 0:
        set_thread_count(threads);
        break;
      case 1:
        // Long enough for the workers to stop spinning and sleep.
        std::this_thread::sleep_for(std::chrono::microseconds(300));
        break;
      case 2:
        cover_a_range(tasks);
        break;
      case 3:
        throw_from_tasks(tasks, threads);
        break;
      default:
        run_each_task_once(tasks, threads, round % 4 == 0);
    }
  }
}

void plant_a_race() {
  int shared = 0;
  parallel_for(200, 4, [&](int64_t, int) {
    ++shared;
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
  });
}

}  // namespace

int main(int count, char**) {
  if (count > 1) plant_a_race();
  call_at_random(kCallers);
  std::vector<std::thread> callers;
  for (int seed = 0; seed < kCallers; ++seed) callers.emplace_back(call_at_random, seed);
  for (std::thread& caller : callers) caller.join();
}
