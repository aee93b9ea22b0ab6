#include "codegen/ir/verify/rules.h"

namespace tile::rules {
namespace {

using enum TypeKind;

// Result i is operand i in another place, or in another layout.
void check_moves(const Op& op, TypeKind from, TypeKind to) {
  require(op.operands.size() == op.results.size(), "it needs one result for each operand");
  for (size_t i = 0; i < op.results.size(); ++i) {
    const Type& before = op.operand(i)->type;
    const Type& after = op.result(i)->type;
    require(before.kind == from && after.kind == to, "a value is of the wrong kind");
    require(before.dtype == after.dtype && before.shape == after.shape, "the tile changes");
  }
}

void check_exchange(const Op& op) {
  require(op.operands.size() == op.results.size(), "it needs one result for each operand");
  if (op.attributes.has("combine")) {
    check_combine(op);
    return require(op.results.size() == 1 && op.result()->type == op.operand(0)->type,
                   "it combines one tile, and keeps its type");
  }
  for (size_t i = 0; i < op.results.size(); ++i) {
    Shape shape = op.operand(i)->type.shape;
    shape.push_back(op.result(i)->type.shape.at(shape.size()));
    require(op.result(i)->type.shape == shape && op.result(i)->dtype() == op.operand(i)->dtype(),
            "a result is not its operand with one more dimension");
  }
}

void check_deal(const Op& op) {
  Type whole = op.result()->type;
  require(whole.rank() == op.operand(0)->type.rank() + 1, "it must add one dimension");
  whole.shape[checked_dim(op)].size *= whole.shape.back().size;
  whole.shape.pop_back();
  require(whole.dtype == op.operand(0)->dtype() && whole.shape == op.operand(0)->type.shape,
          "the elements change");
}

void check_scan(const Op& op) {
  const auto types = [](const Values& values) { return mapped(values, &Value::type); };
  require(!op.operands.empty() && types(op.operands) == types(op.result_values()),
          "the type changes");
  checked_dim(op);
  if (op.blocks.empty()) {
    require(op.operands.size() == 1, "a combine takes one tile");
    return check_combine(op);
  }
  const Block& body = op.body();
  const size_t tiles = op.operands.size();
  require(!body.ops.empty() && body.last()->operands.size() == tiles &&
              body.arguments.size() == 2 * tiles,
          "it needs two arguments for each tile, and must yield one");
  for (size_t i = 0; i < 2 * tiles; ++i) {
    const Type scalar = Type::scalar(op.operand(i % tiles)->dtype());
    require(body.argument(i)->type == scalar && body.last()->operand(i % tiles)->type == scalar &&
                spreads_over(op.operand(i % tiles), op.operand(0)->type),
            "a type does not suit its tile");
  }
}

}  // namespace

void check_scheduled_op(Op& op) {
  switch (op.kind) {
    case OpKind::BlockCount: return require(is_index(op.result()), "it gives an integer scalar");
    case OpKind::Ring: return require(op.result()->type.kind == Ring, "it gives a ring");
    case OpKind::Fill:
      require(op.operand(1)->defined_by(OpKind::Ring) != nullptr, "it needs a ring");
      [[fallthrough]];
    case OpKind::TmaStore:
      require(!op.operands.empty() && op.operands.back()->type == Type::scalar(DType::Bool),
              "it needs a test, last");
      return check_access(op);
    case OpKind::Take: check_moves(op, Ring, Shared); [[fallthrough]];
    case OpKind::Release:
      return require(op.operand(0)->defined_by(OpKind::Ring) != nullptr, "it needs a ring");
    case OpKind::Stage: return check_moves(op, Tile, Shared);
    case OpKind::Wgmma:
    case OpKind::WarpDot: return check_dot(op);
    case OpKind::Await: return check_moves(op, Pending, Tile);
    case OpKind::Defer: return check_moves(op, Tile, Pending);
    case OpKind::Exchange: return check_exchange(op);
    case OpKind::Deal: return check_deal(op);
    case OpKind::Scan: return check_scan(op);
    case OpKind::Pin: return require(op.result()->type == op.operand(0)->type, "the type changes");
    case OpKind::Convert:
      return check_moves(op, op.operand(0)->type.kind == Shared ? Shared : Tile, Tile);
    default: return;
  }
}

}  // namespace tile::rules
