#include "csrc/cpu/cpu.h"

#include <sys/mman.h>
#include <torch/csrc/stable/c/shim.h>

#include <algorithm>
#include <atomic>
#include <cstdlib>
#include <optional>

#include "codegen/cpu/llvm/jit.h"
#include "codegen/cpu/lower/lower_cpu.h"
#include "codegen/support/located_error.h"
#include "csrc/cache/build_id.h"
#include "csrc/cpu/flush_to_zero.h"
#include "csrc/cpu/program_queue.h"
#include "csrc/environment.h"
#include "csrc/out_of_memory.h"

namespace tile {
namespace {

// Waking a thread pays only for about this many operations on single elements.
constexpr double kWorkPerThread = 1 << 16;
constexpr int64_t kMostScratchBytes = int64_t{4} << 30;

int64_t max_vector_bytes() {
  const std::string text = environment_variable("TILE_CPU_VECTOR_BYTES");
  if (text.empty()) return 64;
  if (text == "16" || text == "32" || text == "64") return std::stoi(text);
  throw UserError("InvalidConfig",
                  cat("TILE_CPU_VECTOR_BYTES is '", text, "', but must be 16, 32 or 64"));
}

// A huge page spreads evenly over a cache's sets, and takes one entry of the TLB.
std::shared_ptr<void> allocate_scratch(int64_t bytes) {
  constexpr int64_t kHugePage = 2 << 20;
  const bool is_huge = bytes >= kHugePage / 8 && bytes <= 2 * kHugePage;
  const int64_t alignment = is_huge ? kHugePage : kScratchAlignment;
  const int64_t size = round_up(bytes, alignment);
  // Left uninitialised, the pages behind lanes that are never live cost nothing.
  void* memory = std::aligned_alloc(alignment, size);
  if (memory && is_huge) madvise(memory, size, MADV_HUGEPAGE);
  return {memory, &std::free};
}

// The calling thread's scratch memory. Null if there is not enough.
std::shared_ptr<void> thread_scratch(int64_t bytes) {
  // More is not kept for the next launch: a process with a huge mapping cannot fork.
  constexpr int64_t kMostKept = int64_t{64} << 20;
  thread_local std::shared_ptr<void> kept;
  thread_local int64_t capacity = 0;
  if (kept && capacity >= bytes) return kept;
  const int64_t size = round_up(bytes + 1, kScratchAlignment);
  std::shared_ptr<void> memory = allocate_scratch(size);
  if (size <= kMostKept) {
    kept = memory;
    capacity = size;
  }
  return memory;
}

template <class Task>
void in_parallel(int64_t workers, Task task) {
  const ParallelFunc each = [](int64_t begin, int64_t /*end*/, void* context) {
    (*static_cast<Task*>(context))(begin);
  };
  TILE_CHECK(torch_parallel_for(0, workers, 1, each, &task) == 0, "PyTorch's thread pool failed");
}

class CpuExecutable final : public Executable {
 public:
  explicit CpuExecutable(const CpuKernel& kernel)
      : kernel_(kernel.object),
        scratch_bytes_(kernel.scratch_bytes),
        work_(static_cast<double>(kernel.work)),
        flushes_denormals_(kernel.flushes_denormals) {
    for (const auto& [message, file, line] : kernel.assertions) {
      failures_.emplace_back(UserError("DeviceAssertionError", message, {0, line}), file);
    }
  }

  void launch(std::span<const Scalar> arguments) const override {
    const std::shared_ptr<void> scratch = own_scratch();
    share_out(count_programs(arguments, scratch.get()), scratch.get(),
              [&](void* memory, int64_t begin, int64_t end) {
                return run(arguments, memory, begin, end);
              });
  }

  // The programs of all go into one queue, so the threads wake once and small launches fill gaps.
  void launch_merged(std::span<const Scalar> arguments, size_t count,
                     std::span<const MemoryRange> /*tensors*/) const override {
    const std::shared_ptr<void> scratch = own_scratch();
    Ints firsts(count + 1);
    for (size_t i = 0; i < count; ++i) {
      firsts[i + 1] = firsts[i] + count_programs(row_of(arguments, count, i), scratch.get());
    }
    share_out(firsts.back(), scratch.get(), [&](void* memory, int64_t begin, int64_t end) {
      int64_t outcome = 0;
      size_t i = std::ranges::upper_bound(firsts, begin) - firsts.begin() - 1;
      for (; firsts[i] < end && outcome >= 0; ++i) {
        outcome = run(row_of(arguments, count, i), memory, std::max(begin, firsts[i]) - firsts[i],
                      std::min(end, firsts[i + 1]) - firsts[i]);
      }
      return outcome;
    });
  }

