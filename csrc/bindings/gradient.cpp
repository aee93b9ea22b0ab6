// Derived backward passes, for python/torch_tile/_runtime/gradients.
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/variant.h>
#include <nanobind/stl/vector.h>

#include "codegen/gradient/derivative.h"
#include "csrc/bindings/bindings.h"
#include "csrc/bindings/symbols.h"

namespace nb = nanobind;

namespace tile {
namespace {

using gradient::Derivative;
using Tensors = std::vector<std::optional<host::Tensor>>;

Tensors backward(const Derivative& self, host::HostTracer& tracer, host::Symbols numbers,
                 std::vector<host::Tensor> kept, Tensors gradients, const Target& target,
                 bool is_deterministic) {
  const Derivative::Call call{std::move(numbers), std::move(kept), std::move(gradients), target,
                              is_deterministic};
  Tensors found;
  with_stack_for(self.program(), [&] { found = self.backward(tracer, call); });
  return found;
}

}  // namespace

void bind_gradients(nb::module_& module) {
  nb::class_<Derivative>(module, "Derivative")
      .def("__init__",
           [](Derivative* self, const Program& traced, const std::vector<Config>& configs,
              const Ints& wanted, const Ints& firsts) {
             with_stack_for(traced,
                            [&] { new (self) Derivative(traced, configs, wanted, firsts); });
           })
      .def("forward",
           [](const Derivative& self, host::HostTracer& tracer,
              const std::vector<host::Operand>& arguments) {
             std::vector<host::Tensor> results;
             with_stack_for(self.program(), [&] { results = self.forward(tracer, arguments); });
             return results;
           })
      .def("backward", backward)
      .def("config_for", &Derivative::config_for, nb::rv_policy::copy)
      .def_prop_ro("numbers", &Derivative::numbers)
      .def_prop_ro("kept", &Derivative::kept)
      .def_prop_ro("written", &Derivative::written)
      .def_prop_ro("varying_outputs", &Derivative::varying_outputs)
      .def_prop_ro("sources_of_kept", &Derivative::sources_of_kept);
}

}  // namespace tile
