// The tracer, for torch_tile._frontend.device. An Operand is valid only until its tracer finishes.
#include <nanobind/operators.h>
#include <nanobind/stl/function.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include "codegen/ir/text.h"
#include "codegen/trace/device/control.h"
#include "codegen/trace/device/cuts.h"
#include "codegen/trace/device/lanes.h"
#include "codegen/trace/device/ops.h"
#include "csrc/bindings/attributes.h"
#include "csrc/bindings/bindings.h"
#include "csrc/bindings/interpreter.h"

namespace nb = nanobind;

namespace tile {
namespace {

using namespace trace;  // NOLINT(google-build-using-namespace)

void bind_types(nb::module_& module) {
  nb::enum_<DType> dtypes(module, "DType");
  for (int i = 0; i <= static_cast<int>(DType::F64); ++i) {
    const auto dtype = static_cast<DType>(i);
    dtypes.value(std::string(name_of(dtype)).c_str(), dtype);
  }
  nb::class_<Dim>(module, "Dim")
      .def(nb::init<>())
      .def(nb::self == nb::self)  // NOLINT(misc-redundant-expression)
      .def("__hash__", [](Dim dim) { return dim.axis; });
  nb::class_<Operand>(module, "Operand")
      .def_ro("weak", &Operand::weak)
      .def_prop_ro("id", [](Operand x) { return reinterpret_cast<uintptr_t>(x.value); })
      .def_prop_ro("dtype", &Operand::dtype)
      .def_prop_ro(
          "shape", [](Operand x) { return x.shape(); }, nb::rv_policy::copy)
      .def("suggest_name", &suggest_name)
      .def("is_computed_from", &is_computed_from)
      .def("require_where_defined", &require_where_defined);
  nb::class_<Form>(module, "Form")
      .def_static("of", &Form::of)
      .def(nb::self == nb::self);  // NOLINT(misc-redundant-expression)
  nb::enum_<Index::Kind>(module, "IndexKind")
      .value("plain", Index::Kind::Plain)
      .value("range", Index::Kind::Range)
      .value("slice", Index::Kind::Slice)
      .value("address", Index::Kind::Address);
  nb::class_<Index>(module, "Index").def(nb::init<std::optional<Operand>, Index::Kind, bool>());
  nb::class_<Range>(module, "Range")
      .def(nb::init<Operand, Operand, Operand, std::optional<Dim>, std::optional<Operand>>());
  nb::class_<Piece>(module, "Piece").def_ro("begin", &Piece::begin).def_ro("end", &Piece::end);
  nb::class_<LoopEntry>(module, "LoopEntry")
      .def_ro("pieces", &LoopEntry::pieces)
      .def_ro("carried", &LoopEntry::carried);
  nb::class_<Distance>(module, "Distance")
      .def_ro("dim", &Distance::dim)
      .def_ro("constant", &Distance::constant)
      .def_ro("terms", &Distance::terms);
}

void bind_state(nb::class_<Tracer>& tracer) {
  tracer
      .def("__init__",
           [](Tracer* self, std::string name, DType index_dtype,
              std::function<std::string()> dot_precision, bool fast_math, bool dtype_asserts,
              bool saturates_e4m3) {
             new (self) Tracer(std::move(name), {index_dtype, std::move(dot_precision), fast_math,
                                                 dtype_asserts, saturates_e4m3});
           })
      .def("locate", [](Tracer& self, const nb::bytes& file,
                        int line) { self.locate(std::string(view_of(file)), line); })
      .def("integer", &Tracer::integer)
      .def("real", &Tracer::real)
      .def("boolean", &Tracer::boolean)
      .def("scalar_param", &Tracer::scalar_param)
      .def("tensor", &Tracer::tensor)
      .def("add_axis", &Tracer::add_axis)
      .def("add_whole_axis", &Tracer::add_whole_axis)
      .def("fix_length", &Tracer::fix_length)
      .def("note_sliced", &Tracer::note_sliced)
      .def("describe", nb::overload_cast<const Shape&>(&Tracer::describe, nb::const_))
      .def("set_hint",
           [](Tracer& self, Dim dim, int64_t hint) { self.axis(dim).attributes.set("hint", hint); })
      .def("block_size",
           [](const Tracer& self, Dim dim) { return Operand{self.block_size(dim), true}; })
      .def("constant_size",
           [](const Tracer& self, Dim dim) { return constant_int(self.block_size(dim)); })
      .def("finish", [](Tracer& self, const nb::callable& next_reduction_slot) {
        return self.finish([&] { return nb::cast<int64_t>(next_reduction_slot()); });
      });
}

void bind_operations(nb::class_<Tracer>& tracer) {
  tracer.def("broadcast_to", &broadcast_to)
      .def("permute", &permute)
      .def("unsqueeze", &unsqueeze)
      .def("squeeze", &squeeze)
      .def("reshape", &reshape)
      .def("remaining_axis", &remaining_axis)
      .def("length_along", &length_along)
      .def("window", &window)
      .def("concatenate", &concatenate)
      .def("gather", &trace::gather)
      .def("axis_of_length", &axis_of_length)
      .def("positions_along", &positions_along)
      .def("count_along", &count_along)
      .def("take", &take)
      .def("cut_short",
           [](Tracer& self, Operand x, int64_t dim, Operand count) {
             return Operand{cut_short(self, x.value, dim, count.value)};
           })
      .def("fit_to", &fit_to)
      .def("broadcast_together", &broadcast_together)
      .def("scan", &scan)
      .def("cumulate", &cumulate)
      .def("fold", &trace::fold)
      .def("sort", &trace::sort)
      .def("random_words", &random_words)
      .def("uniform", &uniform)
      .def("assert_all", &assert_all)
      .def("print_lanes", &print_lanes)
      .def("inline_asm", &inline_asm)
      .def("jagged_end", &jagged_end)
      .def("make_while", &make_while)
      .def("full", &full)
      .def("with_cuts_of", &with_cuts_of)
      .def("iota", &trace::iota)
      .def("pointwise", &pointwise)
      .def("where", &where)
      .def("cast", &trace::cast)
      .def("bitcast", &bitcast)
      .def("item", &item)
      .def("reduce", &trace::reduce)
      .def("variance", &variance)
      .def("softmax", &softmax)
      .def("dot", &dot)
      .def("matmul", &matmul)
      .def("load", &load)
      .def("store", &store)
      .def("atomic", &trace::atomic)
      .def("distance", &trace::distance)
      .def("common_form", &common_form)
      .def("conform", &conform)
      .def("begin_grid", &begin_grid)
      .def("begin_loops", &begin_loops)
      .def("end_loops", &end_loops)
      .def("count_ops_in", &count_ops_in)
      .def("abandon_loops", &abandon_loops)
      .def("begin_if", &begin_if)
      .def("begin_else", &begin_else)
      .def("end_if", &end_if);
}

}  // namespace

void bind_trace(nb::module_& module) {
  nb::class_<Function>(module, "Function")
      .def_ro("name", &Function::name)
      .def("__str__", [](const Function& function) { return print(function); });
  bind_types(module);
  nb::class_<Tracer> tracer(module, "Tracer");
  bind_state(tracer);
  bind_operations(tracer);
}

}  // namespace tile
