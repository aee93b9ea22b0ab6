#include <algorithm>

#include "codegen/gpu/passes.h"
#include "codegen/legalize/masks.h"
#include "codegen/legalize/triton/choices.h"
#include "codegen/legalize/triton/passes.h"
#include "codegen/print/triton/printer.h"
#include "codegen/source_language.h"

namespace tile {
namespace {

constexpr int64_t kMostElements = 1 << 20;

int64_t lanes(const AxisUse& use) {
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

SourceKernel compile(Function& function, const Config& given, const Target& target,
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

const SourceLanguage kTriton{"triton", triton_target, lanes, compile};

}  // namespace tile
