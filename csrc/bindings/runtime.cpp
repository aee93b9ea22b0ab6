// Plans, their tables and the operators that replay them.
#include <nanobind/stl/array.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/shared_ptr.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/variant.h>
#include <nanobind/stl/vector.h>

#include "csrc/bindings/bindings.h"
#include "csrc/runtime/operator.h"

namespace nb = nanobind;

namespace tile {
namespace {

using Slots = std::vector<Plan::Slot>;
using OperandValue = decltype(Plan::Operand::value);

Plan::Slot add_step(Plan& plan, std::string_view op, std::string_view dtype_name,
                    const Slots& operands, nb::handle immediate) {
  const OpKind kind = parse_op_kind(op).value();
  const DType dtype = parse_dtype(dtype_name).value();
  if (kind == OpKind::Param) return plan.program.input(nb::cast<int>(immediate), dtype);
  if (kind == OpKind::Constant) return plan.program.constant(scalar_from(immediate), dtype);
  return plan.program.apply(kind, dtype, operands);
}

void add_call(Plan& plan, std::string name, std::string overload,
              const std::vector<std::pair<OperandValue, bool>>& operands) {
  Plan::Call call{std::move(name), std::move(overload), {}};
  for (const auto& [value, is_optional] : operands) call.operands.push_back({value, is_optional});
  plan.steps.emplace_back(std::move(call));
}

void add_launch(Plan& plan, const ExecutableHandle& executable,
                const std::vector<std::pair<Plan::Slot, int>>& arguments) {
  Plan::Launch launch{executable.shared, {}};
  for (const auto& [slot, buffer] : arguments) launch.arguments.push_back({slot, buffer});
  plan.steps.emplace_back(std::move(launch));
}

// For each step, what add_step takes. Here and in guards, a float is given as its bits.
nb::list program_of(const Plan& plan) {
  nb::list steps;
  for (const ScalarProgram::Step& step : plan.program.steps) {
    const auto operands =
        std::span(step.operands).first(std::clamp(operand_count(step.kind), 0, 3));
    steps.append(nb::make_tuple(name_of(step.kind), name_of(step.to),
                                Slots(operands.begin(), operands.end()), step.immediate.bits));
  }
  return steps;
}

std::vector<std::pair<int, int64_t>> pairs_of(const std::vector<Plan::Guard>& guards) {
  std::vector<std::pair<int, int64_t>> pairs;
  for (const auto& [index, value] : guards) pairs.emplace_back(index, value.bits);
  return pairs;
}

std::vector<Plan::Allocate> allocations_of(const Plan& plan) {
  std::vector<Plan::Allocate> allocations;
  for (const auto& step : plan.steps) {
    if (const auto* each = std::get_if<Plan::Allocate>(&step)) allocations.push_back(*each);
  }
  return allocations;
}

std::pair<int32_t, int32_t> device_code(const std::string& device) {
  uint32_t type = 0;
  int32_t index = 0;
  check_torch(torch_parse_device_string(device.c_str(), &type, &index), "parse a device");
  return {static_cast<int32_t>(type), index};
}

void bind_plan(nb::module_& module) {
  nb::class_<Plan::Geometry>(module, "Geometry")
      .def(nb::init<Slots, Slots, Plan::Slot>())
      .def_ro("sizes", &Plan::Geometry::sizes)
      .def_ro("strides", &Plan::Geometry::strides)
      .def_ro("offset", &Plan::Geometry::offset);
  nb::class_<Plan::Allocate>(module, "PlanAllocation")
      .def_ro("geometry", &Plan::Allocate::geometry)
      .def_ro("device_type", &Plan::Allocate::device_type)
      .def_prop_ro("dtype",
                   [](const Plan::Allocate& step) { return torch_dtype_name(step.dtype); });
  nb::class_<Plan::Tensor>(module, "PlanTensor")
      .def(nb::init<int, std::optional<Plan::Geometry>>(), nb::arg("buffer"),
           nb::arg("view").none())
      .def_ro("buffer", &Plan::Tensor::buffer)
      .def_ro("view", &Plan::Tensor::view);
  nb::class_<Plan::Number>(module, "PlanNumber")
      .def("__init__", [](Plan::Number* self, Plan::Slot slot, std::string_view dtype) {
        new (self) Plan::Number{slot, parse_dtype(dtype).value()};
      });
  nb::class_<Plan>(module, "Plan")
      .def(nb::init<int, size_t>())
      .def_ro("tag", &Plan::tag)
      .def_rw("nondeterministic", &Plan::nondeterministic)
      .def_ro("input_count", &Plan::input_count)
      .def_ro("results", &Plan::results)
      .def_prop_ro("program", program_of)
      .def_prop_ro("input_guards", [](const Plan& plan) { return pairs_of(plan.input_guards); })
      .def_prop_ro("guards", [](const Plan& plan) { return pairs_of(plan.guards); })
      .def_prop_ro("allocations", allocations_of)
      .def("add_step", add_step)
      .def("guard_input",
           [](Plan& plan, int input, nb::handle value) {
             plan.input_guards.push_back({input, scalar_from(value)});
           })
      .def("guard", [](Plan& plan, Plan::Slot slot,
                       nb::handle value) { plan.guards.push_back({slot, scalar_from(value)}); })
      .def("allocate",
           [](Plan& plan, const Plan::Geometry& geometry, int32_t dtype, int32_t type,
              int32_t index) {
             plan.steps.emplace_back(Plan::Allocate{geometry, dtype, type, index});
           })
      .def("call", add_call)
      .def("launch", add_launch)
      .def("add_result",
           [](Plan& plan, const Plan::Tensor& result) { plan.results.push_back(result); });
  module.def("dtype_code", torch_dtype_code);
  module.def("device_code", device_code);
}

void bind_tables(nb::module_& module) {
  nb::class_<LastPlan>(module, "LastPlan")
      .def(nb::new_([] { return std::make_shared<LastPlan>(); }))
      .def_prop_rw(
          "tag", [](const LastPlan& last) { return last.tag.load(); },
          [](LastPlan& last, int tag) { last.tag = tag; });
  nb::class_<PlanTable>(module, "PlanTable").def_prop_ro("number", &PlanTable::number);
  module.def("create_table", [](std::vector<bool> is_tensor, LastPlan& last) {
    return PlanTable::create(std::move(is_tensor), last.shared_from_this());
  });
  module.def("add_plan", [](int64_t number, const Plan& plan) {
    if (const auto table = PlanTable::find(number)) table->add(std::make_shared<Plan>(plan));
  });
}

void bind_operators(nb::module_& module) {
  nb::enum_<Operator::Kind>(module, "ParameterKind")
      .value("Tensor", Operator::Kind::Tensor)
      .value("Number", Operator::Kind::Number)
      .value("Constant", Operator::Kind::Constant)
      .value("String", Operator::Kind::String);
  nb::class_<Operator::Parameter>(module, "Parameter")
      .def(nb::init<Operator::Kind, bool, bool>())
      .def_ro("kind", &Operator::Parameter::kind);
  nb::class_<Operator>(module, "Operator")
      .def("forget_plans", &Operator::forget_plans)
      .def("bypass_autograd", &Operator::bypass_autograd);
  const nb::class_<Autograd> autograd(module, "Autograd");
  module.def("find_autograd", [](std::array<uint16_t, 3> keys, uint16_t in_place) {
    return Autograd::find({keys, in_place});
  });
  module.def(
      "implement_operator",
      [](const std::string& space, const std::string& name, std::string on_miss,
         std::vector<Operator::Parameter> parameters, LastPlan& last) -> Operator& {
        return Operator::implement(space, name, std::move(on_miss), std::move(parameters),
                                   last.shared_from_this());
      },
      nb::rv_policy::reference);
  module.def("implement_replay", implement_replay);
}

}  // namespace

void bind_runtime(nb::module_& module) {
  bind_plan(module);
  bind_tables(module);
  bind_operators(module);
}

}  // namespace tile
