#include "csrc/hip/hip_executable.h"

#include <algorithm>

#include "codegen/support/text.h"

namespace tile {
namespace {

// Makes a device current, and leaves the thread's current device as it found it.
class DeviceScope {
 public:
  DeviceScope(const HipRuntime& hip, int ordinal) : hip_(hip), entered_(ordinal) {
    hip.check(hip.hipGetDevice(&found_), "give the current device");
    if (found_ != ordinal) hip.check(hip.hipSetDevice(ordinal), "choose the device");
  }
  ~DeviceScope() {
    if (found_ != entered_) hip_.hipSetDevice(found_);
  }
  DeviceScope(const DeviceScope&) = delete;
  DeviceScope& operator=(const DeviceScope&) = delete;

 private:
  const HipRuntime& hip_;
  int entered_;
  int found_ = 0;
};

// HIP counts the threads of a grid in 32 bits.
int64_t most_blocks(const GpuKernel& kernel) {
  return std::min<int64_t>(INT32_MAX, UINT32_MAX / kernel.threads);
}

class HipExecutable final : public GpuExecutable {
 public:
  HipExecutable(const HipRuntime& hip, const GpuKernel& kernel, const std::string& image,
                int ordinal)
      : GpuExecutable(kernel, ordinal, hip.aoti_torch_get_current_cuda_stream,
                      hip.hipStreamIsCapturing, most_blocks(kernel)),
        hip_(hip) {
    const DeviceScope scope(hip, ordinal);
    unload_retired_modules();
    auto& [handle, kept] = module();
    kept = std::make_unique<std::string>(image);
    hip.check(hip.hipModuleLoadData(&handle, kept->data()), cat("load ", kernel.name));
    hip.check(hip.hipModuleGetFunction(&function_, handle, kernel.name.c_str()),
              cat("find ", kernel.name));
    if (!kernel.persistent) return;
    int each = 0;
    hip.check(hip.hipModuleOccupancyMaxActiveBlocksPerMultiprocessor(
                  &each, function_, static_cast<int>(kernel.threads), kernel.shared_bytes),
              "compute the occupancy");
    set_resident_blocks(int64_t{each} * hip.num_sms(ordinal));
  }

 private:
  void unload_retired_modules() const {
    const std::vector<GpuModule> retired = take_retired_modules();
    if (!retired.empty()) hip_.check(hip_.hipDeviceSynchronize(), "wait for the device");
    for (const GpuModule& each : retired) hip_.hipModuleUnload(each.handle);
  }

  void submit(Launch& launch) const override {
    const DeviceScope scope(hip_, ordinal());
    const int status = hip_.hipModuleLaunchKernel(function_, launch.blocks, 1, 1, launch.threads, 1,
                                                  1, launch.shared_bytes, launch.stream,
                                                  launch.pointers.data(), nullptr);
    if (status != 0) hip_.check(status, cat("launch ", kernel().name));
  }

  const HipRuntime& hip_;
  void* function_ = nullptr;
};

}  // namespace

std::unique_ptr<Executable> load_hip(const HipRuntime& hip, const GpuKernel& kernel,
                                     const std::string& image, int ordinal) {
  return std::make_unique<HipExecutable>(hip, kernel, image, ordinal);
}

}  // namespace tile
