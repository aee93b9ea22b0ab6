#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "csrc/gpu/shared_library.h"

namespace tile {

// A cubin, PTX or an AMD code object.
struct DeviceCode {
  std::string image;
  std::string log;
  int64_t registers = 0;    // Both are 0 for PTX.
  int64_t spill_bytes = 0;  // Stored by each thread.
};

// NVRTC or hipRTC, whose interfaces are alike. Neither needs a GPU, and threads may share one.
class GpuCompiler {
 public:
  virtual ~GpuCompiler() = default;

  // Changes with each build of the library, and so also where its version does not.
  virtual std::string id() const;

  // Those for which it makes machine code.
  virtual std::vector<std::string> architectures() const = 0;

  // `name` is the file name in messages. Source that does not compile is an InternalError, unless
  // it holds the user's assembly. An architecture that it cannot serve is Unsupported.
  virtual DeviceCode compile(const std::string& source, const std::string& name,
                             const std::string& arch) const = 0;

 protected:
  using Program = struct RtcProgram*;
  using OwnedProgram = std::shared_ptr<RtcProgram>;

  // A pair of functions such as nvrtcGetCUBINSize and nvrtcGetCUBIN.
  struct Output {
    int (*get_size)(Program, size_t*) = nullptr;
    int (*get_bytes)(Program, char*) = nullptr;
  };

  // `prefix` starts the name of each function in the library.
  GpuCompiler(const SharedLibrary& library, std::string prefix);

  Output find_output(const SharedLibrary& library, std::string_view kind) const;
  OwnedProgram create(const std::string& source, const std::string& name) const;
  // Gives the image and the log. `folder` goes before the name of every file.
  DeviceCode run(const std::string& source, const std::string& name, const std::string& arch,
                 const std::vector<std::string>& options, Output image,
                 const std::string& folder = "") const;

 private:
  std::string read(Program program, Output output) const;

  std::string prefix_;
  const char* (*error_string_)(int) = nullptr;
  int (*create_)(Program*, const char* source, const char* name, int header_count,
                 const char* const* headers, const char* const* include_names) = nullptr;
  int (*destroy_)(Program*) = nullptr;
  int (*compile_)(Program, int option_count, const char* const* options) = nullptr;
  Output log_;
};

}  // namespace tile
