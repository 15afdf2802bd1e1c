// Python acts on Ctrl-C only between its own steps, so kernels hear the signal first, and end their run.
#pragma once

#include <signal.h>

#include <atomic>
#include <chrono>
#include <cstdint>
#include <mutex>

namespace jaxclass::interrupts {

struct Interrupted {};

inline std::atomic<uint32_t> heard{0};
inline std::atomic<void (*)(int)> pythons_handler{nullptr};

inline void on_signal(int number) {
  ++heard;
  pythons_handler.load()(number);
}

// Until Python next sets a handler, which replaces ours.
inline void listen() {
  static std::mutex one_at_a_time;
  std::lock_guard<std::mutex> lock(one_at_a_time);
  struct sigaction action;
  if (sigaction(SIGINT, nullptr, &action) != 0 || (action.sa_flags & SA_SIGINFO)) return;
  auto handler = action.sa_handler;
  if (handler == on_signal || handler == SIG_DFL || handler == SIG_IGN) return;
  pythons_handler = handler;
  action.sa_handler = on_signal;
  sigaction(SIGINT, &action, nullptr);
}

// One call's watch for the signal. A compiled loop makes many calls in one run, so a signal that came since
// the run's last call counts too. XLA may give a later run the same number, so that call must be recent.
class Watch {
 public:
  explicit Watch(int64_t run) : run_(run), last_(last_calls_[uint64_t(run) % kRuns]) {
    std::lock_guard<std::mutex> lock(mutex_);
    bool goes_on = last_.run == run && Clock::now() - last_.ended < std::chrono::seconds(1);
    heard_before_ = goes_on ? last_.heard_before : heard.load();
  }
  Watch(const Watch&) = delete;

  ~Watch() {
    std::lock_guard<std::mutex> lock(mutex_);
    last_ = {run_, Clock::now(), heard_before_};
  }

  void check() const {
    if (heard.load(std::memory_order_relaxed) != heard_before_) throw Interrupted();
  }

 private:
  using Clock = std::chrono::steady_clock;
  struct LastCall {
    int64_t run;
    Clock::time_point ended;
    uint32_t heard_before;
  };

  static constexpr size_t kRuns = 1021;
  static inline LastCall last_calls_[kRuns];
  static inline std::mutex mutex_;
  int64_t run_;
  LastCall& last_;
  uint32_t heard_before_;
};

}  // namespace jaxclass::interrupts
