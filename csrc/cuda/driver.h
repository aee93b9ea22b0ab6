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

// CUlaunchAttribute.
struct LaunchAttribute {
  static constexpr int kProgrammaticSerialization = 6;

  int id = 0;
  alignas(8) std::array<int, 16> value{};
};

// CUlaunchConfig.
struct LaunchShape {
  std::array<unsigned, 3> grid{1, 1, 1};
  std::array<unsigned, 3> block{1, 1, 1};
  unsigned shared_bytes = 0;
  void* stream = nullptr;
  const LaunchAttribute* attributes = nullptr;
  unsigned attribute_count = 0;
};

struct Driver {
  static constexpr int kOutOfMemory = 2;
  static constexpr int kMultiprocessorCount = 16;
  static constexpr int kCapabilityMajor = 75;
  static constexpr int kCapabilityMinor = 76;
  static constexpr int kRegisterCount = 4;
  static constexpr int kMaxDynamicSharedBytes = 8;

#define FUNCTION(name, ...) int (*name)(__VA_ARGS__);
#include "csrc/cuda/driver.def"
#undef FUNCTION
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

// `slots` are those of the kernel's host program. The device's context must be current.
void encode_tensor_map(const Driver& driver, int driver_version, const TensorMapSpec& spec,
                       int64_t address, std::span<const Scalar> slots, TensorMap& map);

}  // namespace tile
