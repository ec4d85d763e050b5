#include "backend/cpu/runtime/thread_pool.h"

#include <pthread.h>

#include <algorithm>
#include <atomic>
#include <chrono>
#include <condition_variable>
#include <exception>
#include <mutex>
#include <system_error>
#include <thread>
#include <vector>

#include "backend/cpu/runtime/types.h"

namespace sparse::cpu {
namespace {

// Waking a thread costs about as much as this many multiply-adds on sparse data.
constexpr double kWorkPerThread = 32768;

// Long enough to bridge the gap between two evaluations, too short to show as idle load.
constexpr auto kSpinTime = std::chrono::microseconds(500);

template <class Condition>
bool spin_until(Condition condition) {
  const auto deadline = std::chrono::steady_clock::now() + kSpinTime;
  while (!condition()) {
    if (std::chrono::steady_clock::now() > deadline) return false;
    std::this_thread::yield();
  }
  return true;
}

// One parallel loop. Each worker starts on its own run of tasks, which keeps neighbouring rows in
// one core's cache, and then helps with the others.
class Job {
 public:
  Job(int64_t tasks, int threads, const std::function<void(int64_t, int)>& body)
      : runs_(threads), body_(body) {
    for (int i = 0; i < threads; ++i) {
      runs_[i].next = tasks * i / threads;
      runs_[i].end = tasks * (i + 1) / threads;
    }
  }

  int threads() const { return static_cast<int>(runs_.size()); }

  void work(int worker) noexcept {
    try {
      for (int i = 0; i < threads(); ++i) {
        Run& run = runs_[(worker + i) % threads()];
        for (int64_t task; (task = run.next.fetch_add(1, std::memory_order_relaxed)) < run.end;) {
          body_(task, worker);
        }
      }
    } catch (...) {
      if (!failed_.exchange(true)) error_ = std::current_exception();
    }
  }

  void rethrow() const {
    if (error_) std::rethrow_exception(error_);
  }

 private:
  struct alignas(128) Run {
    std::atomic<int64_t> next;
    int64_t end;
  };
  std::vector<Run> runs_;
  const std::function<void(int64_t, int)>& body_;
  std::atomic<bool> failed_{false};
  std::exception_ptr error_;
};

class Pool {
 public:
  void run(Job& job) {
    if (busy_.exchange(true, std::memory_order_acquire)) return job.work(0);
    start_workers(job.threads() - 1);
    {
      std::lock_guard lock(mutex_);
      job_ = &job;
      ++generation_;
    }
    posted_.notify_all();
    job.work(0);
    {
      // A worker that wakes after this finds no job, so the caller never waits for a sleeper.
      std::lock_guard lock(mutex_);
      job_ = nullptr;
    }
    const auto finished = [this] { return working_ == 0; };
    if (!spin_until(finished)) {
      std::unique_lock lock(mutex_);
      finished_.wait(lock, finished);
    }
    busy_.store(false, std::memory_order_release);
  }

 private:
  void start_workers(int wanted) noexcept {
    try {
      for (; workers_ < wanted; ++workers_) std::thread(&Pool::serve, this, workers_ + 1).detach();
    } catch (const std::exception&) {
      // At the system's limit of threads: those that exist take over the missing ones' runs.
    }
  }

  void serve(int worker) {
    uint64_t seen = 0;
    bool needed = true;
    const auto has_new_job = [&] { return generation_ != seen; };
    for (;;) {
      if (needed) spin_until(has_new_job);
      std::unique_lock lock(mutex_);
      posted_.wait(lock, has_new_job);
      seen = generation_;
      Job* job = job_;
      needed = worker < thread_count();
      if (job == nullptr || worker >= job->threads()) continue;
      ++working_;
      lock.unlock();
      job->work(worker);
      lock.lock();
      if (--working_ == 0) finished_.notify_one();
    }
  }

  std::atomic<bool> busy_{false};
  int workers_ = 0;
  std::mutex mutex_;
  std::condition_variable posted_, finished_;
  Job* job_ = nullptr;
  std::atomic<uint64_t> generation_{0};
  std::atomic<int> working_{0};
};

std::atomic<int> configured_threads{1};

// Never destroyed, as kernels may still run at exit. A forked child has none of the workers and
// perhaps a locked mutex, so it abandons its copy.
Pool* pool = [] {
  pthread_atfork(nullptr, nullptr, [] { pool = new Pool; });
  return new Pool;
}();

}  // namespace

int thread_count() {
  return configured_threads.load(std::memory_order_relaxed);
}

void set_thread_count(int count) {
  configured_threads = std::clamp(count, 1, kMaxThreads);
}

int threads_for(double work) {
  return static_cast<int>(std::clamp<double>(work / kWorkPerThread, 1, thread_count()));
}

void parallel_for(int64_t tasks, int threads, const std::function<void(int64_t, int)>& body) {
  if (threads <= 1 || tasks <= 1) {
    for (int64_t task = 0; task < tasks; ++task) body(task, 0);
    return;
  }
  Job job(tasks, static_cast<int>(std::min<int64_t>(threads, tasks)), body);
  pool->run(job);
  job.rethrow();
}

void parallel_ranges(int64_t size, double cost, const std::function<void(int64_t, int64_t)>& body) {
  const int threads = threads_for(size * cost);
  const int64_t step = std::max<int64_t>(1, ceil_div(size, threads == 1 ? 1 : 8 * threads));
  parallel_for(ceil_div(size, step), threads, [&](int64_t task, int) {
    body(task * step, std::min(size, (task + 1) * step));
  });
}

}  // namespace sparse::cpu
