#include "csrc/cuda/driver.h"

#include "csrc/cuda/failed_assertion.h"
#include "csrc/gpu/shared_library.h"
#include "csrc/out_of_memory.h"

namespace tile {
namespace {

Driver open_driver() {
  Driver driver{};
  const SharedLibrary cuda("libcuda.so.1", "CUDA");
#define FUNCTION(name, ...) cuda.load(driver.name, #name);
#include "csrc/cuda/driver.def"
#undef FUNCTION
  // PyTorch has loaded this one already, so its name alone finds it.
  const SharedLibrary torch("libtorch_cuda.so", "CUDA");
  torch.load(driver.aoti_torch_get_current_cuda_stream, "aoti_torch_get_current_cuda_stream");
  driver.check(driver.cuInit(0), "start");
  return driver;
}

}  // namespace

const Driver& Driver::installed() {
  static const Driver driver = open_driver();
  return driver;
}

void Driver::check(int status, std::string_view doing) const {
  if (status == 0) return;
  const char* text = nullptr;
  cuGetErrorString(status, &text);
  std::string message =
      cat("CUDA could not ", doing, ": ", text ? text : "unknown error", " (", status, ")");
  if (const std::string cause = take_failed_assertion(); !cause.empty()) message += "\n" + cause;
  if (status == kOutOfMemory) throw OutOfMemory(message);
  throw std::runtime_error(message);
}

int Driver::attribute(int which, int ordinal) const {
  int device = 0;
  int value = 0;
  check(cuDeviceGet(&device, ordinal), "find the device");
  check(cuDeviceGetAttribute(&value, which, device), "describe the device");
  return value;
}

int Driver::device_count() const {
  int count = 0;
  for (int device = 0; cuDeviceGet(&device, count) == 0;) ++count;
  return count;
}

std::string Driver::architecture(int ordinal) const {
  const int version =
      10 * attribute(kCapabilityMajor, ordinal) + attribute(kCapabilityMinor, ordinal);
  return cat("sm_", version, version == 90 ? "a" : "");
}

}  // namespace tile
