#include "codegen/analysis/constant_lanes.h"

#include <unordered_map>

namespace tile {
namespace {

// A table has an entry for each lane, or one for all.
class Tables {
 public:
  const std::optional<Ints>& of(const Value* value) {
    if (const auto found = known_.find(value); found != known_.end()) return found->second;
    std::optional<Ints> table = value->op ? compute(*value->op) : std::nullopt;
    return known_[value] = std::move(table);
  }

 private:
  std::optional<Ints> compute(const Op& op) {
    if (op.is(OpKind::Constant)) return Ints{value_of(&op).bits};
    if (op.is(OpKind::Iota)) return ascending(op.result()->type.size(0));
    if (!op.is(OpKind::Arrange) && !is_elementwise(op.kind)) return std::nullopt;
    std::vector<const Ints*> operands;
    for (const Value* operand : op.operands) {
      const std::optional<Ints>& table = of(operand);
      // A target may round a float in another way.
      if (!table || is_float(operand->dtype())) return std::nullopt;
      operands.push_back(&*table);
    }
    return op.is(OpKind::Arrange) ? arranged(op, *operands[0]) : evaluated(op, operands);
  }

  static Ints arranged(const Op& op, const Ints& source) {
    if (source.size() == 1) return source;
    const Ints strides = row_major_strides(op.operand(0)->type.shape);
    const Ints& dims = op.attributes.ints("dims");
    Ints places{0};
    for (int dim = 0; dim < std::ssize(dims); ++dim) {
      Ints longer;
      for (const int64_t place : places) {
        for (int64_t i = 0; i < op.result()->type.size(dim); ++i)
          longer.push_back(place + (dims[dim] < 0 ? 0 : i * strides[dims[dim]]));
      }
      places = std::move(longer);
    }
    return mapped(places, [&](int64_t place) { return source[place]; });
  }

  static Ints evaluated(const Op& op, const std::vector<const Ints*>& operands) {
    Ints table(std::ranges::max(mapped(operands, &Ints::size)));
    std::vector<Scalar> lane(operands.size());
    for (size_t i = 0; i < table.size(); ++i) {
      for (size_t k = 0; k < lane.size(); ++k)
        lane[k].bits = (*operands[k])[operands[k]->size() == 1 ? 0 : i];
      table[i] = evaluate(op.kind, op.operands.back()->dtype(), op.result()->dtype(), lane).bits;
    }
    return table;
  }

  std::unordered_map<const Value*, std::optional<Ints>> known_;
};

}  // namespace

std::optional<Ints> constant_lanes(const Value* value, const Shape& shape) {
  std::optional<Ints> table = Tables().of(value);
  if (table) table->resize(Type::tile(value->dtype(), shape).elements(), table->front());
  return table;
}

Ints row_major_strides(const Shape& shape) {
  Ints strides(shape.size(), 1);
  for (int64_t dim = std::ssize(shape) - 2; dim >= 0; --dim)
    strides[dim] = strides[dim + 1] * shape[dim + 1].size;
  return strides;
}

}  // namespace tile
