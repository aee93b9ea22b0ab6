#include "codegen/backends.h"

#include <algorithm>

#include "codegen/compile_for_pallas.h"
#include "codegen/compile_for_tileir.h"
#include "codegen/compile_for_triton.h"
#include "codegen/tune/cpu_defaults.h"
#include "codegen/tune/cpu_model.h"
#include "codegen/tune/gpu_defaults.h"
#include "codegen/tune/gpu_lanes.h"
#include "codegen/tune/gpu_model.h"

namespace tile {
namespace {

const SourceLanguage& find_language(std::string_view name) {
  static const std::vector<const SourceLanguage*> languages = {
      &triton_language(), &pallas_language(), &tileir_language()};
  for (const SourceLanguage* language : languages) {
    if (language->name == name) return *language;
  }
  throw Unsupported(cat("There is no backend for ", name, "."));
}

void make_room(Ints& entries, const Axis& axis, const char* slot) {
  const int64_t needed = axis.attributes.integer(slot, -1) + 1;
  entries.resize(std::max(std::ssize(entries), needed));
}

}  // namespace

const SourceLanguage* language_of(const Target& target) {
  return target.language.empty() ? nullptr : &find_language(target.language);
}

Target source_target(std::string_view language, std::string_view arch) {
  Target target = find_language(language).target(arch);
  target.language = language;
  return target;
}

Config complete_config(std::span<const Function* const> functions, Config given,
                       const Target& target) {
  const SourceLanguage* language = language_of(target);
  const auto native = target.is_gpu ? choose_gpu_defaults : choose_cpu_defaults;
  const auto choose = language ? language->choose_defaults : native;
  for (const Function* function : functions) {
    for (const Axis& axis : function->axes) {
      make_room(given.block_sizes, axis, "slot");
      make_room(given.reduction_loops, axis, "reduction_slot");
    }
    choose(*function, given, target);
  }
  return given;
}

std::unique_ptr<CostModel> make_cost_model(const Function& function, Config& config,
                                           const Target& target) {
  if (const auto* language = language_of(target))
    return language->cost_model(function, config, target);
  if (target.is_gpu) return std::make_unique<GpuModel>(function, config, target);
  return std::make_unique<CpuModel>(function, config, target);
}

int64_t lanes_for(const AxisUse& use, const Target& target) {
  if (const auto* language = language_of(target)) return language->lanes(use, target);
  return target.is_gpu ? gpu_lanes_for(use, target) : use.block_size;
}

}  // namespace tile
