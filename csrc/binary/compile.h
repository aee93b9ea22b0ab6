// Compiles through the disk cache. Any thread may call these, and none touches a GPU.
#pragma once

#include "codegen/pipeline.h"
#include "csrc/binary/binary.h"

namespace tile {

struct Compiled {
  Binary binary;
  bool was_cached = true;
  // The simulator compiles as it loads, so that is done at once.
  std::shared_ptr<const Executable> loaded;
};

// A digest of the target, and of the builds of everything that compiles for it.
std::string toolchain_key(const Target& target, const GpuCompiler* compiler);

// A digest of all that affects what the compiler's passes and LLVM make, their own build included.
std::string binary_key(const Function& traced, const Config& config, const Target& target);

// A GPU target with no `compiler` is simulated. With an observer, the passes always run.
Compiled compile_binary(const Function& traced, const Config& config, const Target& target,
                        const GpuCompiler* compiler, const PassObserver& observer = {});

}  // namespace tile
