#include "csrc/cuda/cuda_executable.h"

#include <algorithm>
#include <bit>
#include <limits>

#include "codegen/support/error.h"
#include "csrc/cuda/tensor_map.h"
#include "csrc/stack_memory.h"

namespace tile {
namespace {

// Makes a context current, and leaves the thread's current device as it found it.
class ContextScope {
 public:
  ContextScope(const Driver& driver, void* context) : driver_(driver) {
    void* current = nullptr;
    driver.check(driver.cuCtxGetCurrent(&current), "give the current context");
    if (current == context) return;
    driver.check(driver.cuCtxPushCurrent_v2(context), "enter the device's context");
    pushed_ = context;
  }
  ~ContextScope() {
    if (pushed_) driver_.cuCtxPopCurrent_v2(&pushed_);
  }
  ContextScope(const ContextScope&) = delete;
  ContextScope& operator=(const ContextScope&) = delete;

 private:
  const Driver& driver_;
  void* pushed_ = nullptr;
};

// The driver reads as many low bytes as the param has.
uint64_t argument_bits(Scalar value, const Type& type) {
  static_assert(std::endian::native == std::endian::little);
  if (type.is_scalar() && type.dtype == DType::F32) {
    return std::bit_cast<uint32_t>(static_cast<float>(value.as_float()));
  }
  return value.bits;
}

// The module is never unloaded: a queued launch or a captured graph may still need it.
class CudaExecutable final : public Executable {
 public:
  CudaExecutable(const Driver& driver, GpuKernel kernel, const std::string& cubin, int ordinal)
      : driver_(driver), kernel_(std::move(kernel)), ordinal_(ordinal) {
    int device = 0;
    driver.check(driver.cuDriverGetVersion(&driver_version_), "give its version");
    driver.check(driver.cuDeviceGet(&device, ordinal), "find the device");
    driver.check(driver.cuDevicePrimaryCtxRetain(&context_, device), "open the device's context");
    const ContextScope scope(driver, context_);
    void* module = nullptr;
    driver.check(driver.cuModuleLoadData(&module, cubin.data()), cat("load ", kernel_.name));
    driver.check(driver.cuModuleGetFunction(&function_, module, kernel_.name.c_str()),
                 cat("find ", kernel_.name));
    driver.check(driver.cuFuncSetAttribute(function_, Driver::kMaxDynamicSharedBytes,
                                           static_cast<int>(kernel_.shared_bytes)),
                 cat("reserve ", kernel_.shared_bytes, " bytes of shared memory"));
    check_registers();
    if (kernel_.persistent) resident_blocks_ = count_resident_blocks();
  }

  void launch(std::span<const Scalar> arguments) const override {
    TILE_CHECK(arguments.size() == kernel_.params.size(), "wrong number of arguments");
    StackMemory memory;
    std::pmr::vector<Scalar> slots(kernel_.host.steps.size(), &memory);
    kernel_.host.run(arguments, slots);
    const unsigned blocks = count_blocks(slots[kernel_.blocks].as_int());
    if (blocks == 0) return;

    const ContextScope scope(driver_, context_);
    std::pmr::vector<uint64_t> values(arguments.size(), &memory);
    std::pmr::vector<TensorMap> maps(kernel_.tensor_maps.size(), &memory);
    std::pmr::vector<void*> pointers(&memory);
    pointers.reserve(values.size() + maps.size());
    for (size_t i = 0; i < values.size(); ++i) {
      values[i] = argument_bits(arguments[i], kernel_.params[i]);
      pointers.push_back(&values[i]);
    }
    for (size_t i = 0; i < maps.size(); ++i) {
      const TensorMapSpec& spec = kernel_.tensor_maps[i];
      encode_tensor_map(driver_, driver_version_, spec, arguments[spec.pointer].as_int(), slots,
                        maps[i]);
      pointers.push_back(&maps[i]);
    }
    const int status = driver_.cuLaunchKernel(
        function_, blocks, 1, 1, static_cast<unsigned>(kernel_.threads), 1, 1,
        static_cast<unsigned>(kernel_.shared_bytes), current_stream(), pointers.data(), nullptr);
    if (status != 0) driver_.check(status, cat("launch ", kernel_.name));
  }

 private:
  void check_registers() const {
    if (kernel_.registers == 0) return;
    int registers = 0;
    driver_.check(driver_.cuFuncGetAttribute(&registers, Driver::kRegisterCount, function_),
                  "count registers");
    TILE_CHECK(registers == kernel_.registers, kernel_.name, " would hang: it needs ",
               kernel_.registers, " registers for each thread and was compiled with ", registers);
  }

  int64_t count_resident_clusters() const {
    const LaunchShape shape{.grid = {static_cast<unsigned>(kernel_.cluster), 1, 1},
                            .block = {static_cast<unsigned>(kernel_.threads), 1, 1},
                            .shared_bytes = static_cast<unsigned>(kernel_.shared_bytes)};
    int clusters = 0;
    driver_.check(driver_.cuOccupancyMaxActiveClusters(&clusters, function_, &shape),
                  "compute the occupancy");
    if (clusters > 0) return clusters;
    throw UserError("InvalidConfig",
                    cat("no cluster of ", kernel_.cluster, " blocks of ", kernel_.name,
                        " fits on this device. Lower multicast or loop_splits."));
  }

  int64_t count_resident_blocks() const {
    if (kernel_.cluster > 1) return count_resident_clusters() * kernel_.cluster;
    int each = 0;
    driver_.check(driver_.cuOccupancyMaxActiveBlocksPerMultiprocessor(
                      &each, function_, static_cast<int>(kernel_.threads), kernel_.shared_bytes),
                  "compute the occupancy");
    TILE_CHECK(each > 0, "no block of ", kernel_.name, " fits on a multiprocessor");
    return int64_t{each} * driver_.attribute(Driver::kMultiprocessorCount, ordinal_);
  }

  unsigned count_blocks(int64_t wanted) const {
    const int64_t blocks = std::clamp<int64_t>(wanted, 0, resident_blocks_);
    if (blocks > std::numeric_limits<int32_t>::max()) {
      throw UserError("InvalidConfig", cat(kernel_.name, " needs ", blocks,
                                           " blocks, more than a grid holds. Raise a block size."));
    }
    return static_cast<unsigned>(blocks);
  }

  void* current_stream() const {
    void* stream = nullptr;
    if (driver_.aoti_torch_get_current_cuda_stream(ordinal_, &stream) != 0) {
      throw std::runtime_error("PyTorch could not give its current CUDA stream");
    }
    return stream;
  }

  const Driver& driver_;
  GpuKernel kernel_;
  int ordinal_;
  int driver_version_ = 0;
  void* context_ = nullptr;
  void* function_ = nullptr;
  int64_t resident_blocks_ = std::numeric_limits<int64_t>::max();
};

}  // namespace

std::unique_ptr<Executable> load_cuda(const Driver& driver, GpuKernel kernel,
                                      const std::string& cubin, int ordinal) {
  return std::make_unique<CudaExecutable>(driver, std::move(kernel), cubin, ordinal);
}

}  // namespace tile
