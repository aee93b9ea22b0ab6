// Plans, their tables and the operators that replay them.
#include <nanobind/stl/array.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/shared_ptr.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include "csrc/bindings/bindings.h"
#include "csrc/runtime/operator.h"

namespace nb = nanobind;

namespace tile {
namespace {

void bind_tables(nb::module_& module) {
  nb::class_<Plan>(module, "Plan").def_ro("tag", &Plan::tag).def_rw("outline", &Plan::outline);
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
  nb::class_<SchemaType>(module, "SchemaType")
      .def(nb::init<Operator::Kind, bool, bool, bool, bool>());
  nb::class_<Operator>(module, "Operator")
      .def("forget_plans", &Operator::forget_plans)
      .def("bypass_autograd", &Operator::bypass_autograd);
  module.def("pass_outline", pass_outline);
  module.def("dtype_code", [](const std::string& name) { return torch_dtype_code(name); });
  const nb::class_<Autograd> autograd(module, "Autograd");
  module.def("find_autograd", [](std::array<uint16_t, 3> keys, uint16_t in_place) {
    return Autograd::find({keys, in_place});
  });
  module.def(
      "implement_operator",
      [](const std::string& space, const std::string& name, std::string on_miss,
         std::vector<SchemaType> parameters, std::vector<SchemaType> results,
         LastPlan& last) -> Operator& {
        return Operator::implement(space, name, std::move(on_miss),
                                   {std::move(parameters), std::move(results)},
                                   last.shared_from_this());
      },
      nb::rv_policy::reference);
  module.def("implement_replay", implement_replay);
}

}  // namespace

void bind_runtime(nb::module_& module) {
  bind_tables(module);
  bind_operators(module);
}

}  // namespace tile
