#pragma once

#include <nanobind/nanobind.h>

#include <memory>
#include <optional>
#include <string>
#include <utility>

#include "codegen/ir/program.h"
#include "codegen/pipeline.h"
#include "codegen/support/located_error.h"
#include "csrc/bindings/deep_stack.h"
#include "csrc/bindings/interpreter.h"
#include "csrc/executable.h"

namespace tile {

void bind_errors(nanobind::module_& module);
void bind_internals(nanobind::module_& module);
void bind_trace(nanobind::module_& module);
void bind_config(nanobind::module_& module);
void bind_compiler(nanobind::module_& module);
void bind_source(nanobind::module_& module);
void bind_host(nanobind::module_& module);
void bind_program(nanobind::module_& module);
void bind_gradients(nanobind::module_& module);
void bind_runtime(nanobind::module_& module);
void bind_shortcuts(nanobind::module_& module);
void bind_tune(nanobind::module_& module);
void bind_cache(nanobind::module_& module);
void bind_bundles(nanobind::module_& module);

// Python holds only this handle, so that a thread without the GIL may drop the executable.
struct ExecutableHandle {
  std::shared_ptr<const Executable> shared;
};

inline Scalar scalar_from(nanobind::handle number) {
  namespace nb = nanobind;
  if (nb::isinstance<nb::float_>(number)) return Scalar::of_float(nb::cast<double>(number));
  return Scalar::of_int(nb::cast<int64_t>(nb::int_(number)));
}

inline nanobind::object to_python(Scalar number, DType dtype) {
  if (dtype == DType::Bool) return nanobind::bool_(number.bits != 0);
  return is_float(dtype) ? nanobind::cast(number.as_float()) : nanobind::cast(number.as_int());
}

// Runs a program's guards, allocations and views on fake or meta tensors, whose sizes may be
// symbolic. Guards on addresses and devices count as holding. Gives the results, or None if the
// arguments do not fit. `allocate` takes sizes, strides and the names of a dtype and a device.
nanobind::object fake_results(const Program& program, const nanobind::list& arguments,
                              const nanobind::callable& allocate);

// `observer` is None, or takes the name of a pass and the IR as text. The caller keeps it alive.
PassObserver observe_with(nanobind::handle observer);

// Runs `work`, which compiles `function` and whose errors have their locations in it.
template <class Work>
auto with_locations(const Function& function, const Work& work) {
  try {
    std::optional<decltype(work())> result;
    with_stack_for(count_ops(function), [&] { result = work(); });
    return std::move(result).value();  // NOLINT(bugprone-unchecked-optional-access)
  } catch (const UserError& error) {
    rethrow_located(error, function.files);
  } catch (const std::logic_error& error) {  // Python would see an IndexError or a ValueError.
    throw InternalError(error.what());
  }
}

// Binds a compiler that takes a function, a config, a target and an observer.
template <class Compile>
void def_compiler(nanobind::module_& module, const char* name, Compile* compile) {
  namespace nb = nanobind;
  const auto located = [compile](const Function& function, const Config& config,
                                 const Target& target, nb::handle observer) {
    return with_locations(
        function, [&] { return compile(function, config, target, observe_with(observer)); });
  };
  module.def(name, located, nb::arg(), nb::arg(), nb::arg(), nb::arg().none(), WithoutGil());
}

}  // namespace tile
