// Pallas hands each program a block of each tensor. Along each dimension, this finds the smallest
// block that holds the accesses and whose number follows from the grid. Else it takes the whole:
//
//   for k: load x at (128 * i, k)    becomes    at (0, k), in block i of 128 rows and all columns
#include <algorithm>
#include <numeric>

#include "codegen/analysis/dependence.h"
#include "codegen/analysis/effects.h"
#include "codegen/ir/scalar_program.h"
#include "codegen/legalize/boxes.h"
#include "codegen/legalize/pallas/windows.h"

namespace tile::pallas {
namespace {

using Accesses = std::vector<Op*>;

int64_t lanes_of(BoxAccess box, int64_t dim) { return std::max<int64_t>(run_of(box, dim), 1); }

bool have_same_blocks(const Window& a, const Window& b) {
  const auto is_same = [](const WindowDim& x, const WindowDim& y) {
    return x.block == y.block && are_equal(x.index, y.index);
  };
  return a.tensor == b.tensor && a.unit == b.unit && std::ranges::equal(a.dims, b.dims, is_same);
}

class Planner {
 public:
  explicit Planner(Function& function) : function_(function), grid_(grid_of(function)) {}

  Windows run() {
    const Effects effects(*function_.body);
    for (const Op* tensor : find_all(*function_.body, OpKind::Tensor)) {
      Accesses accesses = effects.accesses();
      std::erase_if(accesses, [&](const Op* op) { return op->operand(0) != tensor->result(); });
      // A program must see its own writes, so they and its reads share a window.
      if (std::ranges::any_of(accesses, [](const Op* op) { return op->is(OpKind::Store); })) {
        add(plan_written(accesses), accesses);
      } else {
        for (Op* load : accesses) add(plan({load}), {load});
      }
    }
    return std::move(windows_);
  }

 private:
  // Whether an index map can compute it: from the program's indices and the launch's integers.
  bool is_known_early(const Value* value) const {
    return std::ranges::all_of(inputs_of(value), [&](const Value* input) {
      if (!input->type.is_scalar() || is_float(input->dtype())) return false;
      const Op* op = input->op;
      if (!op) return input->owner == &grid_->body();
      return op->is(OpKind::Param, OpKind::Constant) || is_elementwise(op->kind);
    });
  }

  // The block around one access.
  WindowDim block_around(BoxAccess box, int64_t dim) const {
    const Affine origin = Affine::of(box.origin(dim));
    const int64_t lanes = lanes_of(box, dim);
    WindowDim side;
    Affine base;
    for (const auto& [term, coefficient] : origin.terms) {
      if (!is_known_early(term)) continue;
      base.terms.emplace_back(term, coefficient);
      side.block = std::gcd(side.block, coefficient);
    }
    const bool is_fixed = base.terms.size() == origin.terms.size();
    if (is_fixed && side.block % lanes == 0 && origin.constant % lanes == 0) side.block = lanes;
    if (side.block == 0) return {};
    side.index = floor_div(origin.constant, side.block);
    for (const auto& [term, coefficient] : base.terms)
      side.index.terms.emplace_back(term, coefficient / side.block);
    return side;
  }

  static bool holds(const WindowDim& side, BoxAccess box, int64_t dim) {
    const Affine offset = Affine::of(box.origin(dim)) - side.index * side.block;
    return side.block != 0 && provably_at_most(0, offset) &&
           provably_at_most(offset + lanes_of(box, dim), side.block);
  }

  // The smallest block that holds all the accesses, or else the whole dimension.
  WindowDim side_of(const Accesses& accesses, int64_t dim) const {
    WindowDim best;
    for (Op* access : accesses) {
      const WindowDim side = block_around({access}, dim);
      const auto is_held = [&](Op* other) { return holds(side, {other}, dim); };
      if (std::ranges::all_of(accesses, is_held) && (best.block == 0 || side.block < best.block))
        best = side;
    }
    const Affine size = Affine::of(TensorOp(accesses[0]->operand(0)).size(dim));
    best.is_inside =
        are_equal(best.index, 0) ||
        (provably_at_most(0, best.index) && provably_at_most(best.index * best.block + 1, size));
    return best;
  }

  // What the length of a block must be a multiple of.
  static int64_t tiling_of(const Window& window, int64_t dim) {
    const int64_t rank = std::ssize(window.dims);
    const int64_t behind = rank - 1 - dim + (window.unit && *window.unit > dim ? 1 : 0);
    return behind == 0 ? kLanes : behind == 1 ? kSublanes : 1;
  }

