#include "csrc/cuda/nvrtc.h"

#include <memory>
#include <utility>
#include <vector>

#include "codegen/targets/c_family/print.h"
#include "csrc/cache/build_id.h"
#include "csrc/cuda/shared_library.h"

namespace tile {
namespace {

constexpr int kInvalidOption = 5;

// The number just before the first `words` in the log, or 0.
int64_t number_before(const std::string& log, std::string_view words) {
  const size_t end = log.find(words);
  if (end == std::string::npos || end == 0) return 0;
  const size_t begin = log.find_last_not_of("0123456789", end - 1) + 1;
  return begin == end ? 0 : std::stoll(log.substr(begin, end - begin));
}

}  // namespace

Nvrtc::Nvrtc(const std::string& library) {
  const SharedLibrary nvrtc(library);
  nvrtc.load(version_, "nvrtcVersion");
  nvrtc.load(error_string_, "nvrtcGetErrorString");
  nvrtc.load(create_, "nvrtcCreateProgram");
  nvrtc.load(destroy_, "nvrtcDestroyProgram");
  nvrtc.load(compile_, "nvrtcCompileProgram");
  nvrtc.load(log_size_, "nvrtcGetProgramLogSize");
  nvrtc.load(log_, "nvrtcGetProgramLog");
  nvrtc.load(cubin_size_, "nvrtcGetCUBINSize");
  nvrtc.load(cubin_, "nvrtcGetCUBIN");
}

std::string Nvrtc::id() const { return build_id(reinterpret_cast<const void*>(compile_)); }

Cubin Nvrtc::compile(const std::string& source, const std::string& name,
                     const std::string& arch) const {
  Program program = nullptr;
  int status =
      create_(&program, with_line_directives(source).c_str(), name.c_str(), 0, nullptr, nullptr);
  TILE_CHECK(status == 0, "NVRTC: ", error_string_(status));
  const std::unique_ptr<Program, decltype(destroy_)> owner(&program, destroy_);

  const std::string arch_option = cat("--gpu-architecture=", arch);
  std::vector<const char*> options = {arch_option.c_str(), "--std=c++17", "--minimal",
                                      "-default-device",   "-lineinfo",   "--ptxas-options=-v"};
  std::pair<int, int> version;
  version_(&version.first, &version.second);
  // With a driver present, NVRTC may answer from its cache, and then ptxas reports nothing.
  if (version >= std::pair(12, 9)) options.push_back("--no-cache");
  status = compile_(program, static_cast<int>(options.size()), options.data());

  Cubin cubin;
  cubin.log = read(program, log_size_, log_);
  while (cubin.log.ends_with('\0')) cubin.log.pop_back();
  if (status == kInvalidOption) {
    throw Unsupported(cat("NVRTC ", version.first, ".", version.second, " cannot compile for ",
                          arch, ": ", cubin.log));
  }
  if (status != 0 && source.find("USER_ASM(") != std::string::npos) {
    throw UserError("InvalidAPIUsage", cat("The inline assembly of ", name,
                                           " does not compile for ", arch, ":\n", cubin.log));
  }
  TILE_CHECK(status == 0, "NVRTC refused ", name, ": ", error_string_(status), "\n", cubin.log);
  cubin.image = read(program, cubin_size_, cubin_);
  cubin.registers = number_before(cubin.log, " registers");
  cubin.spill_bytes = number_before(cubin.log, " bytes spill stores");
  return cubin;
}

std::string Nvrtc::read(Program program, GetSize* get_size, GetBytes* get_bytes) {
  size_t size = 0;
  TILE_CHECK(get_size(program, &size) == 0, "NVRTC gave no output");
  std::string bytes(size, '\0');
  TILE_CHECK(get_bytes(program, bytes.data()) == 0, "NVRTC gave no output");
  return bytes;
}

}  // namespace tile
