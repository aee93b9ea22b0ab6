#pragma once

#include <cstdint>
#include <memory_resource>
#include <vector>

#include "codegen/targets/gpu_kernel.h"
#include "csrc/executable.h"

namespace tile {

// PyTorch's aoti_torch_get_current_cuda_stream, which has that name under ROCm too.
using GetStream = int(int32_t device, void** stream);

// What a launch is in both CUDA and HIP. It goes on PyTorch's current stream for the device.
class GpuExecutable : public Executable {
 public:
  void launch(std::span<const Scalar> arguments) const final;

 protected:
  struct Launch {
    unsigned blocks;
    unsigned threads;
    unsigned shared_bytes;
    void* stream;
    std::span<const Scalar> arguments;
    std::span<const Scalar> slots;     // Of the kernel's host program.
    std::pmr::vector<void*> pointers;  // To the bits of each param.
  };

  GpuExecutable(GpuKernel kernel, int ordinal, GetStream* get_stream, int64_t most_blocks);

  const GpuKernel& kernel() const { return kernel_; }
  int ordinal() const { return ordinal_; }

  // For a persistent kernel: how many of its blocks the device holds at once.
  void set_resident_blocks(int64_t blocks);

  virtual void submit(Launch& launch) const = 0;

 private:
  unsigned count_blocks(int64_t wanted) const;
  void* current_stream() const;

  GpuKernel kernel_;
  int ordinal_;
  GetStream* get_stream_;
  int64_t most_blocks_;
  int64_t resident_blocks_ = INT64_MAX;
};

}  // namespace tile
