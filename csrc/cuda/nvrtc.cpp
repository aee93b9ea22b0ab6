#include "csrc/cuda/nvrtc.h"

#include <algorithm>

#include "csrc/cuda/capability.h"

namespace tile {
namespace {

// The first number that `words` follow in the log, or 0. A warning may have those words too.
int64_t number_before(const std::string& log, std::string_view words) {
  for (size_t end = log.find(words, 1); end != std::string::npos; end = log.find(words, end + 1)) {
    const size_t begin = log.find_last_not_of("0123456789", end - 1) + 1;
    if (begin < end) return std::stoll(log.substr(begin, end - begin));
  }
  return 0;
}

}  // namespace

Nvrtc::Nvrtc(const SharedLibrary& library)
    : GpuCompiler(library, "nvrtc"),
      cubin_(find_output(library, "CUBIN")),
      ptx_(find_output(library, "PTX")) {
  int (*get_version)(int* major, int* minor) = nullptr;
  int (*count_capabilities)(int* count) = nullptr;
  int (*list_capabilities)(int* capabilities) = nullptr;
  library.load(get_version, "nvrtcVersion");
  library.load(count_capabilities, "nvrtcGetNumSupportedArchs");
  library.load(list_capabilities, "nvrtcGetSupportedArchs");
  get_version(&version_.first, &version_.second);
  int count = 0;
  count_capabilities(&count);
  capabilities_.resize(count);
  list_capabilities(capabilities_.data());
}

std::vector<std::string> Nvrtc::architectures() const {
  std::vector<std::string> names;
  for (const int capability : capabilities_) {
    names.push_back(cat("sm_", capability));
    if (capability >= 90) names.push_back(cat("sm_", capability, "a"));
  }
  return names;
}

// Only the first of each generation, since the others' numbers have been known to change.
std::string Nvrtc::nearest_ptx(const std::string& arch) const {
  for (auto known = capabilities_.rbegin(); known != capabilities_.rend(); ++known) {
    const bool is_older = *known % 10 == 0 && *known < capability_of(arch);
    if (is_older && arch == cat("sm_", capability_of(arch))) return cat("compute_", *known);
  }
  throw Unsupported(cat("NVRTC ", version_.first, ".", version_.second, " cannot compile for ",
                        arch, ". It knows ", join(architectures(), ", "), "."));
}

DeviceCode Nvrtc::compile(const std::string& source, const std::string& name,
                          const std::string& arch) const {
  const bool is_known = std::ranges::count(architectures(), arch) > 0;
  std::vector<std::string> options = {"--gpu-architecture=" + (is_known ? arch : nearest_ptx(arch)),
                                      "--std=c++17", "--minimal", "-default-device", "-lineinfo"};
  if (is_known) options.emplace_back("--ptxas-options=-v");
  // With a driver present, NVRTC may answer from its cache, and then ptxas reports nothing.
  if (version_ >= std::pair(12, 9)) options.emplace_back("--no-cache");
  // NVRTC would write our working folder into the code. This is that of whoever reads it.
  DeviceCode code = run(source, name, arch, options, is_known ? cubin_ : ptx_, "/proc/self/cwd/");
  code.registers = number_before(code.log, " registers");
  code.spill_bytes = number_before(code.log, " bytes spill stores");
  return code;
}

}  // namespace tile
