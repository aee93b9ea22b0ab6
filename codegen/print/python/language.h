// Backends that print Python for another compiler. See docs/adding-a-backend.md.
#pragma once

#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "codegen/machine/target.h"
#include "codegen/passes/pass_runner.h"
#include "codegen/passes/passes.h"

namespace tile {

class CostModel;

// One top-level loop as Python. Its launcher takes a strided torch tensor for each param that is
// one, and else a number.
struct SourceKernel {
  struct Param {
    std::string name;
    DType dtype = DType::I32;
    // A pointer that may reach any memory has no tensor, and counts as the i64 0.
    bool is_tensor = false;
    // Of a tensor: Python that gives its sizes and its strides from the params that are numbers.
    std::string geometry;
    int64_t divisor = 1;  // Of the number, or of the address.
  };

  std::string launcher;
  // The imports, then each function and constant. Kernels that share a file may share these.
  std::vector<std::string> definitions;
  std::vector<Param> params;
};

struct SourceLanguage {
  std::string_view name;
  // Throws UserError for a name that is not one of its architectures.
  Target (*target)(std::string_view arch);
  int64_t (*lanes)(const AxisUse& use, const Target& target);
  // Fills the open block sizes and reduction loops.
  void (*choose_defaults)(const Function& traced, Config& config, const Target& target);
  std::unique_ptr<CostModel> (*cost_model)(const Function& traced, Config& config,
                                           const Target& target);
  // Takes what `specialize` gave, and may run more passes on it.
  SourceKernel (*print)(Function& function, const Config& config, const Target& target,
                        const PassRunner& run);
};

}  // namespace tile
