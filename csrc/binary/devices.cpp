#include "csrc/binary/devices.h"

#include "codegen/support/error.h"
#include "csrc/cuda/capability.h"
#include "csrc/cuda/driver.h"
#include "csrc/hip/runtime.h"

namespace tile {
namespace {

template <class Question>
auto ask_runtime(const Question& question) {
  return HipRuntime::is_in_use() ? question(HipRuntime::installed())
                                 : question(Driver::installed());
}

}  // namespace

int device_count() {
  return ask_runtime([](const auto& runtime) { return runtime.device_count(); });
}

std::string device_architecture(int ordinal) {
  return ask_runtime([&](const auto& runtime) { return runtime.architecture(ordinal); });
}

Target device_target(int ordinal, const std::string& arch) {
  const std::string own = device_architecture(ordinal);
  Target target = gpu_target(arch.empty() ? own : arch);
  if (!runs_code_for(own, target.name)) {
    throw Unsupported(cat("GPU ", ordinal, " is ", own, ", and does not run code for ", arch, "."));
  }
  target.num_sms = ask_runtime([&](const auto& runtime) { return runtime.num_sms(ordinal); });
  return target;
}

// A cubin runs on the later chips of its generation, unless a letter ties it to one.
bool runs_code_for(const std::string& own, const std::string& arch) {
  if (own == arch) return true;
  const int has = capability_of(own);
  const int needs = capability_of(arch);
  return arch == cat("sm_", needs) && needs >= 80 && needs / 10 == has / 10 && needs <= has &&
         gpu_target(arch).shared_bytes <= gpu_target(own).shared_bytes;
}

}  // namespace tile
