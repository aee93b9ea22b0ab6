#include "csrc/gpu/gpu_executable.h"

#include <map>
#include <utility>

#include "codegen/support/error.h"
#include "codegen/support/fork_safe_mutex.h"
#include "csrc/gpu_arguments.h"
#include "csrc/stack_memory.h"

namespace tile {
namespace {

using Mutex = ForkSafeMutex<GpuModule>;

constexpr size_t kMostRetired = 256;

// Never destroyed: executables may outlive the static objects.
struct Leftovers {
  std::map<int, std::vector<GpuModule>> retired;  // By device.
  std::vector<GpuModule> captured;
};

Leftovers& leftovers() {
  static Leftovers& all = *new Leftovers;
  return all;
}

}  // namespace

GpuExecutable::GpuExecutable(GpuKernel kernel, int ordinal, GetStream* get_stream,
                             GetCaptureStatus* get_capture_status, int64_t most_blocks)
    : kernel_(std::move(kernel)),
      ordinal_(ordinal),
      get_stream_(get_stream),
      get_capture_status_(get_capture_status),
      most_blocks_(most_blocks) {}

GpuExecutable::~GpuExecutable() {
  if (!module_.handle) return;
  const auto lock = Mutex::lock();
  (was_captured_ ? leftovers().captured : leftovers().retired[ordinal_])
      .push_back(std::move(module_));
}

std::vector<GpuModule> GpuExecutable::take_retired_modules() const {
  if (is_capturing(current_stream())) return {};
  const auto lock = Mutex::lock();
  std::vector<GpuModule>& retired = leftovers().retired[ordinal_];
  if (retired.size() < kMostRetired) return {};
  return std::exchange(retired, {});
}

void GpuExecutable::launch(std::span<const Scalar> arguments) const {
  if (kernel_.table) return launch_merged(arguments, 1, {});
  TILE_CHECK(arguments.size() == kernel_.params.size(), "wrong number of arguments");
  StackMemory memory;
  std::pmr::vector<Scalar> slots(kernel_.host.steps.size(), &memory);
  kernel_.host.run(arguments, slots);
  const int64_t blocks =
      blocks_to_launch(kernel_, slots[kernel_.blocks].as_int(), resident_blocks_, most_blocks_);
  if (blocks == 0) return;

  std::pmr::vector<uint64_t> values(arguments.size(), &memory);
  Launch launch = begin_launch(blocks, memory);
  launch.arguments = arguments;
  launch.slots = slots;
  launch.pointers.reserve(values.size() + kernel_.tensor_maps.size());
  for (size_t i = 0; i < values.size(); ++i) {
    values[i] = argument_bits(arguments[i], kernel_.params[i]);
    launch.pointers.push_back(&values[i]);
  }
  submit(launch);
}

void GpuExecutable::launch_merged(std::span<const Scalar> arguments, size_t count,
                                  std::span<const MemoryRange> tensors) const {
  if (!kernel_.table) return Executable::launch_merged(arguments, count, tensors);
  const auto launch_one = [&](int64_t blocks, void* table) {
    StackMemory memory;
    Launch launch = begin_launch(blocks, memory);
    launch.pointers.push_back(table);
    submit(launch);
  };
  launch_tables(kernel_, *kernel_.table, arguments, count, most_blocks_, launch_one);
}

GpuExecutable::Launch GpuExecutable::begin_launch(int64_t blocks,
                                                  std::pmr::memory_resource& memory) const {
  Launch launch{.blocks = static_cast<unsigned>(blocks),
                .threads = static_cast<unsigned>(kernel_.threads),
                .shared_bytes = static_cast<unsigned>(kernel_.shared_bytes),
                .stream = current_stream(),
                .pointers = std::pmr::vector<void*>(&memory)};
  launch.is_captured = is_capturing(launch.stream);
  if (launch.is_captured) was_captured_ = true;
  return launch;
}

void GpuExecutable::set_resident_blocks(int64_t blocks) {
  TILE_CHECK(blocks > 0, "no block of ", kernel_.name, " fits on an SM");
  resident_blocks_ = blocks;
}

void* GpuExecutable::current_stream() const {
  void* stream = nullptr;
  if (get_stream_(ordinal_, &stream) != 0) {
    throw std::runtime_error("PyTorch could not give its current stream");
  }
  return stream;
}

// The default stream cannot be captured, so most launches need not ask.
bool GpuExecutable::is_capturing(void* stream) const {
  int status = 0;
  return stream && (get_capture_status_(stream, &status) != 0 || status != 0);
}

}  // namespace tile
