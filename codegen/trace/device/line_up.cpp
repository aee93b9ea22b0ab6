// PyTorch lines shapes up from the right. In Helion a value finds its own tile axis wherever that
// stands, so `x[rows, columns] + shift[rows]` shifts each row. Where only one of the two rules
// gives an answer, it holds. Where they give different ones, the user must choose.
#include <algorithm>
#include <set>

#include "codegen/trace/device/ops.h"

namespace tile::trace {
namespace {

// The positions in `shape` of `axes`, taken in order from the front or from the back. Empty if one
// has none.
Ints find_axes(const Tracer& tracer, Shape axes, const Shape& shape, bool from_back) {
  const int64_t rank = std::ssize(shape);
  if (from_back) std::ranges::reverse(axes);
  Ints places;
  for (int64_t step = 0; step < rank && places.size() < axes.size(); ++step) {
    const int64_t i = from_back ? rank - 1 - step : step;
    const Dim axis = axes[places.size()];
    if (tracer.is_tile(axis) ? axis == shape[i] : lines_up(tracer, axis, shape[i])) {
      places.push_back(i);
    }
  }
  if (from_back) std::ranges::reverse(places);
  return places.size() == axes.size() ? places : Ints{};
}

// Whether this 1 is a length that another call may change, as that of a `:` is and a None's is not.
bool is_a_length(const Value* tile, int64_t dim) {
  std::vector<std::pair<const Value*, int64_t>> pending{{tile, dim}};
  std::set<std::pair<const Value*, int64_t>> seen;
  while (!pending.empty()) {
    const auto [x, at] = pending.back();
    pending.pop_back();
    const Op* op = x->op;
    if (at < 0 || !op || !seen.emplace(x, at).second) continue;
    if (op->is(OpKind::Iota, OpKind::Constant, OpKind::Dot)) return true;
    if (op->is(OpKind::Load, OpKind::Arrange)) {
      const int64_t source = op->attributes.ints("dims")[at];
      if (op->is(OpKind::Arrange)) {
        pending.emplace_back(op->operand(0), source);
      } else if (source >= 0) {
        return true;
      }
      continue;
    }
    for (const Value* operand : op->operands) {
      if (operand->type.shape == x->type.shape) pending.emplace_back(operand, at);
    }
  }
  return false;
}

// `x` with the rank of `shape`, if its own axes say how. A 1 of `shape` gives way if that is
// the shape of `peers`, and not of a subscript.
Operand at_own_axes(Tracer& tracer, Operand x, const Shape& shape, const Operands& peers) {
  const int64_t added = std::ssize(shape) - x.rank();
  const auto is_tile = [&](Dim dim) { return tracer.is_tile(dim); };
  if (added <= 0 || std::ranges::none_of(x.shape(), is_tile)) return x;
  const Ints dims =
      filtered(numbers_below(x.rank()), [&](int64_t i) { return x.shape()[i].is_axis(); });
  const Shape axes = mapped(dims, [&](int64_t i) { return x.shape()[i]; });
  const Ints places = find_axes(tracer, axes, shape, false);
  if (places.empty() || places != find_axes(tracer, axes, shape, true)) return x;

  bool fits_at_right = true;
  bool meets_another = false;
  for (size_t i = 0; i < dims.size(); ++i) {
    const Dim partner = shape[added + dims[i]];
    fits_at_right &= partner.is_axis() ? lines_up(tracer, axes[i], partner) : !peers.empty();
    const auto has_length = [&](Operand peer) { return is_a_length(peer.value, added + dims[i]); };
    meets_another |= is_tile(axes[i]) && partner != axes[i] &&
                     (partner.is_axis() || std::ranges::any_of(peers, has_length));
  }
  if (fits_at_right && !meets_another) return x;
  if (fits_at_right) {
    throw UserError("ShapeMismatch",
                    cat("A value of shape ", tracer.describe(x.shape()), " lines up with ",
                        tracer.describe(shape), " in two ways: at its own axis, and at the right, ",
                        "where the sizes fit too. Choose one with None, as in v[:, None]."));
  }
  Ints sources(shape.size(), -1);
  Shape placed(shape.size(), Dim(1));
  for (size_t i = 0; i < dims.size(); ++i) {
    sources[places[i]] = dims[i];
    placed[places[i]] = axes[i];
  }
  return {tracer.builder().arrange(x.value, sources, placed)};
}

}  // namespace

Operands line_up(Tracer& tracer, Operands operands) {
  const int rank = std::ranges::max(mapped(operands, &Operand::rank));
  const Operands widest = filtered(operands, [&](Operand x) { return x.rank() == rank; });
  const Shape shape = common_shape(tracer, widest);
  for (Operand& x : operands) x = at_own_axes(tracer, x, shape, widest);
  return operands;
}

Operand fit_to(Tracer& tracer, Operand x, const Shape& shape) {
  while (x.rank() > std::ssize(shape) && !x.shape()[0].is_axis()) x = squeeze(tracer, x, {0});
  if (x.rank() > std::ssize(shape)) {
    throw UserError("RankMismatch",
                    cat("A value of shape ", tracer.describe(x.shape()),
                        " does not fit a subscript of shape ", tracer.describe(shape), "."));
  }
  return broadcast_to(tracer, at_own_axes(tracer, x, shape, {}), shape);
}

}  // namespace tile::trace
