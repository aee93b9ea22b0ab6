// The part of HIP's interface that we use, declared here so that building needs no ROCm.
#pragma once

#include <array>
#include <cstddef>
#include <string>
#include <string_view>

#include "csrc/gpu/gpu_executable.h"

namespace tile {

// ROCm's builds of PyTorch have this library, and it is linked to the HIP that they use.
constexpr const char* kTorchHip = "libtorch_hip.so";

// hipDeviceProp_tR0600, whose name fixes its layout.
struct alignas(8) HipProperties {
  std::array<char, 388> unused_first;
  int num_sms;
  std::array<char, 768> unused_middle;
  std::array<char, 256> architecture;  // With its features: "gfx942:sramecc+:xnack-".
  std::array<char, 56> unused_last;
};

struct HipRuntime {
  static constexpr int kOutOfMemory = 2;

  const char* (*hipGetErrorString)(int error);
#define FUNCTION(name, ...) int (*name)(__VA_ARGS__);
#include "csrc/hip/runtime.def"
#undef FUNCTION
  GetStream* aoti_torch_get_current_cuda_stream;

  // Whether this process has loaded a ROCm build of PyTorch.
  static bool is_in_use();
  // The one that PyTorch uses. Throws Unsupported if there is none.
  static const HipRuntime& installed();

  void check(int status, std::string_view doing) const;
  int device_count() const;
  int num_sms(int ordinal) const;
  // Such as "gfx942". Code that names no features runs with any.
  std::string architecture(int ordinal) const;
};

}  // namespace tile
