#include "csrc/gpu/compiler.h"

#include <utility>

#include "codegen/print/c_family/print.h"
#include "codegen/support/fork_safe_mutex.h"
#include "csrc/cache/build_id.h"

namespace tile {
namespace {

constexpr int kInvalidOption = 5;

}  // namespace

GpuCompiler::GpuCompiler(const SharedLibrary& library, std::string prefix)
    : prefix_(std::move(prefix)), log_(find_output(library, "ProgramLog")) {
  library.load(error_string_, prefix_ + "GetErrorString");
  library.load(create_, prefix_ + "CreateProgram");
  library.load(destroy_, prefix_ + "DestroyProgram");
  library.load(compile_, prefix_ + "CompileProgram");
}

std::string GpuCompiler::id() const { return build_id(reinterpret_cast<const void*>(compile_)); }

GpuCompiler::Output GpuCompiler::find_output(const SharedLibrary& library,
                                             std::string_view kind) const {
  Output output;
  library.load(output.get_size, cat(prefix_, "Get", kind, "Size"));
  library.load(output.get_bytes, cat(prefix_, "Get", kind));
  return output;
}

GpuCompiler::OwnedProgram GpuCompiler::create(const std::string& source,
                                              const std::string& name) const {
  Program program = nullptr;
  const int status = create_(&program, source.c_str(), name.c_str(), 0, nullptr, nullptr);
  TILE_CHECK(status == 0, prefix_, ": ", error_string_(status));
  return {program, [destroy = destroy_](Program owned) { destroy(&owned); }};
}

DeviceCode GpuCompiler::run(const std::string& source, const std::string& name,
                            const std::string& arch, const std::vector<std::string>& options,
                            Output image, const std::string& folder) const {
  const auto no_fork = ForkSafeMutex<GpuCompiler>::share();  // The library has locks of its own.
  const OwnedProgram program = create(with_line_directives(source, folder), folder + name);
  std::vector<const char*> words;
  words.reserve(options.size());
  for (const std::string& option : options) words.push_back(option.c_str());
  const int status = compile_(program.get(), static_cast<int>(words.size()), words.data());

  DeviceCode code;
  code.log = read(program.get(), log_);
  while (code.log.ends_with('\0')) code.log.pop_back();
  if (status == kInvalidOption) throw Unsupported(cat(prefix_, " is too old: ", code.log));
  if (status != 0 && has_user_assembly(source)) {
    throw UserError("InvalidAPIUsage", cat("The inline assembly of ", name,
                                           " does not compile for ", arch, ":\n", code.log));
  }
  TILE_CHECK(status == 0, prefix_, " refused ", name, ": ", error_string_(status), "\n", code.log);
  code.image = read(program.get(), image);
  return code;
}

std::string GpuCompiler::read(Program program, Output output) const {
  size_t size = 0;
  TILE_CHECK(output.get_size(program, &size) == 0, prefix_, " gave no output");
  std::string bytes(size, '\0');
  TILE_CHECK(output.get_bytes(program, bytes.data()) == 0, prefix_, " gave no output");
  return bytes;
}

}  // namespace tile
