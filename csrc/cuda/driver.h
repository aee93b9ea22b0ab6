// The part of the CUDA driver's interface that we use, declared here so that no toolkit is needed.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>

#include "csrc/gpu/gpu_executable.h"

namespace tile {

struct alignas(128) TensorMap {
  std::array<uint64_t, 16> words;
};

// CUlaunchConfig.
struct LaunchShape {
  std::array<unsigned, 3> grid{1, 1, 1};
  std::array<unsigned, 3> block{1, 1, 1};
  unsigned shared_bytes = 0;
  void* stream = nullptr;
  void* attributes = nullptr;
  unsigned attribute_count = 0;
};

// Each function returns 0 or an error code. Handles are void*, and enums are int.
struct Driver {
  static constexpr int kOutOfMemory = 2;
  static constexpr int kMultiprocessorCount = 16;
  static constexpr int kCapabilityMajor = 75;
  static constexpr int kCapabilityMinor = 76;
  static constexpr int kRegisterCount = 4;
  static constexpr int kMaxDynamicSharedBytes = 8;

  int (*cuInit)(unsigned flags);
  int (*cuDriverGetVersion)(int* version);
  int (*cuGetErrorString)(int error, const char** text);
  int (*cuDeviceGet)(int* device, int ordinal);
  int (*cuDeviceGetAttribute)(int* value, int attribute, int device);
  int (*cuDevicePrimaryCtxRetain)(void** context, int device);
  int (*cuCtxGetCurrent)(void** context);
  int (*cuCtxGetDevice)(int* device);
  int (*cuCtxPushCurrent_v2)(void* context);
  int (*cuCtxPopCurrent_v2)(void** context);
  int (*cuCtxSynchronize)();
  GetCaptureStatus* cuStreamIsCapturing;
  int (*cuThreadExchangeStreamCaptureMode)(int* mode);
  int (*cuStreamCreate)(void** stream, unsigned flags);
  int (*cuStreamSynchronize)(void* stream);
  int (*cuStreamDestroy_v2)(void* stream);
  int (*cuMemHostRegister_v2)(void* memory, size_t bytes, unsigned flags);
  int (*cuMemHostGetDevicePointer_v2)(uint64_t* address, void* memory, unsigned flags);
  int (*cuMemcpyHtoDAsync_v2)(uint64_t to, const void* from, size_t bytes, void* stream);
  int (*cuLibraryUnload)(void* library);
  int (*cuLibraryLoadData)(void** library, const void* image, int* jit_options, void** jit_values,
                           unsigned jit_count, int* options, void** values, unsigned count);
  int (*cuLibraryGetKernel)(void** kernel, void* library, const char* name);
  int (*cuLibraryGetGlobal)(uint64_t* address, size_t* bytes, void* library, const char* name);
  int (*cuKernelSetAttribute)(int attribute, int value, void* kernel, int device);
  int (*cuKernelGetFunction)(void** function, void* kernel);
  int (*cuFuncGetAttribute)(int* value, int attribute, void* function);
  int (*cuOccupancyMaxActiveBlocksPerMultiprocessor)(int* blocks, void* function, int threads,
                                                     size_t shared_bytes);
  int (*cuOccupancyMaxActiveClusters)(int* clusters, void* function, const LaunchShape* shape);
  int (*cuTensorMapEncodeTiled)(TensorMap* map, int dtype, uint32_t rank, void* address,
                                const uint64_t* sizes, const uint64_t* byte_strides,
                                const uint32_t* box, const uint32_t* element_strides,
                                int interleave, int swizzle, int l2_promotion, int fill);
  int (*cuLaunchKernel)(void* function, unsigned grid_x, unsigned grid_y, unsigned grid_z,
                        unsigned block_x, unsigned block_y, unsigned block_z, unsigned shared_bytes,
                        void* stream, void** arguments, void** extra);
  GetStream* aoti_torch_get_current_cuda_stream;

  // The installed driver, initialised. Throws Unsupported if there is none.
  static const Driver& installed();

  void check(int status, std::string_view doing) const;
  int attribute(int which, int ordinal) const;
  int device_count() const;
  int num_sms(int ordinal) const { return attribute(kMultiprocessorCount, ordinal); }
  // Such as "sm_86". Compute capability 9.0 is "sm_90a".
  std::string architecture(int ordinal) const;
};

}  // namespace tile
