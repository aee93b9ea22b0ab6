// The search, and the means to try a launch in another process first.
#include <nanobind/stl/function.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include "codegen/analysis/effects.h"
#include "codegen/explain/explain.h"
#include "codegen/tune/gpu_price.h"
#include "codegen/tune/space.h"
#include "csrc/binary/compile.h"
#include "csrc/bindings/bindings.h"
#include "csrc/bindings/interpreter.h"

namespace nb = nanobind;

namespace tile {
namespace {

using Ranges = std::vector<std::pair<uintptr_t, size_t>>;
// Given the bits of each argument, and the storages of the call. It may throw.
using Veto = std::function<void(const Ints&, const Ranges&)>;

class VettedExecutable final : public Executable {
 public:
  VettedExecutable(std::shared_ptr<const Executable> inner, Veto veto)
      : inner_(std::move(inner)), veto_(std::move(veto)) {}

  bool checks_bounds() const override { return true; }
  void launch(std::span<const Scalar> arguments) const override { launch_within(arguments, {}); }
  void launch_within(std::span<const Scalar> arguments,
                     std::span<const MemoryRange> tensors) const override {
    const Ints bits = mapped(arguments, &Scalar::as_int);
    Ranges ranges;
    for (const auto& [start, bytes] : tensors) ranges.emplace_back(start, bytes);
    veto_(bits, ranges);
    inner_->launch(arguments);
  }

