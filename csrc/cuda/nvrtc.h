#pragma once

#include <cstdint>
#include <string>

namespace tile {

struct Cubin {
  std::string image;
  std::string log;  // With ptxas's report, from which the rest is read.
  int64_t registers = 0;
  int64_t spill_bytes = 0;  // Stored by each thread.
};

// The run-time compiler. It needs no GPU, and threads may share it.
class Nvrtc {
 public:
  explicit Nvrtc(const std::string& library);

  // Changes with each build of the library, and so also where its version does not.
  std::string id() const;

  // `name` is the file name in messages. Source that does not compile is an InternalError.
  Cubin compile(const std::string& source, const std::string& name, const std::string& arch) const;

 private:
  using Program = struct NvrtcProgram*;
  using GetSize = int(Program, size_t*);
  using GetBytes = int(Program, char*);

  static std::string read(Program program, GetSize* get_size, GetBytes* get_bytes);

  int (*version_)(int* major, int* minor) = nullptr;
  const char* (*error_string_)(int) = nullptr;
  int (*create_)(Program*, const char* source, const char* name, int header_count,
                 const char* const* headers, const char* const* include_names) = nullptr;
  int (*destroy_)(Program*) = nullptr;
  int (*compile_)(Program, int option_count, const char* const* options) = nullptr;
  GetSize* log_size_ = nullptr;
  GetBytes* log_ = nullptr;
  GetSize* cubin_size_ = nullptr;
  GetBytes* cubin_ = nullptr;
};

}  // namespace tile
