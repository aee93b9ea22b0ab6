#include "codegen/tune/models.h"

#include <algorithm>
#include <array>

#include "codegen/tune/backends.h"
#include "codegen/tune/tileir_model.h"

namespace tile {
namespace {

struct Tuning {
  std::string_view backend;
  // Fills the open block sizes and reduction loops.
  void (*choose_defaults)(const Function& traced, Config& config, const Target& target);
  OwnedModel (*make_model)(const Function& traced, Config& config, const Target& target);
  // In place of choose_defaults, if the config is one function's own and gives no size.
  void (*choose_config)(const Function& traced, Config& config, const Target& target) = nullptr;
};

template <class Model>
OwnedModel make(const Function& traced, Config& config, const Target& target) {
  return std::make_unique<Model>(traced, config, target);
}

constexpr std::array kTunings = {
    Tuning{"cpu", choose_cpu_defaults, make_cpu_model},
    Tuning{"gpu", choose_gpu_defaults, make_gpu_model, choose_gpu_config},
    Tuning{"triton", choose_triton_tiles, make_triton_model},
    Tuning{"pallas", choose_tpu_defaults, make_tpu_model},
    Tuning{"tileir", choose_triton_tiles, make<TileIrModel>},
};

const Tuning& tuning_of(const Target& target) {
  std::string_view backend = target.language;
  if (backend.empty()) backend = target.is_gpu ? "gpu" : "cpu";
  const auto* found = std::ranges::find(kTunings, backend, &Tuning::backend);
  TILE_CHECK(found != kTunings.end(), backend, " has no cost model");
  return *found;
}

void make_room(Ints& entries, const Axis& axis, AttributeName slot) {
  const int64_t needed = axis.attributes.integer(slot, -1) + 1;
  entries.resize(std::max(std::ssize(entries), needed));
}

bool chooses_every_key(const Config& given, const Target& target, bool is_alone) {
  return tuning_of(target).choose_config && is_alone && given.block_sizes.empty() &&
         given.reduction_loops.empty();
}

}  // namespace

bool prices_schedules(const Function& function, const Config& given, const Target& target,
                      bool is_alone) {
  const auto is_open = [&](const Axis& axis) {
    const int64_t slot = axis.attributes.integer("slot", -1);
    return slot >= 0 && (slot >= std::ssize(given.block_sizes) || given.block_sizes[slot] == 0);
  };
  return target.is_gpu && (std::ranges::any_of(function.axes, is_open) ||
                           chooses_every_key(given, target, is_alone));
}

Config complete_config(const Function& function, Config given, const Target& target,
                       bool is_alone) {
  const Tuning& tuning = tuning_of(target);
  const bool is_free = chooses_every_key(given, target, is_alone);
  for (const Axis& axis : function.axes) {
    make_room(given.block_sizes, axis, "slot");
    make_room(given.reduction_loops, axis, "reduction_slot");
  }
  (is_free ? tuning.choose_config : tuning.choose_defaults)(function, given, target);
  return given;
}

std::unique_ptr<CostModel> make_cost_model(const Function& function, Config& config,
                                           const Target& target) {
  return tuning_of(target).make_model(function, config, target);
}

}  // namespace tile
