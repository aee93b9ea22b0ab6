// Facts about a traced function.
#include <nanobind/stl/string.h>

#include "codegen/analysis/determinism.h"
#include "codegen/support/text.h"
#include "csrc/bindings/bindings.h"

namespace nb = nanobind;

namespace tile {
namespace {

// Empty if the order of the programs cannot matter.
std::string describe_nondeterminism(const Function& function) {
  const Op* atomic = order_dependent_atomic(function);
  if (!atomic) return {};
  const auto file = static_cast<size_t>(atomic->location.file);
  const std::string place = file < function.files.size()
                                ? cat(" at ", function.files[file], ":", atomic->location.line)
                                : "";
  return cat("The kernel ", function.name, ", with its atomic_", atomic->attributes.text("combine"),
             place, ",");
}

}  // namespace

void bind_analysis(nb::module_& module) {
  module.def("describe_nondeterminism", describe_nondeterminism);
}

}  // namespace tile
