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

using Way = Schedule::Way;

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

// Whether a misaligned row is rotated, or goes in spans, and so keeps its vectors.
bool shifts_vectors(Op* op, const Run& run, const Target& target) {
  if (!run.dim || !op->is(OpKind::Load, OpKind::Store)) return false;
  const BoxAccess box{op};
  const Type& type = box.value()->type;
  return box.head() ||
         (is_misaligned(box) && !box.is_masked_by_lane() &&
          runs_in_span(type.layout, *run.dim, target.warp_size) > 0 &&
          run_length(type.layout, *run.dim) * bytes_of(type.dtype) >= kLeastShiftedBytes);
}

// How many neighbours along `dim` a warp reaches with one instruction of this width.
int64_t reach_of_warp(const Layout& layout, int64_t dim, int64_t width, int64_t warp_size) {
  const std::vector<Digit>& digits = layout.dims[dim];
  const auto threads = std::ranges::find(digits, Owner::Thread, &Digit::owner);
  if (threads == digits.end()) return width;
  return width * part_within_warp(*threads, warp_size).size;
}

// A tile may have more lanes than its tensor has elements.
double live_elements(Op* op, const Type& type) {
  if (!is_box_access(op)) return static_cast<double>(type.elements());
  const BoxAccess box{op};
  Guesses guesses;
  double product = 1;
  for (int dim = 0; dim < type.rank(); ++dim) {
    const int64_t along = box.dims()[dim];
    const bool moves = along >= 0 && constant_int(box.tensor().stride(along)) != 0;
    int64_t size = moves ? guesses.of(box.tensor().size(along)).value_or(INT64_MAX) : 1;
    if (along < 0 && op->is(OpKind::Fill)) size = INT64_MAX;  // Its rows are gathered.
    const int64_t count = constant_int(box.count(dim)).value_or(INT64_MAX);
    product *= static_cast<double>(std::clamp<int64_t>(std::min(size, count), 1, type.size(dim)));
  }
  return product;
}

}  // namespace

Traffic traffic_of(Op* op, const Function& function, const Target& target) {
  const Type& type = (is_box_access(op) ? BoxAccess{op}.value() : IndexedAccess{op}.value())->type;
  const int64_t element = bytes_of(type.dtype);
  const Run run = type.shape.empty() ? Run{} : run_of(op, target);
  Traffic made{.bytes = live_elements(op, type) * static_cast<double>(element)};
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
  int64_t reach = 0;  // The bytes that lie together in one instruction.
  if (op->is(OpKind::Fill)) {
    const bool has_producer = function.attributes.has("producer_threads");
    const bool by_tma = has_producer && takes_tma(op);
    if (has_producer) warps = function.attributes.integer("producer_threads") / target.warp_size;
    access.way = by_tma ? Way::Tma : Way::AsyncCopies;
    access.stages = op->operand(1)->op->attributes.integer("stages");
    access.streams = op->operand(1)->op->attributes.flag("streams");
    access.width = op->operand(1)->op->attributes.integer("copy_bytes", run.length * element);
    access.own_bytes = ceil_div(type.bytes(), warps * target.warp_size);
    reach = std::min(row, access.width * target.warp_size);
  } else {
    int64_t length = run.dim ? run_length(type.layout, *run.dim) : 1;
    if (!shifts_vectors(op, run, target)) length = std::gcd(length, run.length);
    access.way = op->is(OpKind::TmaStore) && takes_tma(op) ? Way::Tma : Way::Registers;
    access.width = std::min(length * element, target.vector_bytes);
    access.own_bytes = registers_of(type) * element;
    reach =
        element * (run.dim ? reach_of_warp(type.layout, *run.dim, length, target.warp_size) : 1);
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
  made.requests = made.bytes * share(ceil_div(row, kBankBytes), row);
  // L1 gathers the parts of a sector that is read, but each part that is written goes to L2.
  if (has_trait(op->kind, kWrites)) {
    made.sector_bytes = made.bytes * share(round_up(reach, kSectorBytes), reach);
    made.requests = made.bytes * share(ceil_div(reach, kBankBytes), reach);
  }
  made.instructions = share(warps * access.own_bytes, access.width);
  made.passes = std::max(made.instructions, made.bytes / share(std::min(reach, kBankBytes), 1));
  return made;
}

}  // namespace tile
