#include "codegen/analysis/dependence.h"
#include "codegen/legalize/boxes.h"
#include "codegen/legalize/lane_loops.h"
#include "codegen/legalize/legalize.h"
#include "codegen/legalize/masks.h"
#include "codegen/legalize/pallas/passes.h"
#include "codegen/print/pallas/print.h"
#include "codegen/source_language.h"

namespace tile {
namespace {

constexpr std::string_view kName = "pallas";

int64_t lanes(const AxisUse& use) { return use.block_size; }

bool is_missing(DType dtype) {
  return dtype == DType::F64 || dtype == DType::U64 || dtype == DType::F8E4M3FNUZ ||
         dtype == DType::F8E5M2FNUZ;
}

SourceKernel compile(Function& function, const Config& /*config*/, const Target& target,
                     const PassRunner& run) {
  refuse_overlaps(function, kName);
  run("hoist_doubles", pallas::hoist_doubles);
  refuse_dtypes(grid_of(function)->body(), kName, is_missing);
  run("sweep_indexed_accesses", pallas::sweep_indexed_accesses);
  run("expand_picks", expand_picks);
  run("narrow_fills", pallas::narrow_fills);
  run("expand_masks", expand_masks);
  run("approximate_functions", approximate_functions, std::initializer_list{OpKind::Expm1});
  run("compute_in_i32", compute_in_i32,
      [](DType dtype) { return !is_float(dtype) && bytes_of(dtype) < 4; });
  run("simplify", simplify);
  run("narrow_integers", pallas::narrow_integers);
  run("straighten_boxes", straighten_boxes, Outside::Anything);
  run("simplify", simplify);
  run("widen_shuffles", pallas::widen_shuffles);
  run("hoist_doubles", pallas::hoist_doubles);
  // Last, since the index maps use values that the kernel itself no longer needs.
  pallas::Windows windows;
  run("assign_windows", [&](Function& same) { windows = pallas::assign_windows(same); });

  return pallas::print(function, windows, target);
}

}  // namespace

const SourceLanguage kPallas{kName, tpu_target, lanes, compile};

}  // namespace tile
