#include "codegen/gpu/passes.h"
#include "codegen/legalize/boxes.h"
#include "codegen/legalize/lane_loops.h"
#include "codegen/legalize/legalize.h"
#include "codegen/legalize/masks.h"
#include "codegen/legalize/tileir/passes.h"
#include "codegen/print/tileir/print.h"
#include "codegen/source_language.h"

namespace tile {
namespace {

constexpr std::string_view kName = "tileir";

int64_t lanes(const AxisUse& use) { return next_power_of_two(use.block_size); }

Config grid_choices(const Function& function, Config config) {
  constexpr int64_t kBandRows = 8;
  config.persistent = false;
  if (config.l2_grouping == 0 && find_all(*function.body, OpKind::Dot).size() == 1)
    config.l2_grouping = kBandRows;
  return config;
}

SourceKernel compile(Function& function, const Config& config, const Target& target,
                     const PassRunner& run) {
  refuse_overlaps(function, kName);
  const bool has_float8 = !target.name.starts_with("sm_8");
  refuse_dtypes(*function.body, kName, [&](DType dtype) {
    return dtype == DType::F8E4M3FNUZ || dtype == DType::F8E5M2FNUZ ||
           (is_float8(dtype) && !has_float8);
  });
  run("expand_picks", expand_picks);
  run("expand_masks", expand_masks);
  run("expand_boxes", expand_boxes, tileir::is_tile_of_its_tensor);
  run("straighten_boxes", straighten_boxes, Outside::Zeros);
  run("approximate_functions", approximate_functions, std::initializer_list{OpKind::Erf});
  run("round_float8_in_integers", tileir::round_float8_in_integers);
  run("compute_in_i32", compute_in_i32, [](DType dtype) { return dtype == DType::Bool; });
  run("map_grid", map_grid, grid_choices(function, config), target);
  run("simplify", simplify);
  run("narrow_float_params", tileir::narrow_float_params);
  return tileir::print(function);
}

}  // namespace

const SourceLanguage kTileIr{kName, tileir_target, lanes, compile};

}  // namespace tile
