// A traced call: its passes, and what is read from it.
#include <nanobind/stl/function.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/set.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/variant.h>
#include <nanobind/stl/vector.h>

#include "codegen/analysis/buffers.h"
#include "codegen/analysis/determinism.h"
#include "codegen/call_cost.h"
#include "codegen/gpu/launches/packing.h"
#include "codegen/ir/text.h"
#include "codegen/plan_launches.h"
#include "codegen/print/python/host_printer.h"
#include "codegen/program/passes.h"
#include "csrc/bindings/bindings.h"
#include "csrc/bindings/interpreter.h"
#include "csrc/runtime/make_plan.h"

namespace nb = nanobind;

namespace tile {
namespace {

// Their places among the tensors and numbers of the call.
template <bool (BufferUses::*Test)(const Value*) const>
Ints arguments_where(const Program& program) {
  const BufferUses uses(program);
  const Values arguments = program.arguments();
  return filtered(numbers_below(std::ssize(arguments)),
                  [&](int64_t i) { return (uses.*Test)(arguments[i]); });
}

Plan plan_with(const Program& program, int tag, const std::vector<ExecutableHandle>& handles) {
  TILE_CHECK(handles.size() == program.kernels.size(), "each kernel needs an executable");
  Plan plan = make_plan(program, mapped(handles, &ExecutableHandle::shared));
  plan.tag = tag;
  return plan;
}

void bind_cost(nb::module_& module) {
  nb::class_<Cost>(module, "Cost")
      .def(nb::init<>())
      .def_ro("vector_flops", &Cost::vector_flops)
      .def_ro("dot_flops", &Cost::dot_flops)
      .def_ro("bytes_read", &Cost::bytes_read)
      .def_ro("bytes_written", &Cost::bytes_written)
      .def_ro("bytes_accessed", &Cost::bytes_accessed)
      .def_prop_ro(
          "assumptions",
          [](const Cost& cost) { return mapped(cost.assumptions, &Cost::Assumption::text); })
      .def(
          "add",
          [](Cost& total, const Program& program, const std::vector<Config>& configs,
             const ReadIntegers& read) {
            with_stack_for(program, [&] { add_call_cost(total, program, configs, read); });
          },
          WithoutGil());
}

}  // namespace

void bind_program(nb::module_& module) {
  nb::class_<Program>(module, "Program")
      .def_ro("kernels", &Program::kernels)
      .def("__str__", [](const Program& program) { return to_text(print(program)); })
      .def("copy", [](const Program& program) { return clone(program); })
      .def("written_arguments", arguments_where<&BufferUses::is_written>)
      .def("differentiated_arguments", arguments_where<&BufferUses::is_differentiated>)
      .def("expand_whole_ops", expand_whole_ops, WithoutGil())
      .def(
          "choose_packed_operands",
          [](Program& program, const Target& target) {
            with_stack_for(program, [&] { choose_packed_operands(program, target); });
          },
          WithoutGil())
      .def(
          "check_accesses",
          [](Program& program, const std::vector<Config>& configs, bool bounds) {
            std::vector<Config> made;
            with_stack_for(program, [&] { made = check_accesses(program, configs, bounds); });
            return made;
          },
          WithoutGil())
      .def(
          "plan_launches",
          [](const Program& program, const std::vector<Config>& configs, const Target& target) {
            Launches made;
            with_stack_for(program, [&] { made = plan_launches(program, configs, target); });
            return std::pair(std::move(made.program), std::move(made.configs));
          },
          WithoutGil())
      .def("fill_allocations", fill_allocations)
      .def("plan", plan_with)
      .def("plan_of_guards", [](const Program& program, int tag) {
        Plan plan = make_plan_of_guards(program);
        plan.tag = tag;
        return plan;
      });
  nb::class_<HostPrinter>(module, "HostPrinter")
      .def(nb::init<const Program&, std::set<std::string>>(), nb::keep_alive<1, 2>())
      .def("take_argument", &HostPrinter::take_argument)
      .def("print_steps", &HostPrinter::print_steps)
      .def_prop_ro("results", &HostPrinter::results);
  module.def("describe_nondeterminism", describe_nondeterminism);
  bind_cost(module);
}

}  // namespace tile
