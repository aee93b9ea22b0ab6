// Backends that print Python for another compiler. See docs/adding-a-backend.md.
#pragma once

#include <string_view>

#include "codegen/machine/target.h"
#include "codegen/passes/pass_runner.h"
#include "codegen/passes/passes.h"
#include "codegen/print/python/source_kernel.h"

namespace tile {

struct SourceLanguage {
  std::string_view name;
  Target (*target)(std::string_view arch);
  int64_t (*lanes)(const AxisUse& use);
  // Takes what `specialize` gave, runs the language's own passes on it, and prints it.
  SourceKernel (*compile)(Function& function, const Config& config, const Target& target,
                          const PassRunner& run);
};

extern const SourceLanguage kTriton;
extern const SourceLanguage kPallas;
extern const SourceLanguage kTileIr;

const SourceLanguage& find_language(std::string_view name);

}  // namespace tile
