// Backends that print Python, and executables that call it.
#include <nanobind/stl/function.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/variant.h>
#include <nanobind/stl/vector.h>

#include "codegen/pipeline.h"
#include "codegen/print/python/source_kernel.h"
#include "csrc/bindings/bindings.h"

namespace nb = nanobind;

namespace tile {
namespace {

using Numbers = std::vector<std::variant<int64_t, double>>;

class PythonExecutable final : public Executable {
 public:
  // The function takes the GIL when it is called, copied or destroyed.
  PythonExecutable(std::vector<bool> is_float, std::function<void(const Numbers&)> launch)
      : is_float_(std::move(is_float)), launch_(std::move(launch)) {}

  void launch(std::span<const Scalar> arguments) const override {
    Numbers numbers(arguments.size());
    for (size_t i = 0; i < arguments.size(); ++i) {
      numbers[i] = arguments[i].as_int();
      if (is_float_.at(i)) numbers[i] = arguments[i].as_float();
    }
    launch_(numbers);
  }

 private:
  std::vector<bool> is_float_;
  std::function<void(const Numbers&)> launch_;
};

// As Python's Param, which can be pickled.
auto params_of(const SourceKernel& kernel) {
  std::vector<std::tuple<std::string, std::string_view, bool, std::string, int64_t>> params;
  params.reserve(kernel.params.size());
  for (const SourceKernel::Param& x : kernel.params) {
    params.emplace_back(x.name, name_of(x.dtype), x.is_tensor, x.geometry, x.divisor);
  }
  return params;
}

}  // namespace

void bind_source(nb::module_& module) {
  nb::class_<SourceKernel>(module, "SourceKernel")
      .def_ro("launcher", &SourceKernel::launcher)
      .def_ro("definitions", &SourceKernel::definitions)
      .def_prop_ro("params", params_of);
  module.def("source_target", source_target);
  def_compiler(module, "compile_to_source", compile_to_source);
  module.def("python_executable",
             [](std::vector<bool> is_float, std::function<void(const Numbers&)> launch) {
               return ExecutableHandle{
                   std::make_shared<PythonExecutable>(std::move(is_float), std::move(launch))};
             });
}

}  // namespace tile
