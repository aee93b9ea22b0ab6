// The tracer of host code, for python/torch_tile/_frontend. A View is valid only while its tracer
// lives, so each HostTensor holds that too.
#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/variant.h>
#include <nanobind/stl/vector.h>
#include <nanobind/typing.h>

#include <algorithm>
#include <cmath>

#include "codegen/trace/host/facts.h"
#include "codegen/trace/host/tracer.h"
#include "csrc/bindings/attributes.h"
#include "csrc/bindings/bindings.h"
#include "csrc/bindings/symbols.h"

namespace nb = nanobind;

namespace tile {
namespace {

using namespace host;  // NOLINT(google-build-using-namespace)

Symbol plain(Scalar number, const Symbol& like) { return {number, like.dtype()}; }

// `name` is an op's, or "int", "float" or "product". None if Python must compute with the hints.
std::optional<Symbol> compute_named(std::string_view name, const nb::tuple& given) {
  const auto operands = nb::cast<Symbols>(given);
  const auto reals = std::ranges::count(operands, DType::F64, &Symbol::dtype);
  std::vector<double> long_ints;
  for (const nb::handle each : given) {
    if (const auto near = as_long_int(each)) long_ints.push_back(*near);
  }
  const bool is_too_long = contains(long_ints, HUGE_VAL) || contains(long_ints, -HUGE_VAL);
  if (is_too_long || (reals > 0 && reals == std::ssize(long_ints) && name != "div")) {
    for (const Symbol& operand : operands) operand.specialize();
    return std::nullopt;
  }
  if (name == "product") return exact_product(operands);
  if (name == "int" || name == "float") {
    return convert(operands.at(0), name == "int" ? DType::I64 : DType::F64);
  }
  return compute(parse_op_kind(name).value(), operands);
}

void bind_symbols(nb::module_& module) {
  const auto method = []<class Result>(Result (*function)(const Symbol&)) {
    return [function](const SymbolHandle& self) { return function(self.symbol); };
  };
  nb::class_<SymbolHandle>(module, "Symbol")
      .def(nb::init<Symbol>())
      .def_prop_ro("hint", method(+[](const Symbol& x) { return plain(x.hint(), x); }))
      .def_prop_ro("id", method(+[](const Symbol& x) {
                     return x.builder() ? std::bit_cast<int64_t>(x.value_in(*x.builder())) : 0;
                   }))
      .def("__bool__", method(+[](const Symbol& x) { return static_cast<bool>(x); }))
      .def("is_from_number", method(+[](const Symbol& x) { return x.is_from_number(); }))
      .def("simplest", method(+[](const Symbol& x) { return x.simplest(); }))
      .def("specialize", method(+[](const Symbol& x) { return plain(x.specialize(), x); }))
      .def("formula", method(formula_of))
      .def("magnitude", method(magnitude))
      .def("capacity", method(capacity_for))
      .def("param_dtype", method(+[](const Symbol& x) { return torch_name_of(param_dtype(x)); }))
      .def("facts", method(param_facts));
  module.attr("NARROW_LIMIT") = kNarrowLimit;
  module.def("compute", compute_named);
  module.def("select", host::select);
  module.def("size_class", size_class);
  module.def("fine_size_class", fine_size_class);
  module.def("broadcast_shapes", broadcast_shapes);
  module.def("wrap_dim", wrap_dim);
}

void bind_views(nb::module_& module) {
  nb::class_<Tensor>(module, "View")
      .def_prop_rw(
          "name", [](const Tensor& x) { return x.value->name; },
          [](const Tensor& x, std::string name) { x.value->name = std::move(name); })
      .def_prop_ro("dtype", [](const Tensor& x) { return x.dtype().name; })
      .def_prop_ro("rank", &Tensor::rank)
      .def_prop_ro("alias",
                   [](const Tensor& x) { return x.buffer()->op->attributes.integer("alias"); })
      .def("address", &Tensor::address)
      .def("shape", &Tensor::shape)
      .def("stride", &Tensor::stride)
      .def("facts", pointer_facts)
      .def("is_wide", is_wide)
      .def("is_contiguous", is_contiguous)
      .def("require_own_dtype", require_own_dtype)
      .def("view", view)
      .def("view_contiguous", view_contiguous)
      .def("reinterpret", reinterpret)
      .def("detach", detach)
      .def("permute", host::permute)
      .def("unsqueeze", host::unsqueeze)
      .def("squeeze", host::squeeze)
      .def("expand", expand)
      .def("select", select_index)
      .def("narrow", narrow)
      .def("slice", slice, nb::arg(), nb::arg().none(), nb::arg().none(), nb::arg().none());
}

}  // namespace

void bind_host(nb::module_& module) {
  const nb::exception<Untraceable> untraceable(module, "Untraceable", PyExc_BaseException);
  nb::enum_<Generality>(module, "Generality")
      .value("EXACT", Generality::Exact)
      .value("ANY_SIZE_CLASS", Generality::AnySizeClass)
      .value("ANY_ALIGNMENT", Generality::AnyAlignment);
  bind_symbols(module);
  bind_views(module);
  nb::class_<HostTracer>(module, "HostTracer")
      .def(nb::init<std::string, Generality, Aliases>())
      .def("add_number", &HostTracer::add_number)
      .def("add_size", &HostTracer::add_size)
      .def("add_tensor", &HostTracer::add_tensor)
      .def("allocate", &HostTracer::allocate, nb::arg(), nb::arg(), nb::arg(), nb::arg().none())
      .def("call", &HostTracer::call)
      .def("launch",
           [](HostTracer& self, Function& kernel, const std::vector<Operand>& arguments) {
             self.launch(std::exchange(kernel, {}), arguments);
           })
      .def("add_kernel", &HostTracer::add_kernel)
      .def("inline_call", &HostTracer::inline_call)
      .def("find_aliases", &HostTracer::find_aliases)
      .def("finish", &HostTracer::finish);
}

}  // namespace tile
