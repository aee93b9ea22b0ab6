// The part of the tracer that knows the axes whose sizes and masks follow from those of others.
#include <algorithm>

#include "codegen/trace/device/tracer.h"

namespace tile::trace {

Extent Tracer::extent(Dim dim) const {
  if (const auto size = constant_int(block_size(dim))) return {{}, *size};
  const auto& origin = sizes_.at(dim.axis).origin;
  return origin ? origin->extent : Extent{{dim.axis}};
}

Dim Tracer::derive_axis(const Derivation& origin) {
  const auto& [of, times, over] = origin.extent;
  if (origin.extent == Extent{} && origin.merged.empty()) return {};
  for (int i = 0; i < std::ssize(sizes_); ++i) {
    if (sizes_[i].origin == origin) return Dim::of_axis(i);
  }
  if (of.size() == 1 && times == over && origin.merged.empty()) {
    return Dim::of_axis(static_cast<int>(of[0]));
  }
  std::string name = of.empty() ? cat("lanes", times) : "";
  for (const int64_t factor : of) {
    const Axis& base = function_.axes.at(factor);
    if (!base.attributes.has("slot")) {
      throw UserError(
          "ShapeSpecializingAllocation",
          cat("`", sizes_[factor].spelling, "` is known only at run time, so its axis ",
              "cannot be merged or split. Pass it through hl.specialize before the loop."));
    }
    name += base.name + "_";
  }
  Attributes attributes{{"size", std::max<int64_t>(times, 1)}};
  if (!of.empty()) {
    Attributes& base = function_.axes[of[0]].attributes;
    if (over > base.integer("min", 1)) base.set("min", over);
    attributes = {{"of", of}, {"over", over}, {"times", times}};
    name += over == 1 ? cat("x", times) : cat("over", over);
  }
  const Dim dim = add_axis(name, std::move(attributes));
  if (times == 0) sizes_.back().length = integer(0).value;
  sizes_.back().origin = origin;
  return dim;
}

Derivation Tracer::origin_of(Dim dim) const {
  return dim.is_axis() ? sizes_.at(dim.axis).origin.value_or(Derivation{}) : Derivation{};
}

Shape Tracer::merged_into(Dim dim) const {
  const Derivation origin = origin_of(dim);
  return origin.inner.empty() ? origin.merged : Shape{};
}

bool Tracer::is_padded(Dim dim) const {
  return is_padded_by_innermost(dim, static_cast<int>(scopes_.size()));
}

bool Tracer::is_padded_by_innermost(Dim dim, int depth) const {
  const auto tiles = [&](const Scope& scope) {
    return contains(scope.counts, dim, &std::pair<Dim, Value*>::first);
  };
  const auto padded = [&](Dim part) { return is_padded_by_innermost(part, depth); };
  return std::any_of(scopes_.end() - depth, scopes_.end(), tiles) ||
         std::ranges::any_of(origin_of(dim).merged, padded);
}

bool Tracer::has_gaps(Dim dim) const {
  const Shape merged = merged_into(dim);
  const auto padded = [&](Dim part) { return is_padded(part); };
  return row_lengths(dim) != nullptr ||
         (!merged.empty() && std::any_of(merged.begin() + 1, merged.end(), padded));
}

Value* Tracer::lanes_in(const Shape& dims) const {
  Value* product = integer(1).value;
  for (const Dim dim : dims) product = builder().mul(product, block_size(dim));
  return product;
}

Value* Tracer::leading_lanes(const Shape& dims) const {
  Value* rows = count(dims.at(0));
  return builder().mul(rows, lanes_in({dims.begin() + 1, dims.end()}));
}

Value* Tracer::count(Dim dim) const {
  if (is_tiling(dim)) return loop_count(dim);
  if (!is_padded(dim)) return block_size(dim);
  const Derivation origin = origin_of(dim);
  Value* lanes = leading_lanes(origin.merged);
  return builder().natural(OpKind::Div, lanes, lanes_in(origin.inner));
}

}  // namespace tile::trace
