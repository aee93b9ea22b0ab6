#include "csrc/gpu/gpu_executable.h"

#include <bit>
#include <map>
#include <utility>

#include "codegen/support/error.h"
#include "codegen/support/fork_safe_mutex.h"
#include "csrc/grid_limit.h"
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

// The driver reads as many low bytes as the param has.
uint64_t argument_bits(Scalar value, const Type& type) {
  static_assert(std::endian::native == std::endian::little);
  if (type.is_scalar() && type.dtype == DType::F32) {
    return std::bit_cast<uint32_t>(static_cast<float>(value.as_float()));
  }
  return value.bits;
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
  TILE_CHECK(arguments.size() == kernel_.params.size(), "wrong number of arguments");
  StackMemory memory;
  std::pmr::vector<Scalar> slots(kernel_.host.steps.size(), &memory);
  kernel_.host.run(arguments, slots);
  const int64_t blocks =
      blocks_to_launch(kernel_, slots[kernel_.blocks].as_int(), resident_blocks_, most_blocks_);
  if (blocks == 0) return;

  std::pmr::vector<uint64_t> values(arguments.size(), &memory);
  Launch launch{.blocks = static_cast<unsigned>(blocks),
                .threads = static_cast<unsigned>(kernel_.threads),
                .shared_bytes = static_cast<unsigned>(kernel_.shared_bytes),
                .stream = current_stream(),
                .arguments = arguments,
                .slots = slots,
                .pointers = std::pmr::vector<void*>(&memory)};
  launch.pointers.reserve(values.size() + kernel_.tensor_maps.size());
  for (size_t i = 0; i < values.size(); ++i) {
    values[i] = argument_bits(arguments[i], kernel_.params[i]);
    launch.pointers.push_back(&values[i]);
  }
  launch.is_captured = is_capturing(launch.stream);
  if (launch.is_captured) was_captured_ = true;
  submit(launch);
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
