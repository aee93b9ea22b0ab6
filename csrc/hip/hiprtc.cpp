#include "csrc/hip/hiprtc.h"

#include <link.h>

#include <algorithm>

#include "csrc/cache/build_id.h"

namespace tile {
namespace {

// hipRTC leaves the compiling to this library, whose file name differs between distributions.
std::string loaded_comgr() {
  std::string path;
  const auto look_at = [](dl_phdr_info* library, size_t /*size*/, void* found) {
    const std::string_view name = library->dlpi_name;
    if (!name.substr(name.rfind('/') + 1).starts_with("libamd_comgr")) return 0;
    *static_cast<std::string*>(found) = name;
    return 1;
  };
  if (dl_iterate_phdr(look_at, &path) == 0) {
    throw Unsupported("HIP is not available: hipRTC has not loaded libamd_comgr");
  }
  return path;
}

// A count in the metadata of a code object with one kernel. That is MessagePack, in a note that
// comes before the code and its strings.
int64_t metadata_count(std::string_view image, std::string_view key) {
  constexpr uint8_t kShortString = 0xa0;
  constexpr uint8_t kOneByte = 0xcc;  // Then come the marks for two and for four.
  const size_t at = image.find(cat(static_cast<char>(kShortString + key.size()), key));
  TILE_CHECK(at != std::string_view::npos, "hipRTC's code object has no ", key);
  const std::string_view value = image.substr(at + 1 + key.size());
  const auto mark = static_cast<uint8_t>(value.at(0));
  if (mark < kOneByte) return mark;
  int64_t count = 0;
  for (const char byte : value.substr(1, size_t{1} << (mark - kOneByte))) {
    count = count << 8 | static_cast<uint8_t>(byte);
  }
  return count;
}

}  // namespace

Hiprtc::Hiprtc(const SharedLibrary& library)
    : GpuCompiler(library, "hiprtc"), code_(find_output(library, "Code")) {
  create(";", "empty");  // The first program loads comgr.
  const SharedLibrary comgr(loaded_comgr(), "HIP");
  int (*count_isas)(size_t* count) = nullptr;
  int (*name_isa)(size_t index, const char** name) = nullptr;
  comgr.load(count_isas, "amd_comgr_get_isa_count");
  comgr.load(name_isa, "amd_comgr_get_isa_name");
  comgr_id_ = build_id(reinterpret_cast<const void*>(name_isa));
  size_t count = 0;
  TILE_CHECK(count_isas(&count) == 0, "comgr lists no architectures");
  for (size_t i = 0; i < count; ++i) {
    const char* text = nullptr;
    TILE_CHECK(name_isa(i, &text) == 0, "comgr lists no architectures");
    const std::string_view isa = text;  // Such as amdgcn-amd-amdhsa--gfx942.
    architectures_.emplace_back(isa.substr(isa.find("--") + 2));
  }
}

// The source reads registers as several types. PyTorch's memory is of the kind on which the
// hardware's own float atomics work.
std::vector<std::string> Hiprtc::clang_options(const std::string& arch) {
  return {"--offload-arch=" + arch, "-O3", "-std=c++17", "-nogpuinc", "-fno-strict-aliasing",
          "-munsafe-fp-atomics"};
}

DeviceCode Hiprtc::compile(const std::string& source, const std::string& name,
                           const std::string& arch) const {
  // ROCm 6.3 crashes if it is asked.
  if (std::ranges::count(architectures_, arch) == 0) {
    throw Unsupported(cat("This hipRTC cannot compile for ", arch,
                          ", which needs a newer ROCm. It knows ", join(architectures_, ", "),
                          "."));
  }
  std::vector<std::string> options = clang_options(arch);
  options.emplace_back("--hiprtc-no-builtin-header");
  DeviceCode code = run(source, name, arch, options, code_);
  code.registers = metadata_count(code.image, ".vgpr_count");
  code.spill_bytes = 4 * metadata_count(code.image, ".vgpr_spill_count");
  return code;
}

}  // namespace tile