  Window plan(const Accesses& accesses) const {
    Window window{.tensor = accesses[0]->operand(0)};
    const int rank = TensorOp(window.tensor).rank();
    for (int dim = 0; dim < rank; ++dim) window.dims.push_back(side_of(accesses, dim));
    const auto runs_across = [&](Op* access) { return run_of({access}, rank - 2) != 0; };
    const int64_t rows = rank < 2 ? 0 : window.dims[rank - 2].block;
    const bool is_matrix = rows != 0 && rows % kSublanes == 0;
    if (rank > 0 && !is_matrix && std::ranges::none_of(accesses, runs_across)) {
      // A vector lies along the lanes, unless its blocks are too short for that.
      const int64_t block = window.dims.back().block;
      const bool moves = !window.dims.back().index.is_constant();
      window.unit = moves && block % kLanes != 0 && block % kSublanes == 0 ? rank : rank - 1;
    }
    for (int dim = 0; dim < rank; ++dim) {
      if (window.dims[dim].block % tiling_of(window, dim) != 0) window.dims[dim] = {};
    }
    return window;
  }

  // The dimension of the grid that alone decides which block a program has.
  std::optional<int64_t> owner_of(const WindowDim& side) const {
    std::optional<int64_t> owner;
    for (const auto& [term, coefficient] : side.index.terms) {
      if (is_host_scalar(term)) continue;
      if (owner || term->owner != &grid_->body()) return std::nullopt;
      owner = term->index();
    }
    return owner;
  }

  // A block goes back to memory when the next program needs another, and must never be needed
  // again. So only the outermost dimensions of the grid may move it, each to a block of its own.
  Window plan_written(const Accesses& accesses) const {
    Window window = plan(accesses);
    window.is_written = true;
    for (WindowDim& side : window.dims) {
      if (!side.is_inside) side = {};
    }
    const auto is_owner = [&](int64_t dim) {
      return constant_int(grid_->operand(dim)) == 1 ||
             std::ranges::any_of(window.dims,
                                 [&](const WindowDim& x) { return owner_of(x) == dim; });
    };
    while (window.owners < std::ssize(grid_->operands) && is_owner(window.owners)) ++window.owners;
    for (WindowDim& side : window.dims) {
      const auto is_still = [](const auto& term) { return is_host_scalar(term.first); };
      if (std::ranges::all_of(side.index.terms, is_still)) continue;
      if (owner_of(side).value_or(window.owners) >= window.owners) side = {};
    }
    window.is_overwritten = accesses.size() == 1 && fills({accesses[0]}, window);
    return window;
  }

  // Whether the store, in all programs together, writes every element of its tensor.
  bool fills(BoxAccess store, const Window& window) const {
    if (store.mask() || store.op->parent != &grid_->body()) return false;
    Ints owners;
    for (int dim = 0; dim < std::ssize(window.dims); ++dim) {
      const int64_t lanes = lanes_of(store, dim);
      Affine origin;
      Affine end = lanes;
      if (const std::optional<int64_t> owner = owner_of(window.dims[dim])) {
        if (contains(owners, *owner)) return false;
        owners.push_back(*owner);
        origin = Affine::of(grid_->body().argument(*owner)) * lanes;
        end = Affine::of(grid_->operand(*owner)) * lanes;
      }
      if (!are_equal(Affine::of(store.origin(dim)), origin) ||
          !provably_at_most(Affine::of(store.tensor().size(dim)), end)) {
        return false;
      }
    }
    return true;
  }

  void add(const Window& window, const Accesses& accesses) {
    std::vector<Window>& all = windows_.all;
    auto found = std::ranges::find_if(all, [&](auto& x) { return have_same_blocks(x, window); });
    if (found == all.end()) found = all.insert(found, window);
    for (Op* access : accesses) {
      Placement& placement = windows_.placements[access];
      placement.window = found - all.begin();
      for (int dim = 0; dim < std::ssize(window.dims); ++dim)
        placement.reaches.push_back(place({access}, *found, dim));
    }
  }

  static Reach place(BoxAccess box, Window& window, int64_t dim) {
    WindowDim& side = window.dims[dim];
    const int64_t lanes = lanes_of(box, dim);
    const int64_t tiling = tiling_of(window, dim);
    Value*& origin = box.origin(dim);
    const Affine offset = Affine::of(origin) - side.index * side.block;
    if (side.block != 0) {
      Builder builder = Builder::before(box.op);
      origin = offset.build(builder, origin->dtype());
    }
    side.multiple = std::lcm(side.multiple, tiling);
    side.least = std::max(side.least, lanes);
    const bool begins_inside =
        side.block != 0 || (provably_at_most(0, offset) &&
                            provably_at_most(offset + 1, Affine::of(box.tensor().size(dim))));
    if (offset.is_constant() && (begins_inside || offset.constant == 0)) {
      side.least = std::max(side.least, offset.constant + lanes);
      return Reach::Aligned;
    }
    if (!begins_inside || !is_multiple_of(origin, std::lcm(lanes, tiling))) return Reach::Shifted;
    side.multiple = std::lcm(side.multiple, lanes);
    return Reach::Aligned;
  }

  Function& function_;
  const Op* grid_;
  Windows windows_;
};

}  // namespace

Windows assign_windows(Function& function) { return Planner(function).run(); }

}  // namespace tile::pallas
