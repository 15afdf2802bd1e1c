// Parallel loops on XLA's own threads. They nest, and take only the cores that no kernel is using.
#pragma once

#include <atomic>
#include <condition_variable>
#include <deque>
#include <exception>
#include <functional>
#include <memory>
#include <mutex>
#include <numeric>

#include "call.h"
#include "interrupts.h"

namespace jaxclass {

class Threads {
 public:
  Threads(ffi::ThreadPool pool, int64_t run) : pool_(pool), size_(pool.num_threads()), watch_(run) {
    ++busy_;
  }
  Threads(const Threads&) = delete;
  ~Threads() { --busy_; }

  int64_t idle() const { return std::max<int64_t>(size_ - busy_.load(std::memory_order_relaxed), 0); }

  void check_for_interrupt() const { watch_.check(); }

  // The caller works too, and waits only for tasks that have begun. So a full pool cannot deadlock it.
  void each(size_t count, const std::function<void(size_t)>& task) {
    if (count == 1) return task(0);
    auto loop = std::make_shared<Loop>();
    loop->count = count;
    loop->task = [&](size_t index) {
      check_for_interrupt();
      task(index);
    };
    size_t helpers = 0;
    do {
      for (; idle() && loop->next + helpers + 1 < count; ++helpers) recruit(loop);
    } while (loop->run_one());

    std::unique_lock<std::mutex> lock(loop->mutex);
    --busy_;
    loop->all_done.wait(lock, [&] { return loop->done == count; });
    ++busy_;
    if (loop->problem) std::rethrow_exception(loop->problem);
  }

  // `step(index)` does a little of a task, and says whether any is left. The last tasks take turns, so that
  // all cores finish together: five tasks on four cores then take the time of 1.25, and not of 2.
  void each_in_steps(size_t count, const std::function<bool(size_t)>& step) {
    size_t cores = std::max<int64_t>(size_, 1);
    std::deque<size_t> waiting(count);
    std::iota(waiting.begin(), waiting.end(), 0);
    std::mutex mutex;
    each(std::min(count, cores), [&](size_t) {
      std::unique_lock<std::mutex> lock(mutex);
      while (!waiting.empty()) {
        size_t index = waiting.front();
        waiting.pop_front();
        lock.unlock();
        bool has_more = step(index);
        lock.lock();
        if (has_more) waiting.insert(waiting.size() < cores ? waiting.end() : waiting.begin(), index);
      }
    });
  }

 private:
  struct Loop {
    size_t count;
    std::function<void(size_t)> task;
    std::atomic<size_t> next{0};
    std::atomic<bool> failed{false};
    std::mutex mutex;
    std::condition_variable all_done;
    size_t done = 0;
    std::exception_ptr problem;

    bool run_one() {
      size_t index = next++;
      if (index >= count) return false;
      std::exception_ptr caught;
      try {
        if (!failed) task(index);
      } catch (...) {
        caught = std::current_exception();
        failed = true;
      }
      std::lock_guard<std::mutex> lock(mutex);
      if (caught) problem = caught;
      if (++done == count) all_done.notify_one();
      return true;
    }
  };

  void recruit(std::shared_ptr<Loop> loop) {
    ++busy_;
    pool_.Schedule([loop] {
      while (loop->run_one()) continue;
      --busy_;
    });
  }

  static inline std::atomic<int64_t> busy_{0};  // In all calls of this process.
  ffi::ThreadPool pool_;
  int64_t size_;
  interrupts::Watch watch_;
};

}  // namespace jaxclass
