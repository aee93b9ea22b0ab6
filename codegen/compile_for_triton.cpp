#include "codegen/compile_for_triton.h"

#include <algorithm>

#include "codegen/gpu/passes.h"
#include "codegen/legalize/masks.h"
#include "codegen/legalize/triton/blocks.h"
#include "codegen/print/triton/printer.h"
#include "codegen/tune/triton_model.h"

namespace tile {
namespace {

constexpr int64_t kMostElements = 1 << 20;

Target triton_target(std::string_view arch) {
  Target target = gpu_target(arch == "sm_90" ? "sm_90a" : arch);
  target.max_cluster = 1;
  if (target.dialect == Dialect::Hip) return target;
  const int version = std::stoi(std::string(arch.substr(3)));
  target.has_tma = version >= 90;
  for (const DType dtype : {DType::F8E4M3, DType::F8E5M2}) {
    target.matrix_inputs |= int64_t{version >= 89} << static_cast<int>(dtype);
  }
  return target;
}

int64_t triton_lanes(const AxisUse& use, const Target& /*target*/) {
  const bool in_dot = use.dot_rows_bytes + use.dot_columns_bytes + use.dot_inner_bytes > 0;
  return std::max(next_power_of_two(use.block_size), in_dot ? least_depth(use.dot_inner_bytes) : 1);
}

void check_sizes(const Function& function) {
  walk(*function.body, [](const Op* op) {
    for (const Value* result : op->result_values()) {
      if (result->type.elements() <= kMostElements) continue;
      throw Unsupported(
          cat("Triton's tiles hold at most ", kMostElements, " elements, but this one has ",
              result->type.elements(), ". Choose smaller block sizes."),
          op->location);
    }
  });
}

// f16 holds every fp8 format exactly.
void widen_float8_dots(Function& function, const Target& target) {
  for (Op* dot : find_all(*function.body, OpKind::Dot)) {
    const DType dtype = dot->operand(0)->dtype();
    if (!is_float8(dtype) || target.multiplies(dtype)) continue;
    Builder builder = Builder::before(dot);
    for (const size_t i : {0, 1}) {
      dot->operands[i] = builder.cast(builder.cast(dot->operand(i), DType::F32), DType::F16);
    }
  }
}

// A row that is walked by several loops should stay in the cache until the last, and no longer.
void hint_evictions(Function& function) {
  if (has_op(*function.body, OpKind::Dot)) return;
  std::vector<Op*> loads = find_all(*function.body, OpKind::Load);
  std::erase_if(loads, [](const Op* op) { return !op->parent->parent->is(OpKind::For); });
  for (auto first = loads.begin(); first != loads.end(); ++first) {
    const auto again = std::find_if(first + 1, loads.end(), [&](const Op* op) {
      return op->operand(0) == (*first)->operand(0) && op->parent != (*first)->parent;
    });
    if (again == loads.end()) continue;
    (*first)->attributes.set("eviction", std::string("evict_last"));
    (*again)->attributes.set("eviction", std::string("evict_first"));
  }
}

SourceKernel print_triton(Function& function, const Config& given, const Target& target,
                          const PassRunner& run) {
  check_sizes(function);
  run("widen_float8_dots", widen_float8_dots, target);
  run("find_scans", find_scans);
  run("hint_evictions", hint_evictions);
  const Config config = settle_choices(function, given, target);
  run("leave_room_for_two", leave_room_for_two, config, target);
  // First, since a persistent grid's programs need no order among them.
  run("order_accesses", order_accesses);
  run("map_grid", map_grid, config, target);
  run("split_loops", split_loops, false);
  run("simplify", simplify);
  run("expand_masks", expand_masks);
  run("choose_blocks", choose_blocks, config, target);
  run("expand_boxes", expand_boxes, is_block);
  run("simplify", simplify);
  return TritonPrinter(function, config, target).run();
}

}  // namespace

const SourceLanguage& triton_language() {
  static const SourceLanguage language{.name = "triton",
                                       .target = triton_target,
                                       .lanes = triton_lanes,
                                       .choose_defaults = choose_triton_tiles,
                                       .cost_model = make_triton_model,
                                       .print = print_triton};
  return language;
}

}  // namespace tile
