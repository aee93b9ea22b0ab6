// A reshape falls into runs of dimensions that hold the same lanes before and after it.
#include <algorithm>

#include "codegen/trace/device/lanes.h"
#include "codegen/trace/device/ops.h"

namespace tile::trace {
namespace {

// Positions of axes in the old and the new shape.
struct Run {
  Ints from;
  Ints to;

  bool moves() const { return from.size() != 1 || to.size() != 1; }
};

Ints axis_positions(const Tracer& tracer, const Shape& shape) {
  return filtered(numbers_below(std::ssize(shape)),
                  [&](int64_t i) { return tracer.extent(shape[i]) != Extent{}; });
}

Shape dims_at(const Shape& shape, const Ints& positions) {
  return mapped(positions, [&](int64_t position) { return shape[position]; });
}

Extent volume(const Tracer& tracer, const Shape& shape) {
  Extent product;
  for (const Dim dim : shape) product = product * tracer.extent(dim);
  return product;
}

// The shortest run at the front of `rest`.
std::optional<Run> first_run(const Tracer& tracer, const Shape& a, const Shape& b,
                             const Run& rest) {
  for (int64_t i = 1; i <= std::ssize(rest.from); ++i) {
    for (int64_t j = 1; j <= std::ssize(rest.to); ++j) {
      Run run{{rest.from.begin(), rest.from.begin() + i}, {rest.to.begin(), rest.to.begin() + j}};
      if (volume(tracer, dims_at(a, run.from)) == volume(tracer, dims_at(b, run.to))) return run;
    }
  }
  return std::nullopt;
}

UserError mismatch(const Tracer& tracer, const Shape& a, const std::string& b) {
  return {"ShapeMismatch", cat("Cannot reshape ", tracer.describe(a), " to ", b,
                               ": the numbers of elements are not known to be equal.")};
}

std::vector<Run> runs_of(const Tracer& tracer, const Shape& a, const Shape& b) {
  std::vector<Run> runs;
  for (Run rest{axis_positions(tracer, a), axis_positions(tracer, b)};
       !rest.from.empty() || !rest.to.empty();) {
    const auto run = first_run(tracer, a, b, rest);
    if (!run) throw mismatch(tracer, a, tracer.describe(b));
    rest.from.erase(rest.from.begin(), rest.from.begin() + std::ssize(run->from));
    rest.to.erase(rest.to.begin(), rest.to.begin() + std::ssize(run->to));
    runs.push_back(*run);
  }
  return runs;
}

// The axes for `wanted` whose masks say what those of `from` do.
Shape with_masks(Tracer& tracer, const Shape& from, Shape wanted) {
  const auto is_padded = [&](Dim dim) { return tracer.is_padded(dim); };
  const auto same = [&](Dim a, Dim b) { return lines_up(tracer, a, b); };
  if (std::ranges::equal(from, wanted, same)) return from;
  if (std::ranges::none_of(from, is_padded)) return wanted;
  Shape unmerged = from.size() == 1 ? tracer.merged_into(from[0]) : Shape{};
  if (std::ranges::equal(unmerged, wanted, same)) return unmerged;
  if (wanted.size() == 1 && is_padded(wanted[0])) return wanted;  // The user names the tile.
  for (size_t i = 0; i < from.size(); ++i) {
    if (tracer.has_gaps(from[i]) || (i > 0 && wanted.size() > 1)) {
      require_unpadded(tracer, from[i], "This reshape");
    }
  }
  const Shape inner(wanted.begin() + 1, wanted.end());
  if (!inner.empty()) {
    Builder b = tracer.builder();
    Value* rest = b.natural(OpKind::Rem, tracer.leading_lanes(from), tracer.lanes_in(inner));
    require_at_run_time(tracer, b.apply(OpKind::Eq, rest, 0),
                        "This reshape would mix a tile's padding with its live lanes.");
  }
  wanted[0] = tracer.derive_axis({tracer.extent(wanted[0]), from, inner});
  return wanted;
}

}  // namespace

Operand reshape(Tracer& tracer, Operand x, const Shape& wanted) {
  const std::vector<Run> runs = runs_of(tracer, x.shape(), wanted);
  Shape shape = wanted;
  for (const Run& run : runs) {
    const Shape dims = with_masks(tracer, dims_at(x.shape(), run.from), dims_at(wanted, run.to));
    for (size_t i = 0; i < dims.size(); ++i) shape[run.to[i]] = dims[i];
  }
  Builder b = tracer.builder();
  if (std::ranges::none_of(runs, &Run::moves)) {
    Ints dims(shape.size(), -1);
    for (const Run& run : runs) dims[run.to[0]] = run.from[0];
    return {b.arrange(x.value, dims, shape)};
  }
  Values indices(x.rank(), tracer.integer(0).value);
  for (const Run& run : runs) {
    Value* position = coordinate(tracer, shape, run.to[0]);
    for (size_t i = 1; i < run.to.size(); ++i) {
      Value* start = b.mul(position, tracer.block_size(shape[run.to[i]]));
      position = b.add(start, coordinate(tracer, shape, run.to[i]));
    }
    const Values parts = unravel(tracer, position, dims_at(x.shape(), run.from));
    for (size_t i = 0; i < parts.size(); ++i) indices[run.from[i]] = parts[i];
  }
  return {pick(tracer, x.value, indices, shape)};
}

Dim remaining_axis(Tracer& tracer, const Shape& whole, const Shape& others) {
  const auto extent = quotient(volume(tracer, whole), volume(tracer, others));
  if (!extent) throw mismatch(tracer, whole, cat(tracer.describe(others), " and one more size"));
  for (const Dim dim : whole) {
    if (tracer.extent(dim) == *extent && !tracer.is_padded(dim)) return dim;
  }
  return tracer.derive_axis({*extent, {}, {}});
}

}  // namespace tile::trace
