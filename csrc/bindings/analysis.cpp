// Facts about a traced function, and its checks.
#include <nanobind/stl/map.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/variant.h>
#include <nanobind/stl/vector.h>

#include "codegen/analysis/cost.h"
#include "codegen/analysis/determinism.h"
#include "codegen/ir/rewrite.h"
#include "codegen/passes/passes.h"
#include "codegen/program/checks/checks.h"
#include "codegen/support/text.h"
#include "csrc/bindings/bindings.h"

namespace nb = nanobind;

namespace tile {
namespace {

std::string place_of(const Function& function, Location location) {
  const auto file = static_cast<size_t>(location.file);
  return cat(file < function.files.size() ? function.files[file] : "line", ":", location.line);
}

// Empty if the order of the programs cannot matter.
std::string describe_nondeterminism(const Function& function) {
  const Op* atomic = order_dependent_atomic(function);
  if (!atomic) return {};
  return cat("The kernel ", function.name, ", with its atomic_", atomic->attributes.text("combine"),
             " at ", place_of(function, atomic->location), ",");
}

// Each argument is a number or an address, with the integers that are known to lie there.
Cost cost_of(const Function& function, const Config& config,
             const std::vector<std::pair<std::variant<int64_t, double>, Ints>>& given) {
  std::vector<CostArgument> arguments;
  for (const auto& [number, contents] : given) {
    const auto* real = std::get_if<double>(&number);
    arguments.push_back(
        {real ? Scalar::of_float(*real) : Scalar::of_int(std::get<int64_t>(number)), contents});
  }
  Cost cost = with_locations(function, [&] {
    Function bound = clone(function);
    bind_config(bound, config, [](const AxisUse& use) { return use.block_size; });
    return count_cost(std::move(bound), arguments);
  });
  for (auto& [location, text] : cost.assumptions) {
    text = cat(place_of(function, location), ": ", text);
  }
  return cost;
}

// `evaluate` takes a list of (op, operands, immediate).
void check_accesses(Function& function, const Config& config, const nb::callable& evaluate,
                    bool can_trace_again, bool bounds) {
  const auto ask = [&](const ScalarProgram& program) {
    const nb::gil_scoped_acquire gil;
    nb::list steps;
    for (const ScalarProgram::Step& step : program.steps) {
      const Ints operands(step.operands.begin(), step.operands.begin() + operand_count(step.kind));
      const bool is_bool = step.kind == OpKind::Constant && step.to == DType::Bool;
      const int64_t number = step.immediate.as_int();
      steps.append(nb::make_tuple(std::string(name_of(step.kind)), operands,
                                  is_bool ? nb::cast(number != 0) : nb::cast(number)));
    }
    return nb::cast<int64_t>(evaluate(steps));
  };
  const Host host{ask, can_trace_again};
  const nb::gil_scoped_release released;
  with_locations(function, [&] {
    check_stores(function, config, host);
    if (bounds) check_bounds(function, config, host);
    return true;
  });
}

}  // namespace

void bind_analysis(nb::module_& module) {
  module.def("describe_nondeterminism", describe_nondeterminism);
  module.def("check_accesses", check_accesses);
  nb::class_<Cost::Assumption>(module, "Assumption").def_ro("text", &Cost::Assumption::text);
  nb::class_<Cost>(module, "Cost")
      .def_ro("vector_flops", &Cost::vector_flops)
      .def_ro("dot_flops", &Cost::dot_flops)
      .def_ro("bytes_read", &Cost::bytes_read)
      .def_ro("bytes_written", &Cost::bytes_written)
      .def_ro("bytes_accessed", &Cost::bytes_accessed)
      .def_ro("assumptions", &Cost::assumptions);
  module.def("count_cost", cost_of, nb::call_guard<nb::gil_scoped_release>());
}

}  // namespace tile
