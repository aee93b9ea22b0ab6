#pragma once

#include <atomic>
#include <cstdint>
#include <memory>
#include <memory_resource>
#include <string>
#include <vector>

#include "codegen/gpu/kernel.h"
#include "csrc/executable.h"

namespace tile {

// PyTorch's aoti_torch_get_current_cuda_stream, which has that name under ROCm too.
using GetStream = int(int32_t device, void** stream);
// cuStreamIsCapturing or its like. The status is 0 outside the capture of a graph.
using GetCaptureStatus = int(void* stream, int* status);

// Code that is loaded on a device.
struct GpuModule {
  void* handle = nullptr;
  std::unique_ptr<const std::string> image;  // For a driver that goes on pointing into it.
};

// What a launch is in both CUDA and HIP. It goes on PyTorch's current stream for the device.
class GpuExecutable : public Executable {
 public:
  // A queued launch may still need the module, so it is only retired. If a graph has captured a
  // launch, it stays for ever.
  ~GpuExecutable() override;

  void launch(std::span<const Scalar> arguments) const final;
  void launch_merged(std::span<const Scalar> arguments, size_t count,
                     std::span<const MemoryRange> tensors) const final;

 protected:
  struct Launch {
    unsigned blocks;
    unsigned threads;
    unsigned shared_bytes;
    void* stream;
    std::span<const Scalar> arguments;
    std::span<const Scalar> slots;     // Of the kernel's host program.
    std::pmr::vector<void*> pointers;  // To the bits of each param.
    bool is_captured = false;          // In a graph.
  };

  GpuExecutable(GpuKernel kernel, int ordinal, GetStream* get_stream,
                GetCaptureStatus* get_capture_status, int64_t most_blocks);

  const GpuKernel& kernel() const { return kernel_; }
  int ordinal() const { return ordinal_; }

  GpuModule& module() { return module_; }
  // The device's retired modules, once there are enough to be worth waiting for it. The caller
  // does that, and unloads them.
  std::vector<GpuModule> take_retired_modules() const;

  // For a persistent kernel: how many of its blocks the device holds at once.
  void set_resident_blocks(int64_t blocks);

  virtual void submit(Launch& launch) const = 0;

 private:
  Launch begin_launch(int64_t blocks, std::pmr::memory_resource& memory) const;
  void* current_stream() const;
  bool is_capturing(void* stream) const;

  GpuKernel kernel_;
  int ordinal_;
  GetStream* get_stream_;
  GetCaptureStatus* get_capture_status_;
  GpuModule module_;
  mutable std::atomic<bool> was_captured_ = false;
  int64_t most_blocks_;
  int64_t resident_blocks_ = 0;
};

}  // namespace tile
