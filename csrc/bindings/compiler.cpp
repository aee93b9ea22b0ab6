// Targets and the backends. Compiling and running release the GIL.
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include "codegen/ir/text.h"
#include "codegen/ir/verify.h"
#include "codegen/pipeline.h"
#include "csrc/binary/compile.h"
#include "csrc/binary/devices.h"
#include "csrc/bindings/bindings.h"
#include "csrc/bindings/interpreter.h"
#include "csrc/cpu/cpu.h"
#include "csrc/cuda/nvrtc.h"
#include "csrc/hip/hiprtc.h"

namespace nb = nanobind;

namespace tile {
namespace {

// Each argument is a number or an address. `storages` are the tensors' (address, bytes).
void launch(const ExecutableHandle& executable, const Function& function, const nb::list& values,
            const std::vector<std::pair<uintptr_t, size_t>>& storages) {
  const std::vector<Op*> params = function.params();
  if (params.size() != values.size()) {
    throw UserError("InvalidAPIUsage", cat(function.name, " takes ", params.size(), " arguments"));
  }
  std::vector<Scalar> arguments;
  for (size_t i = 0; i < params.size(); ++i) {
    const Type& type = params[i]->result()->type;
    arguments.push_back(type.is_scalar() && is_float(type.dtype)
                            ? Scalar::of_float(nb::cast<double>(values[i]))
                            : Scalar::of_int(nb::cast<int64_t>(values[i])));
  }
  std::vector<MemoryRange> tensors;
  for (const auto& [start, bytes] : storages) tensors.push_back({start, bytes});
  const nb::gil_scoped_release no_gil;
  executable.shared->launch_within(arguments, tensors);
}

void bind_targets(nb::module_& module) {
  nb::class_<Target>(module, "Target")
      .def_ro("name", &Target::name)
      .def_ro("language", &Target::language)
      .def_ro("shared_bytes", &Target::shared_bytes)
      .def_prop_ro("adds_by_tma", [](const Target& x) { return x.has_tma && x.language.empty(); })
      .def_rw("num_sms", &Target::num_sms)
      .def_rw("vector_bytes", &Target::vector_bytes)
      .def_rw("registers", &Target::registers);
  module.def("cpu_target", cpu_target);
  module.def("gpu_target", gpu_target);
  module.def("device_target", device_target, nb::arg("ordinal"), nb::arg("arch") = "");
}

void bind_gpu(nb::module_& module) {
  nb::class_<GpuKernel>(module, "GpuKernel")
      .def_ro("name", &GpuKernel::name)
      .def_ro("source", &GpuKernel::source)
      .def_ro("threads", &GpuKernel::threads)
      .def_ro("shared_bytes", &GpuKernel::shared_bytes);
  def_compiler(module, "compile_for_gpu", compile_for_gpu);

  nb::class_<DeviceCode>(module, "DeviceCode")
      .def_prop_ro("image", [](const DeviceCode& code) { return to_bytes(code.image); })
      .def_ro("log", &DeviceCode::log)
      .def_ro("registers", &DeviceCode::registers)
      .def_ro("spill_bytes", &DeviceCode::spill_bytes);
  nb::class_<GpuCompiler>(module, "GpuCompiler")
      .def_prop_ro("architectures", &GpuCompiler::architectures)
      .def("compile", &GpuCompiler::compile, WithoutGil());
  nb::class_<Nvrtc, GpuCompiler>(module, "Nvrtc").def(nb::init<const std::string&>());
  nb::class_<Hiprtc, GpuCompiler>(module, "Hiprtc")
      .def(nb::init<const std::string&>())
      .def_static("clang_options", &Hiprtc::clang_options);
}

int64_t of_code(const Compiled& compiled, int64_t DeviceCode::* field) {
  const auto* device = std::get_if<DeviceKernel>(&compiled.binary);
  return device ? device->code.*field : 0;
}

void bind_binaries(nb::module_& module) {
  nb::class_<Compiled>(module, "Binary")
      .def_ro("was_cached", &Compiled::was_cached)
      .def_prop_ro("registers",
                   [](const Compiled& c) { return of_code(c, &DeviceCode::registers); })
      .def_prop_ro("spill_bytes",
                   [](const Compiled& c) { return of_code(c, &DeviceCode::spill_bytes); })
      .def("to_bytes", [](const Compiled& c) { return to_bytes(binary_to_bytes(c.binary)); })
      .def_static(
          "from_bytes",
          [](const nb::bytes& bytes) { return Compiled{binary_from_bytes(view_of(bytes))}; })
      .def(
          "load",
          [](const Compiled& c, std::optional<int> ordinal) {
            if (c.loaded) return ExecutableHandle{c.loaded};
            return ExecutableHandle{load_binary(c.binary, ordinal.value_or(0))};
          },
          nb::arg("ordinal").none() = nb::none(), WithoutGil());
  module.def("binary_key", binary_key, WithoutGil());
  module.def(
      "compile_binary",
      [](const Function& function, const Config& config, const Target& target,
         const GpuCompiler* compiler, nb::handle observer) {
        return with_locations(function, [&] {
          return compile_binary(function, config, target, compiler, observe_with(observer));
        });
      },
      nb::arg(), nb::arg(), nb::arg(), nb::arg().none(), nb::arg().none(), WithoutGil());
}

}  // namespace

PassObserver observe_with(nb::handle observer) {
  if (observer.is_none()) return {};
  return [observer](std::string_view pass, const Function& function) {
    const std::string text = print(function);
    const nb::gil_scoped_acquire gil;
    observer(pass, text);
  };
}

void bind_compiler(nb::module_& module) {
  nb::class_<ExecutableHandle>(module, "Executable").def(nb::init<>()).def("launch", launch);
  module.def("parse_ir", [](std::string_view text) {
    Function function = parse(text);
    verify(function);
    return function;
  });
  bind_targets(module);
  def_compiler(module, "cpu_source", cpu_source);
  bind_gpu(module);
  bind_binaries(module);
}

}  // namespace tile
