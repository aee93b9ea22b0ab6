#include "csrc/hip/runtime.h"

#include "csrc/gpu/shared_library.h"
#include "csrc/out_of_memory.h"

namespace tile {
namespace {

HipRuntime open_runtime() {
  HipRuntime hip{};
  const SharedLibrary torch(kTorchHip, "HIP");
#define FUNCTION(name, ...) torch.load(hip.name, #name);
#include "csrc/hip/runtime.def"
#undef FUNCTION
  torch.load(hip.hipGetErrorString, "hipGetErrorString");
  torch.load(hip.aoti_torch_get_current_cuda_stream, "aoti_torch_get_current_cuda_stream");
  return hip;
}

HipProperties properties_of(const HipRuntime& hip, int ordinal) {
  HipProperties properties{};
  hip.check(hip.hipGetDevicePropertiesR0600(&properties, ordinal), "describe the device");
  return properties;
}

}  // namespace

bool HipRuntime::is_in_use() { return dlopen(kTorchHip, RTLD_LAZY | RTLD_NOLOAD) != nullptr; }

const HipRuntime& HipRuntime::installed() {
  static const HipRuntime hip = open_runtime();
  return hip;
}

void HipRuntime::check(int status, std::string_view doing) const {
  if (status == 0) return;
  // Clears it, or else PyTorch would report it again for its next kernel.
  hipGetLastError();
  const std::string message =
      cat("HIP could not ", doing, ": ", hipGetErrorString(status), " (", status, ")");
  if (status == kOutOfMemory) throw OutOfMemory(message);
  throw std::runtime_error(message);
}

int HipRuntime::device_count() const {
  int count = 0;
  check(hipGetDeviceCount(&count), "count the devices");
  return count;
}

int HipRuntime::num_sms(int ordinal) const { return properties_of(*this, ordinal).num_sms; }

std::string HipRuntime::architecture(int ordinal) const {
  const std::string name = properties_of(*this, ordinal).architecture.data();
  return name.substr(0, name.find(':'));
}

}  // namespace tile
