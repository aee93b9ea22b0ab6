#include "csrc/simulator/simulator.h"

#include <algorithm>
#include <charconv>
#include <numeric>

#include "codegen/print/c_family/print.h"
#include "codegen/support/fork_safe_mutex.h"
#include "csrc/environment.h"
#include "csrc/gpu_arguments.h"
#include "csrc/simulator/block.h"
#include "csrc/simulator/fiber.h"
#include "csrc/simulator/host_library.h"
#include "csrc/simulator/tensor_map.h"

namespace tile {
namespace {

// What the device's compiler would define, and what tells the shim whose device it is.
std::string macros_of(const Target& target) {
  if (target.dialect != Dialect::Hip) return "";
  return cat("#define TILE_SIMULATOR_AMD\n#define __", target.name, "__ 1\n");
}

// Adds the two functions through which the simulator enters the kernel.
std::string with_entries(const GpuKernel& kernel) {
  std::vector<std::string> arguments;
  const auto add = [&](size_t bytes) {
    arguments.push_back(cat("simulator::Argument<", bytes, ">{at[", arguments.size(), "]}"));
  };
  if (kernel.table) {
    add(kernel.table->bytes);
  } else {
    for (const Type& param : kernel.params) add(argument_bytes(param));
  }
  for (size_t i = 0; i < kernel.tensor_maps.size(); ++i) add(sizeof(sim::TensorMap));
  return cat(kernel.source, "\nstatic_assert(simulator_thread_bound >= ", kernel.threads,
             ", \"the launch has more threads than KERNEL allows\");\n",
             "SIMULATOR_ENTRY simulator_bind(const simulator::Machine* table) { simulator::machine "
             "= *table; }\n",
             "SIMULATOR_ENTRY simulator_run(const void* const* at) { ", kernel.name, "(",
             join(arguments, ", "), "); }\n");
}

uint64_t seed_from_environment() {
  const std::string value = environment_variable("TILE_SIM_SEED");
  if (value.empty()) return 0;
  const std::string_view text = value;
  uint64_t seed = 0;
  const auto [end, error] = std::from_chars(text.begin(), text.end(), seed);
  if (error != std::errc{} || end != text.end()) {
    throw UserError("InvalidConfig", cat("TILE_SIM_SEED is '", text, "', not a whole number"));
  }
  return seed;
}

void check_resources(const GpuKernel& kernel, const Target& target) {
  if (kernel.threads < 1 || kernel.threads > sim::kMaxThreads) {
    sim::fault("a block cannot have ", kernel.threads, " threads");
  }
  if (kernel.cluster < 1 ||
      kernel.cluster > std::min<int64_t>(target.max_cluster, sim::kMaxCluster)) {
    sim::fault("a cluster cannot have ", kernel.cluster, " blocks");
  }
  if (kernel.shared_bytes < 0 || kernel.shared_bytes > target.shared_bytes) {
    sim::fault("a block cannot have ", kernel.shared_bytes, " bytes of shared memory");
  }
  if (kernel.registers * kernel.threads > target.registers) {
    sim::fault(kernel.threads, " threads cannot have ", kernel.registers, " registers each");
  }
}

// The kernel's parameters, as the C types that it takes.
class Parameters {
 public:
  Parameters(const GpuKernel& kernel, std::span<const Scalar> arguments,
             std::span<const Scalar> slots)
      : scalars_(arguments.size()) {
    for (size_t i = 0; i < scalars_.size(); ++i) {
      scalars_[i] = argument_bits(arguments[i], kernel.params[i]);
      addresses_.push_back(&scalars_[i]);
    }
    maps_.reserve(kernel.tensor_maps.size());
    for (const TensorMapSpec& spec : kernel.tensor_maps) {
      addresses_.push_back(&maps_.emplace_back(sim::encode(spec, arguments, slots)));
    }
  }

  const void* const* addresses() const { return addresses_.data(); }

