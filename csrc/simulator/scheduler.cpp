#include "csrc/simulator/scheduler.h"

#include <bit>
#include <cstdlib>
#include <cstring>
#include <map>

#include "codegen/support/numbers.h"
#include "csrc/simulator/fault.h"

namespace tile::sim {
namespace {

Scheduler* running = nullptr;

// "0-31, 64", from ascending numbers.
std::string format_runs(const std::vector<int>& numbers) {
  std::vector<std::string> runs;
  for (size_t first = 0, last = 0; first < numbers.size(); first = ++last) {
    while (last + 1 < numbers.size() && numbers[last + 1] == numbers[last] + 1) ++last;
    runs.push_back(first == last ? cat(numbers[first]) : cat(numbers[first], "-", numbers[last]));
  }
  return join(runs, ", ");
}

}  // namespace

std::string Reason::str() const {
  std::string out = text;
  for (const int64_t number : {first, second}) {
    if (const size_t at = out.find('#'); at != std::string::npos) out.replace(at, 1, cat(number));
  }
  return out;
}

bool Reason::operator==(const Reason& other) const {
  return first == other.first && second == other.second &&
         (text == other.text || std::strcmp(text, other.text) == 0);
}

Scheduler::Scheduler(int threads, int warp_size, int rank, std::mt19937_64& random,
                     std::function<void()> body)
    : warp_size_(warp_size),
      first_stack_(rank * threads),
      random_(random),
      threads_(threads),
      ready_threads_(ceil_div(threads, warp_size)),
      body_(std::move(body)),
      alive_(threads) {
  for (int thread = 0; thread < threads; ++thread) {
    threads_[thread].fiber.start(stack_of(thread), kStackBytes, thread_main);
    wake(thread);
  }
}

bool Scheduler::run(const std::function<bool()>& make_progress) {
  running = this;
  const auto finish_something = [&] {
    return random_below(2) == 0 ? wake_lingering() || make_progress()
                                : make_progress() || wake_lingering();
  };
  bool has_run = false;
  while (alive_ > 0 && (ready_warps_ != 0 || finish_something())) {
    run_ready_threads();
    has_run = true;
  }
  return has_run;
}

void Scheduler::thread_main() {
  Scheduler& self = *running;
  self.guarded([&] { self.body_(); });
  self.threads_[self.current_].has_exited = true;
  --self.alive_;
  self.abandon();
}

void Scheduler::abandon() {
  suspend();
  std::abort();  // Nothing wakes this thread.
}

void Scheduler::sleep(const Reason& reason) {
  threads_[current_].reason = reason;
  suspend();
}

void Scheduler::wake(int thread) {
  ready_threads_[thread / warp_size_] |= uint64_t{1} << (thread % warp_size_);
  ready_warps_ |= uint64_t{1} << (thread / warp_size_);
}

void Scheduler::yield() {
  keep_warp_ = false;
  wake(current_);
  suspend();
}

void Scheduler::linger() {
  lingering_.push_back(current_);
  suspend();
}

int Scheduler::random_bit(uint64_t mask) {
  const int start = static_cast<int>(random_below(std::bit_width(mask)));
  return start + std::countr_zero(mask >> start);
}

void Scheduler::run_ready_threads() {
  while (ready_warps_ != 0) {
    const int warp = random_bit(ready_warps_);
    uint64_t& ready = ready_threads_[warp];
    for (keep_warp_ = true; keep_warp_ && ready != 0;) {
      const int lane_id = random_bit(ready);
      ready &= ~(uint64_t{1} << lane_id);
      current_ = warp * warp_size_ + lane_id;
      main_.switch_to(threads_[current_].fiber);
      if (failure_) report_failure();
    }
    if (ready == 0) ready_warps_ &= ~(uint64_t{1} << warp);
  }
}

bool Scheduler::wake_lingering() {
  if (lingering_.empty()) return false;
  std::swap(lingering_[random_below(lingering_.size())], lingering_.back());
  wake(lingering_.back());
  lingering_.pop_back();
  return true;
}

void Scheduler::report_failure() {
  try {
    std::rethrow_exception(failure_);
  } catch (const SimulatorFault& error) {
    throw error.after("thread ", current_, " ");
  }
}

void Scheduler::report_deadlock() const {
  std::map<std::string, std::vector<int>> by_state;
  for (int thread = 0; thread < threads(); ++thread) {
    const Thread& state = threads_[thread];
    by_state[state.has_exited ? "exited" : "waiting at " + state.reason.str()].push_back(thread);
  }
  fault("deadlock", join(by_state, "", [](const auto& entry) {
          return cat("\n  threads ", format_runs(entry.second), ": ", entry.first);
        }));
}

}  // namespace tile::sim
