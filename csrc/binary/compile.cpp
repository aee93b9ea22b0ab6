#include "csrc/binary/compile.h"

#include "codegen/ir/rewrite.h"
#include "codegen/ir/text.h"
#include "csrc/binary/fields.h"
#include "csrc/cache/build_id.h"
#include "csrc/cache/digest.h"
#include "csrc/cache/find_or_make.h"

namespace tile {
namespace {

// Hints have had their say in the config, and would keep dynamic shapes from sharing a binary.
std::string without_hints(const Function& traced) {
  Function function = clone(traced);
  for (Axis& axis : function.axes) axis.attributes.set("hint", int64_t{0});
  return print(function);
}

// The text of the IR has no locations. GPU code names its source lines, and a failed assertion
// reports a whole path; with no assertion, a project that moves keeps its binaries.
std::string locations_of(const Function& traced) {
  Writer writer;
  walk(*traced.body, [&](const Op* op) { writer.write(op->location); });
  const bool asserts = has_op(*traced.body, OpKind::Assert);
  for (const std::string& path : traced.files) {
    writer.write(asserts ? path : path.substr(path.rfind('/') + 1));
  }
  return std::move(writer.bytes);
}

template <class Make>
auto cached(std::string_view label, std::string_view key, std::string_view extension,
            bool& was_cached, const Make& make) {
  return decode<decltype(make())>(find_or_make(label, key, extension, [&] {
    was_cached = false;
    return encode(make());
  }));
}

const std::string& own_build() {
  static const std::string id = build_id(reinterpret_cast<const void*>(&compile_for_gpu));
  return id;
}

}  // namespace

std::string toolchain_key(const Target& target, const GpuCompiler* compiler) {
  const std::string backend = compiler ? compiler->id() : target.is_gpu ? "" : cpu_compiler_id();
  return digest_of(encode(own_build(), backend, target));
}

std::string binary_key(const Function& traced, const Config& config, const Target& target) {
  Target relevant = target;
  if (!target.is_gpu) relevant.cpu_threads = 1;  // CPU code serves any number of threads.
  return digest_of(encode(own_build(), target.is_gpu ? "" : cpu_compiler_id(), relevant, config,
                          without_hints(traced), locations_of(traced)));
}

Compiled compile_binary(const Function& traced, const Config& config, const Target& target,
                        const GpuCompiler* compiler, const PassObserver& observer) {
  Compiled compiled;
  compiled.was_cached = !observer;
  const auto run_passes = [&](std::string_view extension, const auto& compile) {
    const auto make = [&] { return compile(traced, config, target, observer); };
    if (observer) return make();
    return cached(traced.name, binary_key(traced, config, target), extension, compiled.was_cached,
                  make);
  };
  if (!target.is_gpu) {
    compiled.binary = run_passes("cpu", compile_for_cpu);
    return compiled;
  }
  GpuKernel kernel = run_passes("gpu", compile_for_gpu);
  if (!compiler) {
    compiled.binary = std::move(kernel);
    compiled.loaded = load_binary(compiled.binary, 0);
    return compiled;
  }
  // An entry of its own, since many configs and edits lead to the same source.
  const std::string key =
      encode(own_build(), compiler->id(), target.name, kernel.name, kernel.source);
  DeviceCode code = cached(traced.name, key, "code", compiled.was_cached, [&] {
    return compiler->compile(kernel.source, kernel.name, target.name);
  });
  compiled.binary = DeviceKernel{std::move(kernel), std::move(code)};
  return compiled;
}

}  // namespace tile