 private:
  std::vector<uint64_t> scalars_;
  std::vector<sim::TensorMap> maps_;
  std::vector<const void*> addresses_;
};

class SimulatedKernel final : public Executable {
 public:
  explicit SimulatedKernel(GpuKernel kernel)
      : kernel_(std::move(kernel)),
        target_(gpu_target(kernel_.arch)),
        library_(macros_of(target_) + with_entries(kernel_)),
        bind_(reinterpret_cast<decltype(bind_)>(library_.symbol("simulator_bind"))),
        run_(reinterpret_cast<decltype(run_)>(library_.symbol("simulator_run"))) {}

  void launch(std::span<const Scalar> arguments) const override { launch_within(arguments, {}); }
  bool checks_bounds() const override { return true; }

  void launch_within(std::span<const Scalar> arguments,
                     std::span<const MemoryRange> tensors) const override {
    launch_merged(arguments, 1, tensors);
  }

  void launch_merged(std::span<const Scalar> arguments, size_t count,
                     std::span<const MemoryRange> tensors) const override {
    TILE_CHECK(arguments.size() == count * kernel_.params.size(), "wrong number of arguments");
    const uint64_t seed = seed_from_environment();
    if (kernel_.follows_addresses) tensors = {};
    try {
      check_resources(kernel_, target_);
      if (kernel_.table) {
        const auto run = [&](int64_t blocks, void* table) {
          run_blocks(blocks, &table, tensors, seed);
        };
        return launch_tables(kernel_, *kernel_.table, arguments, count, INT32_MAX, run);
      }
      for (size_t i = 0; i < count; ++i) run_grid(row_of(arguments, count, i), tensors, seed);
    } catch (const SimulatorFault& error) {
      const std::string where =
          cat("in the simulated kernel ", kernel_.name, " (TILE_SIM_SEED=", seed, "), ");
      if (!error.leaves_tensors) throw error.after(where);
      throw UserError("IndexOutOfBounds",
                      cat(where, error.what(), ". TILE_INTERPRET=1 shows the index and its line"));
    }
  }

 private:
  void run_grid(std::span<const Scalar> arguments, std::span<const MemoryRange> tensors,
                uint64_t seed) const {
    std::vector<Scalar> slots(kernel_.host.steps.size());
    kernel_.host.run(arguments, slots);
    // With few blocks, each takes several tiles and its rings wrap from one to the next.
    const int64_t resident = (2 + static_cast<int64_t>(seed % 2)) * kernel_.cluster;
    const int64_t blocks =
        blocks_to_launch(kernel_, slots.at(kernel_.blocks).as_int(), resident, INT32_MAX);
    if (blocks == 0) return;
    run_blocks(blocks, Parameters(kernel_, arguments, slots).addresses(), tensors, seed);
  }

  void run_blocks(int64_t blocks, const void* const* parameters,
                  std::span<const MemoryRange> tensors, uint64_t seed) const {
    if (blocks % kernel_.cluster != 0) sim::fault(blocks, " blocks are not whole clusters");
    sim::Launch launch{kernel_,
                       target_,
                       static_cast<int>(blocks),
                       sim::GlobalMemory(tensors),
                       std::mt19937_64(seed),
                       [&] { run_(parameters); }};
    std::vector<int> order(blocks / kernel_.cluster);
    std::iota(order.begin(), order.end(), 0);
    std::ranges::shuffle(order, launch.random);

    const auto one_launch = ForkSafeMutex<SimulatedKernel>::lock();
    bind_(&sim::machine());
    for (const int index : order) sim::run_cluster(launch, index);
  }

  GpuKernel kernel_;
  Target target_;
  sim::HostLibrary library_;
  void (*bind_)(const sim::Machine*);
  void (*run_)(const void* const*);
};

}  // namespace

std::unique_ptr<Executable> compile_for_simulator(GpuKernel kernel) {
  if (has_user_assembly(kernel.source)) {
    throw Unsupported("the simulator cannot run inline assembly");
  }
  return std::make_unique<SimulatedKernel>(std::move(kernel));
}

}  // namespace tile
