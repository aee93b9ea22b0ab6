// The search, and the means to try a launch in another process first.
#include <nanobind/stl/function.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include "codegen/analysis/effects.h"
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