 private:
  std::shared_ptr<const Executable> inner_;
  Veto veto_;
};

void launch_bits(const ExecutableHandle& executable, const Ints& bits) {
  executable.shared->launch(mapped(bits, Scalar::of_int));
}

// For each param that is a pointer, whether the function reads and whether it writes through it.
std::vector<std::optional<std::pair<bool, bool>>> pointer_uses(const Function& function) {
  std::vector<std::optional<std::pair<bool, bool>>> uses;
  const Effects effects(*function.body);
  for (const Op* param : function.params()) {
    auto& use = uses.emplace_back();
    if (param->result()->type.kind == TypeKind::Pointer)
      use.emplace(effects.reads(param), effects.writes(param));
  }
  return uses;
}

// By the names that benchmarks/gpu_model.py prints.
#define RATE(name) {#name, &SmRates::name}
const std::map<std::string, double SmRates::*>& rates_by_name() {
  static const std::map<std::string, double SmRates::*> table{RATE(cycles_per_second),
                                                              RATE(memory_bytes_per_cycle),
                                                              RATE(cache_bytes_per_cycle),
                                                              RATE(warp_unit_bytes_per_cycle),
                                                              RATE(norm_of_warps),
                                                              RATE(norm_of_blocks),
                                                              RATE(norm_of_memory),
                                                              RATE(issue_cycles),
                                                              RATE(instruction_cycles),
                                                              RATE(special_cycles),
                                                              RATE(pass_cycles),
                                                              RATE(copy_cycles),
                                                              RATE(hidden_share),
                                                              RATE(spill_moves),
                                                              RATE(block_cycles),
                                                              RATE(step_cycles),
                                                              RATE(warp_start_cycles),
                                                              RATE(start_cycles),
                                                              RATE(cluster_start_cycles),
                                                              RATE(op_cycles),
                                                              RATE(load_cycles),
                                                              RATE(fill_bytes_per_cycle),
                                                              RATE(awaited_bytes_per_cycle),
                                                              RATE(fill_cycles),
                                                              RATE(request_cycles),
                                                              RATE(dot_start_cycles),
                                                              RATE(dot_wait_cycles),
                                                              RATE(barrier_cycles),
                                                              RATE(shuffle_cycles),
                                                              RATE(exchange_cycles),
                                                              RATE(exchange_bytes_per_cycle)};
  return table;
}
#undef RATE

// For fitting the rates.
void bind_prices(nb::module_& module) {
  nb::class_<SmRates>(module, "SmRates")
      .def("fitted",
           [](const SmRates& rates) {
             std::map<std::string, double> values;
             for (const auto& [name, member] : rates_by_name()) values[name] = rates.*member;
             return values;
           })
      .def("set", [](SmRates& rates, const std::string& name, double value) {
        rates.*rates_by_name().at(name) = value;
      });
  module.def("rates_of", rates_of, nb::arg("target"), nb::arg("has_dots") = true);
  nb::class_<Schedule>(module, "Schedule")
      .def_ro("registers", &Schedule::registers)
      .def_ro("shared_bytes", &Schedule::shared_bytes)
      .def_ro("most_registers", &Schedule::most_registers)
      .def("seconds", [](const Schedule& schedule, const SmRates& rates, const Target& target) {
        return price_of(schedule, rates, target).seconds;
      });
  module.def(
      "schedules_of",
      [](const Function& traced, const Config& config, const Target& target) {
        return with_locations(
            traced, [&] { return schedules_of(GuessedFunction(traced, target), config, target); });
      },
      WithoutGil());
}

struct LocatedRemark : Remark {
  std::string file;
};

std::vector<LocatedRemark> explain_with(const Function& traced, const Config& config,
                                        const Target& target, const Compiled* compiled) {
  AssemblerReport report;
  if (const auto* device = compiled ? std::get_if<DeviceKernel>(&compiled->binary) : nullptr)
    report = {device->code.registers, device->code.spill_bytes, device->code.log};
  const auto remarks =
      with_locations(traced, [&] { return explain(traced, config, target, report); });
  return mapped(remarks, [&](const Remark& remark) {
    return LocatedRemark{remark, traced.file_of(remark.location)};
  });
}

void bind_explain(nb::module_& module) {
  nb::class_<LocatedRemark>(module, "Remark")
      .def_prop_ro("file", [](const LocatedRemark& remark) { return to_text(remark.file); })
      .def_prop_ro("line", [](const LocatedRemark& remark) { return remark.location.line; })
      .def_ro("topic", &Remark::topic)
      .def_ro("text", &Remark::text)
      .def_ro("advice", &Remark::advice);
  module.def("explain", explain_with, nb::arg(), nb::arg(), nb::arg(), nb::arg().none(),
             WithoutGil());
}

void bind_search(nb::module_& module) {
  nb::class_<Tunable>(module, "Tunable").def(nb::init<int64_t, int64_t, bool>());
  nb::class_<Space>(module, "Space")
      .def(nb::init<std::vector<const Function*>, std::vector<Config>, Target, std::vector<Tunable>,
                    const std::vector<std::string>&>(),
           nb::keep_alive<1, 2>())
      .def("candidate",
           [](const Space& space, const Point& point) {
             const Candidate candidate = space.candidate(point);
             return std::pair(candidate.configs, candidate.tunables);
           })
      .def("nearest_point",
           [](const Space& space, const std::vector<Config>& configs, const Ints& tunables) {
             return space.nearest_point({configs, tunables});
           })
      .def("predict", &Space::predict)
      .def("rank", [](const Space& space, size_t count) { return rank(space.landscape(), count); })
      .def(
          "search",
          [](const Space& space, double boldness, const std::vector<Point>& seeds) {
            return new Search(space.landscape(), boldness, seeds);
          },
          nb::keep_alive<0, 1>());
  nb::class_<Search>(module, "Search")
      .def("ask", &Search::ask)
      .def("tell", &Search::tell, nb::arg(), nb::arg().none());
}

}  // namespace

void bind_tune(nb::module_& module) {
  bind_explain(module);
  bind_prices(module);
  bind_search(module);
  module.def("vetted", [](const ExecutableHandle& executable, Veto veto) {
    return ExecutableHandle{std::make_shared<VettedExecutable>(executable.shared, std::move(veto))};
  });
  module.def("launch_bits", launch_bits, WithoutGil());
  module.def("pointer_uses", pointer_uses);
  module.def("toolchain_key", toolchain_key, nb::arg(), nb::arg().none());
  module.def("follows_addresses", [](const Function& function) {
    return function.attributes.flag("follows_addresses");
  });
  module.def("prints",
             [](const Function& function) { return has_op(*function.body, OpKind::Print); });
}

}  // namespace tile