 private:
  std::shared_ptr<void> own_scratch() const {
    if (std::shared_ptr<void> scratch = thread_scratch(scratch_bytes_)) return scratch;
    throw OutOfMemory(
        cat("A kernel could not allocate the ", scratch_bytes_,
            " bytes that its tiles need. Free some memory, or lower its block sizes."));
  }

  int64_t count_programs(std::span<const Scalar> arguments, void* scratch) const {
    return checked(kernel_.run(arguments.data(), scratch, 0, 0));
  }

  // `run_range(scratch, begin, end)` runs some of the programs, and gives what `run` does.
  template <class RunRange>
  void share_out(int64_t programs, void* scratch, const RunRange& run_range) const {
    const int64_t workers = workers_for(programs);
    if (workers <= 1) {
      checked(run_range(scratch, 0, programs));
      return;
    }
    ProgramQueue queue(programs, workers);
    std::atomic<int64_t> failure = 0;
    const auto drain = [&](int64_t worker) {
      if (const std::shared_ptr<void> own = thread_scratch(scratch_bytes_)) {
        queue.drain(worker, [&](int64_t begin, int64_t end) {
          if (failure.load(std::memory_order_relaxed) < 0) return;
          const int64_t outcome = run_range(own.get(), begin, end);
          if (outcome < 0) failure = outcome;
        });
      }
    };
    in_parallel(workers, drain);
    drain(0);  // Finds nothing, unless no thread of the pool could get its scratch memory.
    checked(failure);
  }

  int64_t run(std::span<const Scalar> arguments, void* scratch, int64_t begin, int64_t end) const {
    std::optional<FlushToZero> flushing;
    if (flushes_denormals_) flushing.emplace();
    return kernel_.run(arguments.data(), scratch, begin, end);
  }

  int64_t checked(int64_t outcome) const {
    if (outcome < 0) throw LocatedError(failures_.at(~outcome));
    return outcome;
  }

  int64_t workers_for(int64_t programs) const {
    const double worthwhile = static_cast<double>(programs) * std::min(1.0, work_ / kWorkPerThread);
    uint32_t threads = 1;
    if (worthwhile >= 2) torch_get_num_threads(&threads);
    return static_cast<int64_t>(std::min<double>(threads, worthwhile));
  }

  LoadedKernel kernel_;
  int64_t scratch_bytes_;
  double work_;
  bool flushes_denormals_;
  std::vector<LocatedError> failures_;  // One for each assert.
};

Function lower(const Function& traced, const Config& config, Target target,
               const PassObserver& observer) {
  target.cpu_threads = 1;  // The code serves any number of threads.
  return lower_for_cpu(specialize(traced, config, target, observer), config, target, observer);
}

}  // namespace

Target cpu_target(int threads) {
  Target target = host_target(max_vector_bytes());
  target.cpu_threads = threads;
  return target;
}

CpuKernel compile_for_cpu(const Function& traced, const Config& config, const Target& target,
                          const PassObserver& observer) {
  const Function low = lower(traced, config, target, observer);
  if (const int64_t bytes = low.attributes.integer("scratch_bytes"); bytes > kMostScratchBytes) {
    throw UserError("InvalidConfig",
                    cat("The tiles of one thread need ", bytes, " bytes, and the limit is ",
                        kMostScratchBytes >> 30, " GiB. Lower the block sizes."),
                    traced.body->last()->location);
  }
  CpuKernel kernel{.object = compile_object(low, target),
                   .params = traced.params().size(),
                   .scratch_bytes = low.attributes.integer("scratch_bytes"),
                   .work = low.attributes.integer("work"),
                   .flushes_denormals = low.attributes.flag("fast_math")};
  for (const Op* op : find_all(*low.body, OpKind::Assert)) {
    kernel.assertions.push_back(
        {op->attributes.text("message"), low.file_of(op->location), op->location.line});
  }
  return kernel;
}

std::string cpu_source(const Function& traced, const Config& config, const Target& target,
                       const PassObserver& observer) {
  return llvm_text(lower(traced, config, target, observer), target);
}

const std::string& cpu_compiler_id() {
  static const std::string id =
      cat(build_id(reinterpret_cast<const void*>(&compile_object)), join(host_features(), " "));
  return id;
}

std::unique_ptr<Executable> load_cpu(const CpuKernel& kernel) {
  return std::make_unique<CpuExecutable>(kernel);
}

}  // namespace tile
