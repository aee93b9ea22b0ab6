#include "csrc/cuda/cuda_executable.h"

#include "codegen/support/error.h"
#include "csrc/cuda/driver.h"
#include "csrc/cuda/failed_assertion.h"

namespace tile {
namespace {

// Makes a context current for as long as it lives.
class ContextScope {
 public:
  ContextScope(const Driver& driver, void* context) : driver_(driver) {
    driver.check(driver.cuCtxPushCurrent_v2(context), "enter the device's context");
  }
  ~ContextScope() {
    void* popped = nullptr;
    driver_.cuCtxPopCurrent_v2(&popped);
  }
  ContextScope(const ContextScope&) = delete;
  ContextScope& operator=(const ContextScope&) = delete;

 private:
  const Driver& driver_;
};

// The code is loaded as a library, which unlike a module belongs to no one context.
class CudaExecutable final : public GpuExecutable {
 public:
  CudaExecutable(const Driver& driver, GpuKernel loaded, const std::string& image, int ordinal)
      : GpuExecutable(std::move(loaded), ordinal, driver.aoti_torch_get_current_cuda_stream,
                      driver.cuStreamIsCapturing, INT32_MAX),
        driver_(driver) {
    driver.check(driver.cuDriverGetVersion(&driver_version_), "give its version");
    driver.check(driver.cuDeviceGet(&device_, ordinal), "find the device");
    driver.check(driver.cuDevicePrimaryCtxRetain(&primary_, device_), "open the device's context");
    const ContextScope scope(driver, primary_);
    unload_retired_modules();
    void*& library = module().handle;
    const std::string load = cat("load ", kernel().name);
    driver.check(
        driver.cuLibraryLoadData(&library, image.data(), nullptr, nullptr, 0, nullptr, nullptr, 0),
        load);
    driver.check(driver.cuLibraryGetKernel(&any_context_kernel_, library, kernel().name.c_str()),
                 load);
    driver.check(driver.cuKernelGetFunction(&function_, any_context_kernel_), load);
    driver.check(driver.cuKernelSetAttribute(Driver::kMaxDynamicSharedBytes,
                                             static_cast<int>(kernel().shared_bytes),
                                             any_context_kernel_, device_),
                 cat("reserve ", kernel().shared_bytes, " bytes of shared memory"));
    check_registers();
    collect_failed_assertions(driver, library);
    if (kernel().persistent) set_resident_blocks(count_resident_blocks());
  }

 private:
  // Each context has its own default stream, so a launch stays in the one that PyTorch's work is
  // in: the current one, such as a green context, or else the device's primary one.
  void submit(Launch& launch) const override {
    void* current = nullptr;
    driver_.check(driver_.cuCtxGetCurrent(&current), "give the current context");
    if (current == primary_) return enqueue(function_, launch);
    if (current && current_device() == device_) return enqueue(any_context_kernel_, launch);
    const ContextScope scope(driver_, primary_);
    enqueue(function_, launch);
  }

  int current_device() const {
    int device = 0;
    driver_.check(driver_.cuCtxGetDevice(&device), "give the current device");
    return device;
  }

  void enqueue(void* function, Launch& launch) const {
    std::pmr::vector<TensorMap> maps(kernel().tensor_maps.size(), launch.pointers.get_allocator());
    for (size_t i = 0; i < maps.size(); ++i) {
      const TensorMapSpec& spec = kernel().tensor_maps[i];
      encode_tensor_map(driver_, driver_version_, spec, launch.arguments[spec.pointer].as_int(),
                        launch.slots, maps[i]);
      launch.pointers.push_back(&maps[i]);
    }
    // This hides a microsecond between two kernels. Older drivers cannot put it in a graph.
    static constexpr LaunchAttribute kStartEarly{LaunchAttribute::kProgrammaticSerialization, {1}};
    const bool starts_early = launch.blocks <= kernel().most_early_blocks && !launch.is_captured;
    const LaunchShape shape{.grid = {launch.blocks, 1, 1},
                            .block = {launch.threads, 1, 1},
                            .shared_bytes = launch.shared_bytes,
                            .stream = launch.stream,
                            .attributes = &kStartEarly,
                            .attribute_count = starts_early ? 1U : 0U};
    const int status = driver_.cuLaunchKernelEx(&shape, function, launch.pointers.data(), nullptr);
    if (status != 0) driver_.check(status, cat("launch ", kernel().name));
  }

  void unload_retired_modules() const {
    const std::vector<GpuModule> retired = take_retired_modules();
    if (!retired.empty()) driver_.check(driver_.cuCtxSynchronize(), "wait for the device");
    for (const GpuModule& each : retired) driver_.cuLibraryUnload(each.handle);
  }

  void check_registers() const {
    if (kernel().registers == 0) return;
    int registers = 0;
    driver_.check(driver_.cuFuncGetAttribute(&registers, Driver::kRegisterCount, function_),
                  "count registers");
    TILE_CHECK(registers == kernel().registers, kernel().name, " would hang: it needs ",
               kernel().registers, " registers for each thread and was compiled with ", registers);
  }

  int64_t count_resident_clusters() const {
    const LaunchShape shape{.grid = {static_cast<unsigned>(kernel().cluster), 1, 1},
                            .block = {static_cast<unsigned>(kernel().threads), 1, 1},
                            .shared_bytes = static_cast<unsigned>(kernel().shared_bytes)};
    int clusters = 0;
    driver_.check(driver_.cuOccupancyMaxActiveClusters(&clusters, function_, &shape),
                  "compute the occupancy");
    if (clusters > 0) return clusters;
    throw UserError("InvalidConfig",
                    cat("no cluster of ", kernel().cluster, " blocks of ", kernel().name,
                        " fits on this device. Lower multicast or loop_splits."));
  }

  int64_t count_resident_blocks() const {
    if (kernel().cluster > 1) return count_resident_clusters() * kernel().cluster;
    int each = 0;
    driver_.check(driver_.cuOccupancyMaxActiveBlocksPerMultiprocessor(
                      &each, function_, static_cast<int>(kernel().threads), kernel().shared_bytes),
                  "compute the occupancy");
    return int64_t{each} * driver_.num_sms(ordinal());
  }

  const Driver& driver_;
  int driver_version_ = 0;
  int device_ = 0;
  void* primary_ = nullptr;
  void* any_context_kernel_ = nullptr;
  void* function_ = nullptr;  // The kernel in the primary context, which spares a launch a lookup.
};

}  // namespace

std::unique_ptr<Executable> load_cuda(const Driver& driver, GpuKernel kernel,
                                      const std::string& image, int ordinal) {
  return std::make_unique<CudaExecutable>(driver, std::move(kernel), image, ordinal);
}

}  // namespace tile
