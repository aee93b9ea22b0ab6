#include "codegen/gradient/sums/whole_tensors.h"

#include "codegen/analysis/integers.h"

namespace tile::gradient {
namespace {

using enum OpKind;

Op* open_tiled_loop(Kernel& kernel, Builder& b, Value* size, Dim axis) {
  Builder top = kernel.top();
  Value* step = top.value(BlockSize, {}, size->type, {{"axis", int64_t{axis.axis}}});
  return open_loop(b, top.integer(0, size->dtype()), size, step, {{"axis", int64_t{axis.axis}}});
}

Values sizes_of(const Value* tensor) {
  return mapped(ascending(TensorOp(tensor).rank()),
                [&](int64_t dim) { return TensorOp(tensor).size(dim); });
}

}  // namespace

Tiling::Tiling(Kernel& kernel, const Values& sizes, const Ints& hints) {
  Builder b(*kernel.function.body);
  const auto nest = [&](Op* loop) {
    loop->attributes.set("dealt", 1);
    b = inside(loop);
    return innermost_ = loop;
  };
  for (size_t dim = 0; dim < sizes.size(); ++dim) {
    const bool is_unit = constant_int(sizes[dim]) == 1;
    if (!is_unit) shape_.push_back(kernel.add_axis("elements", hints[dim]));
    loops_.push_back(is_unit ? nullptr
                             : nest(open_tiled_loop(kernel, b, sizes[dim], shape_.back())));
  }
  if (!innermost_) nest(open_loop(b, b.integer(0), b.integer(1), b.integer(1)));
}

std::pair<Values, Ints> Tiling::address(Builder& b, const Value* tensor, int64_t first) const {
  const TensorOp own(tensor);
  const int64_t skipped = std::ssize(loops_) - (own.rank() - first);
  Values origins;
  Values counts;
  Ints dims;
  for (int64_t i = 0; i < std::ssize(loops_); ++i) {
    const int64_t dim = i - skipped + first;
    const bool moves = loops_[i] && dim >= first && constant_int(own.size(dim)) != 1;
    if (dim >= first) origins.push_back(moves ? ForOp{loops_[i]}.index() : b.integer(0));
    if (!loops_[i]) continue;
    counts.push_back(live_lanes(b, {loops_[i]}));
    dims.push_back(moves ? dim : -1);
  }
  origins.insert(origins.end(), counts.begin(), counts.end());
  return {origins, dims};
}

Value* Tiling::load(Builder& b, Value* tensor, const std::optional<Leading>& leading) const {
  auto [operands, dims] = address(b, tensor, leading ? 1 : 0);
  Shape shape = shape_;
  if (leading) {
    operands.insert(operands.end() - std::ssize(dims), leading->count);
    operands.insert(operands.begin(), leading->origin);
    dims.insert(dims.begin(), 0);
    shape.insert(shape.begin(), leading->dim);
  }
  operands.insert(operands.begin(), tensor);
  return b.value(Load, operands, Type::tile(tensor->dtype(), shape), {{"dims", dims}});
}

Op* Tiling::store(Builder& b, Value* tensor, Value* value) const {
  auto [operands, dims] = address(b, tensor, 0);
  operands.insert(operands.begin(), {tensor, value});
  return b.create(Store, operands, {}, {{"dims", dims}});
}

std::vector<Kernel> add_up_copies(const Kernel& kernel, const std::vector<Total>& totals,
                                  const Policy& policy) {
  std::vector<Kernel> made;
  std::vector<bool> is_done(totals.size());
  for (size_t first = 0; first < totals.size(); ++first) {
    if (is_done[first]) continue;
    Kernel& adder = made.emplace_back(clone(kernel));
    adder.function.body->last()->erase();
    const auto copy_of = [&](const Value* tensor) {
      const Ops tensors = find_all(*kernel.function.body, Tensor);
      return find_all(*adder.function.body, Tensor)
          .at(std::ranges::find(tensors, tensor->op) - tensors.begin())
          ->result();
    };
    const Values sizes = sizes_of(copy_of(totals[first].gradient));
    const Tiling tiling(adder, sizes, mapped(sizes, [&](const Value* size) {
                          return policy.estimate(adder, size);
                        }));
    Builder b = tiling.builder();
    Value* count = TensorOp(copy_of(totals[first].copies)).size(0);
    const Dim axis = adder.add_axis("parts", constant_int(count).value());
    const ForOp loop{open_tiled_loop(adder, b, count, axis)};
    for (size_t i = first; i < totals.size(); ++i) {
      const auto same = [](Value* x, Value* y) { return are_equal(x, y); };
      if (!std::ranges::equal(sizes_of(totals[i].copies), sizes_of(totals[first].copies), same))
        continue;
      is_done[i] = true;
      Value* copies = copy_of(totals[i].copies);
      Builder before = Builder::before(loop.op);
      const size_t sum =
          add_carried(loop.op, filled(before, Type::tile(copies->dtype(), tiling.shape()), 0));
      Builder inner = inside(loop.op);
      Value* live = live_lanes(inner, loop);
      Value* parts = tiling.load(inner, copies, {{loop.index(), live, axis}});
      parts = inner.value(Mask, {parts, live}, parts->type, {{"dim", 0}, {"fill", 0.0}});
      loop.yielded(sum) = inner.add(loop.carried(sum), inner.reduce(parts, 0, Add));
      tiling.store(b, copy_of(totals[i].gradient), loop.op->result(sum))->attributes.set("adds", 1);
    }
  }
  return made;
}

}  // namespace tile::gradient
