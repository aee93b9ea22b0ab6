#pragma once

#include <cstdint>
#include <exception>
#include <functional>
#include <random>
#include <string>
#include <vector>

#include "csrc/simulator/fiber.h"

namespace tile::sim {

// What a thread waits for: text in which each '#' stands for the next number.
struct Reason {
  const char* text = "";
  int64_t first = 0;
  int64_t second = 0;

  std::string str() const;
  bool operator==(const Reason& other) const;
};

// Runs the threads of a block, one at a time. A warp, chosen at random, runs for as long as it can,
// so warps drift as far apart as their barriers allow.
class Scheduler {
 public:
  // Each thread will run `body`. `rank` is the block's place in its cluster.
  Scheduler(int threads, int warp_size, int rank, std::mt19937_64& random,
            std::function<void()> body);

  // Runs until no thread can, and returns whether any did. `make_progress` may finish asynchronous
  // work; it returns false if there is none. Throws the first fault.
  bool run(const std::function<bool()>& make_progress);
  [[noreturn]] void report_deadlock() const;

  bool is_done() const { return alive_ == 0; }
  std::byte* stack_of(int thread) const { return stack_at(first_stack_ + thread); }

  int threads() const { return static_cast<int>(threads_.size()); }
  int warp_size() const { return warp_size_; }
  int current() const { return current_; }
  bool has_exited(int thread) const { return threads_[thread].has_exited; }
  size_t random_below(size_t count) { return random_() % count; }

  // The current thread stops until it is woken.
  void sleep(const Reason& reason);
  void wake(int thread);
  // The current thread gives another warp a chance.
  void yield();
  // The current thread stops until no other can run: how its asynchronous work finishes late.
  void linger();

  // Calls `function` in the current thread. An exception ends the block, with no unwinding through
  // the kernel's frames; so a thread must own nothing while it is stopped.
  template <class Function>
  auto guarded(Function function) {
    try {
      return function();
    } catch (...) {
      failure_ = std::current_exception();
    }
    abandon();
  }

 private:
  struct Thread {
    Fiber fiber;
    Reason reason;
    bool has_exited = false;
  };

  static void thread_main();
  void suspend() { threads_[current_].fiber.switch_to(main_); }
  [[noreturn]] void abandon();
  int random_bit(uint64_t mask);
  void run_ready_threads();
  bool wake_lingering();
  [[noreturn]] void report_failure();

  int warp_size_;
  int first_stack_;
  std::mt19937_64& random_;
  std::vector<Thread> threads_;
  std::vector<uint64_t> ready_threads_;  // For each warp.
  uint64_t ready_warps_ = 0;
  std::vector<int> lingering_;
  Fiber main_;
  std::function<void()> body_;
  std::exception_ptr failure_;
  int current_ = 0;
  int alive_;
  bool keep_warp_ = false;
};

}  // namespace tile::sim
