// Writing bundles, and loading them.
#include <nanobind/stl/array.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/shared_ptr.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/variant.h>
#include <nanobind/stl/vector.h>

#include "codegen/cpu/llvm/jit.h"
#include "codegen/ir/text.h"
#include "csrc/binary/compile.h"
#include "csrc/bindings/bindings.h"
#include "csrc/bindings/interpreter.h"
#include "csrc/bundle/describe.h"
#include "csrc/bundle/loaded_bundle.h"
#include "csrc/cache/seal.h"

namespace nb = nanobind;

namespace tile {
namespace {

bool draws_a_seed(const Bundle::Operator& exported) {
  const auto draws = [](const Op* op) {
    return op->is(OpKind::Aten) && op->attributes.text("name") == "aten::random_";
  };
  return std::ranges::any_of(exported.variants, [&](const Bundle::Variant& variant) {
    return has_op(*parse_program(variant.program).body, draws);
  });
}

// A tensor is its dtype's name and its sizes.
Bundle::Argument argument_from(nb::handle value) {
  if (value.is_none()) return {};
  if (nb::isinstance<nb::str>(value)) return nb::cast<std::string>(value);
  if (!nb::isinstance<nb::tuple>(value)) return scalar_from(value);
  auto [dtype, sizes] = nb::cast<std::pair<std::string, Ints>>(value);
  return Bundle::TensorArgument{torch_dtype_code(dtype).value_or(-1), std::move(sizes)};
}

std::vector<Bundle::Argument> arguments_from(const nb::list& values) {
  std::vector<Bundle::Argument> arguments;
  for (const nb::handle value : values) arguments.push_back(argument_from(value));
  return arguments;
}

bool has_constants(const Bundle::Operator& exported, const Bundle::Variant& variant,
                   const nb::list& call) {
  return call.size() == variant.example.size() &&
         !find_other_constant(Signature(exported), variant.example, arguments_from(call));
}

int add_binary(Bundle& bundle, const Compiled& compiled) {
  if (auto* device = std::get_if<DeviceKernel>(&bundle.binaries.emplace_back(compiled.binary))) {
    device->kernel.source.clear();
    device->code.log.clear();
  }
  return static_cast<int>(bundle.binaries.size()) - 1;
}

void bind_writing(nb::module_& module) {
  nb::class_<Bundle::Variant>(module, "BundleVariant")
      .def("__init__",
           [](Bundle::Variant* self, int target, const nb::list& example, const Program& program,
              std::vector<int> binaries, std::string outline) {
             new (self) Bundle::Variant{target, arguments_from(example), print(clone_host(program)),
                                        std::move(binaries), std::move(outline)};
           })
      .def_ro("target", &Bundle::Variant::target)
      .def_ro("outline", &Bundle::Variant::outline)
      .def("fake_results", [](const Bundle::Variant& variant, const nb::list& arguments,
                              const nb::callable& allocate) {
        return fake_results(parse_program(variant.program), arguments, allocate);
      });
  nb::class_<Bundle::Target>(module, "BundleTarget")
      .def(nb::init<std::string, std::vector<std::string>>())
      .def_prop_ro("is_cuda", &Bundle::Target::is_cuda);
  nb::class_<Bundle::Operator>(module, "BundleOperator")
      .def(nb::init<std::string, std::string, std::string, std::vector<int>, std::string,
                    std::vector<Bundle::Variant>>())
      .def_ro("space", &Bundle::Operator::space)
      .def_ro("name", &Bundle::Operator::name)
      .def_prop_ro("schema", [](const Bundle::Operator& each) { return to_text(each.schema); })
      .def_prop_ro("is_random", draws_a_seed)
      .def_ro("autocast", &Bundle::Operator::autocast)
      .def_ro("variants", &Bundle::Operator::variants)
      .def_ro("constants", &Bundle::Operator::constants)
      .def("has_constants", has_constants)
      .def("describe", [](const Bundle::Operator& each, const Bundle::Variant& variant) {
        return to_text(describe_call(Signature(each), variant.example));
      });
  nb::class_<Bundle>(module, "Bundle")
      .def(nb::init<>())
      .def_rw("targets", &Bundle::targets)
      .def_rw("operators", &Bundle::operators)
      .def("add_binary", add_binary)
      .def("to_bytes", [](const Bundle& bundle) {
        try {
          return to_bytes(bundle_to_bytes(bundle));
        } catch (const Unreadable& error) {
          throw UserError("InvalidBundle", cat("The bundle cannot be made: ", error.what(), "."));
        }
      });
  module.def("portable_target", [](const std::string& level, int threads) {
    Target target = portable_target(level);
    target.cpu_threads = threads;
    return target;
  });
  module.def("required_features", required_features);
}

}  // namespace

void bind_bundles(nb::module_& module) {
  bind_writing(module);
  nb::class_<LoadedBundle>(module, "LoadedBundle")
      .def_static("open",
                  [](const nb::bytes& path) {
                    const std::string name(view_of(path));
                    return without_gil([&] { return LoadedBundle::open(name); });
                  })
      .def_prop_ro("contents", &LoadedBundle::contents)
      .def("implement", &LoadedBundle::implement, nb::rv_policy::reference);
}

}  // namespace tile
