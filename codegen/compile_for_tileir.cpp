#include "codegen/compile_for_tileir.h"

#include <algorithm>

#include "codegen/analysis/dependence.h"
#include "codegen/analysis/integers.h"
#include "codegen/cpu/lower/float_math.h"
#include "codegen/gpu/passes.h"
#include "codegen/ir/rewrite.h"
#include "codegen/legalize/boxes.h"
#include "codegen/legalize/lane_loops.h"
#include "codegen/legalize/legalize.h"
#include "codegen/legalize/masks.h"
#include "codegen/print/tileir/print.h"
#include "codegen/tune/gpu_model.h"
#include "codegen/tune/triton_model.h"

namespace tile {
namespace {

constexpr std::string_view kName = "tileir";

// tileiras finds the instructions itself, so the capabilities only guide the choice of tiles.
Target tileir_target(std::string_view arch) {
  if (!arch.starts_with("sm_")) {
    throw UserError(
        "InvalidAPIUsage",
        cat("The backend tileir needs an architecture such as sm_100, not ", arch, "."));
  }
  if (arch.ends_with('a')) arch.remove_suffix(1);
  const bool has_large_dots = gpu_target(arch).max_cluster > 1;
  Target target = gpu_target(has_large_dots ? "sm_90a" : arch);
  target.name = arch;
  target.max_cluster = 1;
  return target;
}

// Any other block size would leave the tiles of its tensors off their grid.
class Model final : public GpuModel {
 public:
  using GpuModel::GpuModel;

  std::vector<Knob> knobs() const override { return tiling_knobs(); }

 private:
  Ints sizes_for(int axis) const override {
    if (is_batch(axis)) return {1};
    return axes_[axis].in_dot() ? powers_of_two(16, 256) : powers_of_two(1, 16384);
  }
};

// Whether the box is a cell of a grid of such boxes, and not one that lies wholly outside.
bool is_tile_of_its_tensor(BoxAccess box) {
  for (int dim = 0; dim < box.tensor().rank(); ++dim) {
    Value* origin = box.origin(dim);
    if (constant_int(origin) == 0) continue;
    if (!is_multiple_of(origin, std::max<int64_t>(run_of(box, dim), 1)) ||
        !provably_at_most(0, Affine::of(origin)) ||
        !provably_at_most(Affine::of(origin) + 1, Affine::of(box.tensor().size(dim)))) {
      return false;
    }
  }
  return box.rank() > 0 && (box.op->is(OpKind::Load) || ends_with_its_tensor(box));
}

// A Python float reaches a kernel as an f32, which is enough if that is all it is used as.
void narrow_float_params(Function& function) {
  const Uses uses(*function.body);
  const auto narrows = [](const Op* user) {
    return user->is(OpKind::Cast) && user->result()->dtype() == DType::F32;
  };
  for (const Op* param : function.params()) {
    Value* value = param->result();
    if (value->type != Type::scalar(DType::F64) || !std::ranges::all_of(uses.of(value), narrows))
      continue;
    value->type.dtype = DType::F32;
    for (Op* cast : uses.of(value)) replace_op(cast, {value});
  }
}

// Tile IR's own cast always saturates, where PyTorch's may give an infinity or a NaN.
void round_float8_in_integers(Function& function) {
  for (Op* cast : find_all(*function.body, OpKind::Cast)) {
    const DType dtype = cast->result()->dtype();
    if (!is_float8(dtype)) continue;
    Builder builder = Builder::before(cast);
    replace_op(cast, {cpu::narrow({&builder, cast->operand(0)}, dtype).value});
  }
}

Config grid_choices(const Function& function, Config config) {
  constexpr int64_t kBandRows = 8;
  config.persistent = false;
  if (config.l2_grouping == 0 && find_all(*function.body, OpKind::Dot).size() == 1)
    config.l2_grouping = kBandRows;
  return config;
}

SourceKernel print_tileir(Function& function, const Config& config, const Target& target,
                          const PassRunner& run) {
  refuse_overlaps(function, kName);
  const bool has_float8 = !target.name.starts_with("sm_8");
  refuse_dtypes(*function.body, kName, [&](DType dtype) {
    return dtype == DType::F8E4M3FNUZ || dtype == DType::F8E5M2FNUZ ||
           (is_float8(dtype) && !has_float8);
  });
  run("expand_picks", expand_picks);
  run("expand_masks", expand_masks);
  run("expand_boxes", expand_boxes, is_tile_of_its_tensor);
  run("straighten_boxes", straighten_boxes, Outside::Zeros);
  run("approximate_functions", approximate_functions, std::initializer_list{OpKind::Erf});
  run("round_float8_in_integers", round_float8_in_integers);
  run("compute_in_i32", compute_in_i32, [](DType dtype) { return dtype == DType::Bool; });
  run("map_grid", map_grid, grid_choices(function, config), target);
  run("simplify", simplify);
  run("narrow_float_params", narrow_float_params);
  return tileir::print(function);
}

}  // namespace

const SourceLanguage& tileir_language() {
  static const SourceLanguage language{
      .name = kName,
      .target = tileir_target,
      .lanes = [](const AxisUse& use, const Target&) { return next_power_of_two(use.block_size); },
      .choose_defaults = choose_triton_tiles,
      .cost_model = [](const Function& traced, Config& config, const Target& target)
          -> std::unique_ptr<CostModel> { return std::make_unique<Model>(traced, config, target); },
      .print = print_tileir};
  return language;
}

}  // namespace tile
