#include <numeric>

#include "codegen/analysis/dependence.h"
#include "codegen/analysis/guesses.h"
#include "codegen/gpu/layout/boxes.h"
#include "codegen/gpu/layout/layouts.h"
#include "codegen/gpu/layout/shared_tile.h"
#include "codegen/gpu/survey/survey.h"

namespace tile {
namespace {

constexpr int64_t kSectorBytes = 32;
// A vector of a span takes as many instructions as so many aligned ones.
constexpr double kStepsOfShift = 16;

using Way = Schedule::Way;

double real(int64_t number) { return static_cast<double>(number); }

// Elements that are neighbours in memory along `dim`, and aligned together.
struct Run {
  std::optional<int64_t> dim;
  int64_t length = 1;
};

Run run_of(Op* op, const Target& target) {
  if (is_box_access(op)) {
    const BoxAccess box{op};
    Run run{contiguous_dim(box), aligned_run(box, target.vector_bytes)};
    if (run.dim && op->is(OpKind::Load, OpKind::Store) && box.mask())
      run.length = std::gcd(run.length, uniform_run(box.mask(), *run.dim));
    return run;
  }
  const auto run = indexed_run({op}, target.vector_bytes);
  if (!run) return {};
  return {run->dim, op->is(OpKind::Atomic) && !op->attributes.flag("adds") ? 1 : run->length};
}

// Where that is decided for each box, the first block's stands for all.
bool takes_tma(const Op* op) {
  Guesses guesses([](const Value* value) -> std::optional<int64_t> {
    return !value->op && definer_of(value)->is(OpKind::Grid) ? std::optional(0) : std::nullopt;
  });
  return guesses.of(op->operands.back()) != 0;
}

// What a warp reaches with one instruction, which takes so many elements for each thread.
std::vector<Footprint::Run> reach_of_warp(const Layout& layout, const Footprint& footprint,
                                          int64_t width, int64_t warp_size) {
  std::vector<Footprint::Run> runs{{real(width), real(footprint.element)}};
  for (size_t dim = 0; dim < layout.dims.size(); ++dim) {
    double step = footprint.steps[dim];
    for (const Digit& digit : layout.dims[dim]) {
      if (digit.owner == Owner::Thread)
        runs.push_back({real(part_within_warp(digit, warp_size).size), step});
      step *= real(digit.size);
    }
  }
  return runs;
}

// A tile may have more lanes than its tensor has elements.
std::vector<Footprint::Run> live_lanes(Op* op, const Type& type, const Footprint& footprint) {
  const BoxAccess box{op};
  Guesses guesses;
  std::vector<Footprint::Run> runs;
  for (int dim = 0; dim < type.rank(); ++dim) {
    int64_t size = INT64_MAX;
    if (is_box_access(op)) {
      const int64_t along = box.dims()[dim];
      const bool moves = along >= 0 && constant_int(box.tensor().stride(along)) != 0;
      size = moves ? guesses.of(box.tensor().size(along)).value_or(INT64_MAX) : 1;
      if (along < 0 && op->is(OpKind::Fill)) size = INT64_MAX;  // Its rows are gathered.
      size = std::min(size, constant_int(box.count(dim)).value_or(INT64_MAX));
    }
    runs.push_back({real(std::clamp<int64_t>(size, 1, type.size(dim))), footprint.steps[dim]});
  }
  return runs;
}

}  // namespace

Traffic traffic_of(Op* op, const Footprint& footprint, const Function& function,
                   const Target& target) {
  const Type& type = (is_box_access(op) ? BoxAccess{op}.value() : IndexedAccess{op}.value())->type;
  const int64_t element = bytes_of(type.dtype);
  const Run run = type.shape.empty() ? Run{} : run_of(op, target);
  const std::vector<Footprint::Run> live = live_lanes(op, type, footprint);
  Traffic made{.bytes = real(element)};
  for (const Footprint::Run& each : live) made.bytes *= each.lanes;
  Schedule::Access& access = made.access;
  access = {.location = op->location,
            .kind = op->is(OpKind::Fill)       ? OpKind::Load
                    : op->is(OpKind::TmaStore) ? OpKind::Store
                                               : op->kind,
            .tensor = op->operand(0)->name,
            .tile = Type::tile(type.dtype, type.shape),
            .aligned_bytes = run.length * element,
            .is_strided = !run.dim && !type.shape.empty(),
            .is_early = op->attributes.flag("early")};
  const int64_t row = run.dim ? type.size(*run.dim) * element : element;
  int64_t warps = function.attributes.integer("threads") / target.warp_size;
  const bool is_plain_box = run.dim && op->is(OpKind::Load, OpKind::Store);
  const bool shifts =
      is_plain_box && !BoxAccess{op}.head() && goes_in_spans({op}, target.warp_size);
  if (op->is(OpKind::Fill)) {
    const bool has_producer = function.attributes.has("producer_threads");
    const bool by_tma = has_producer && takes_tma(op);
    if (has_producer) warps = function.attributes.integer("producer_threads") / target.warp_size;
    access.way = by_tma ? Way::Tma : Way::AsyncCopies;
    access.stages = op->operand(1)->op->attributes.integer("stages");
    const Attributes& ring = op->operand(1)->op->attributes;
    access.streams = ring.flag("streams") && !ring.flag("read_back");
    access.width = op->operand(1)->op->attributes.integer("copy_bytes", run.length * element);
    access.own_bytes = ceil_div(type.bytes(), warps * target.warp_size);
  } else {
    int64_t length = run.dim ? run_length(type.layout, *run.dim) : 1;
    if (!shifts && !(is_plain_box && BoxAccess{op}.head())) length = std::gcd(length, run.length);
    access.way = op->is(OpKind::TmaStore) && takes_tma(op) ? Way::Tma : Way::Registers;
    access.width = std::min(length * element, target.vector_bytes);
    access.own_bytes = registers_of(type) * element;
  }
  const auto share = [](int64_t a, int64_t b) {
    return static_cast<double>(a) / static_cast<double>(b);
  };
  made.sector_bytes = made.bytes * share(round_up(row, kSectorBytes), row);
  if (access.way == Way::Tma) {
    // A copy moves one panel at a time.
    const SharedTile tile =
        op->is(OpKind::Fill) ? SharedTile::of(op->operand(1)->op) : SharedTile::for_tma_store(op);
    made.requests = made.bytes / share(tile.panel_bytes(), 1);
    return made;
  }
  made.instructions = share(warps * access.own_bytes, access.width);
  if (op->is(OpKind::Fill)) {
    const int64_t reach = std::min({row, access.width * target.warp_size, kBankBytes});
    made.requests = made.bytes * share(ceil_div(row, kBankBytes), row);
    made.passes = std::max(made.instructions, made.bytes / real(reach));
    return made;
  }
  const auto reach =
      reach_of_warp(type.layout, footprint, access.width / element, target.warp_size);
  const double lines = footprint.pieces(reach, kBankBytes);
  const double live_share = made.bytes / real(type.elements() * element);
  made.passes = made.instructions * std::max(lines * live_share, 1.0);
  if (shifts) made.instructions *= kStepsOfShift;
  // L1 gathers the parts of a sector that is read, but each part that is written goes to L2.
  if (has_trait(op->kind, kWrites)) {
    double lanes = 1;
    for (const Footprint::Run& each : reach) lanes *= each.lanes;
    const double writes = made.bytes / real(element) / lanes;
    made.sector_bytes = writes * footprint.pieces(reach, kSectorBytes) * kSectorBytes;
    made.requests = writes * lines;
    // L2 reads and writes these an element at a time.
    if (op->is(OpKind::Atomic) && !op->attributes.flag("adds")) {
      made.requests = 2 * made.bytes / real(element);
      // All SMs take turns at one place.
      if (type.shape.empty()) made.requests *= real(target.num_sms);
    }
  } else {
    const double missed = 1 - footprint.cached;
    made.sector_bytes = missed * footprint.pieces(live, kSectorBytes) * kSectorBytes;
    made.requests = missed * footprint.pieces(live, kBankBytes);
  }
  return made;
}

}  // namespace tile
