#include "codegen/ir/verify.h"

#include <algorithm>

#include "codegen/ir/program.h"
#include "codegen/ir/text.h"
#include "codegen/ir/verify/rules.h"

namespace tile {
namespace {

using rules::check_attributes;
using rules::require;

bool has_type(const Attribute& value, AttributeType type) {
  const auto* whole = std::get_if<int64_t>(&value);
  switch (type) {
    case AttributeType::Flag: return whole && (*whole == 0 || *whole == 1);
    case AttributeType::Integer: return whole != nullptr;
    case AttributeType::Real: return std::holds_alternative<double>(value);
    case AttributeType::Number: return whole || std::holds_alternative<double>(value);
    case AttributeType::Text: return std::holds_alternative<std::string>(value);
    case AttributeType::Integers: return std::holds_alternative<Ints>(value);
  }
  return false;
}

size_t block_count(const Op& op) {
  if (op.is(OpKind::If, OpKind::Roles)) return 2;
  if (op.is(OpKind::Scan)) return op.attributes.has("combine") ? 0 : 1;
  return has_trait(op.kind, kControl) || op.is(OpKind::Update) ? 1 : 0;
}

void verify_op(Op& op) {
  const OpDeclaration& declaration = declaration_of(op.kind);
  const auto is_count = [](int count, const auto& list) {
    return count < 0 || count == std::ssize(list);
  };
  require(is_count(declaration.operands, op.operands), "wrong number of operands");
  require(is_count(declaration.results, op.results), "wrong number of results");
  require(op.blocks.size() == block_count(op), "wrong number of blocks");
  check_attributes(op.attributes, declaration.attributes, declared::kOfEveryOp);
  if (declaration.level == Level::Tile) rules::check_tile_op(op);
  if (declaration.level == Level::Scheduled) rules::check_scheduled_op(op);
  if (declaration.level == Level::Low) rules::check_low_op(op);
  if (declaration.level == Level::Host) rules::check_host_op(op);
}

// Names the op in what the check throws.
template <class Check>
void at(const Op& op, const Check& check) {
  try {
    check();
  } catch (const std::logic_error& error) {
    throw InternalError(cat(name_of(op.kind), " (line ", op.location.line, "): ", error.what()));
  }
}

// The values in scope. A std::unordered_set would take half of the verifier's time. They leave in
// the reverse of the order in which they came, so a table that probes linearly just clears places.
class Scope {
 public:
  size_t size() const { return values_.size(); }
  bool contains(const Value* value) { return place_of(value) != nullptr; }

  void add(const Value* value) {
    if (4 * size() > table_.size()) {
      table_.assign(4 * table_.size(), nullptr);
      for (const Value* earlier : values_) place_of(earlier) = earlier;
    }
    place_of(value) = values_.emplace_back(value);
  }

  void shrink_to(size_t count) {
    for (; size() > count; values_.pop_back()) place_of(values_.back()) = nullptr;
  }

 private:
  const Value*& place_of(const Value* value) {
    for (size_t i = std::hash<const Value*>()(value) * 0x9e3779b97f4a7c15 >> 32;; ++i) {
      const Value*& place = table_[i & (table_.size() - 1)];
      if (!place || place == value) return place;
    }
  }

  std::vector<const Value*> values_;
  std::vector<const Value*> table_ = std::vector<const Value*>(512);
};

// Checks scoping and each op alone. `check_context` says what else holds where the op stands.
void check_block(const Block& block, Scope& visible,
                 const std::function<void(const Op&)>& check_context) {
  const size_t outer = visible.size();
  for (const auto& argument : block.arguments) visible.add(argument.get());
  for (const auto& op : block.ops) {
    const auto is_visible = [&](const Value* value) { return visible.contains(value); };
    if (!std::ranges::all_of(op->operands, is_visible)) {
      throw InternalError(cat(name_of(op->kind), ": an operand is not defined before it"));
    }
    for (const auto& inner : op->blocks) check_block(*inner, visible, check_context);
    at(*op, [&] {
      require(op->parent == &block, "its parent is wrong");
      verify_op(*op);
      check_context(*op);
    });
    for (const auto& result : op->results) visible.add(result.get());
  }
  visible.shrink_to(outer);
}

void check_axes(const Function& function, const Op& op) {
  const auto exists = [&](int64_t axis) { return axis >= 0 && axis < std::ssize(function.axes); };
  if (op.is(OpKind::Grid) && op.attributes.has("axes")) {
    const Ints& axes = op.attributes.ints("axes");
    require(axes.size() == op.operands.size(), "it needs one axis for each count");
    for (const int64_t axis : axes) require(axis == -1 || exists(axis), "there is no such axis");
  } else if (op.is(OpKind::For, OpKind::BlockSize) && op.attributes.has("axis")) {
    const int64_t axis = op.attributes.integer("axis");
    require(exists(axis), "there is no such axis");
    const Op* step = op.is(OpKind::For) ? op.operand(2)->defined_by(OpKind::BlockSize) : nullptr;
    require(!step || step->attributes.integer("axis") == axis, "it steps by another axis");
  }
}

void check_function(const Function& function) {
  std::vector<const Op*> rings;
  bool is_low = false;
  bool has_tiles = false;
  Scope visible;
  check_block(*function.body, visible, [&](const Op& op) {
    if (has_trait(op.kind, kElementwise)) return;
    // A function is tile IR while it has axes. After that, its ops show which level it is at.
    if (const Level level = declaration_of(op.kind).level; !has_trait(op.kind, kAlsoLow)) {
      require(level != Level::Host, "it belongs to host code");
      require(level == Level::Tile || function.axes.empty(), "it needs the config to be bound");
      (level == Level::Low ? is_low : has_tiles) = true;
      require(!is_low || !has_tiles, "low ops stand among ops on whole tiles");
    }
    check_axes(function, op);
    if (op.is(OpKind::Ring)) rings.push_back(&op);
  });
  check_attributes(function.attributes, declared::kOfFunctions);
  for (const Axis& axis : function.axes) check_attributes(axis.attributes, declared::kOfAxes);
  for (const Op* ring : rings) at(*ring, [&] { rules::check_ring(function, *ring); });
}

}  // namespace

void rules::check_attributes(const Attributes& attributes, std::span<const AttributeRule> allowed,
                             std::span<const AttributeRule> common) {
  const auto& entries = attributes.entries();
  for (const auto& [name, value] : entries) {
    const auto rules = contains(common, name, &AttributeRule::name) ? common : allowed;
    const auto rule = std::ranges::find(rules, name, &AttributeRule::name);
    if (rule == rules.end()) throw InternalError(cat("unknown attribute ", name));
    if (!has_type(value, rule->type)) throw InternalError(cat(name, " has the wrong type"));
  }
  for (const AttributeRule& rule : allowed) {
    if (rule.is_required && !contains(entries, rule.name, &Attributes::Entry::first))
      throw InternalError(cat("attribute ", rule.name, " is missing"));
  }
}

void verify_host(const Program& program) {
  Scope visible;
  check_block(*program.body, visible, rules::check_in_program);
  check_attributes(program.attributes, declared::kOfPrograms);
  require(!program.body->ops.empty() && program.body->last()->is(OpKind::Return),
          "a program does not end with a return");
  if (program.kernels.empty()) return;
  for (const Op* launch : find_all(*program.body, OpKind::Launch)) {
    at(*launch, [&] { rules::check_launch(*launch, program.kernel_of(launch)); });
  }
}

void verify(const Program& program) {
  for (const Function& kernel : program.kernels) verify(kernel);
  verify_host(program);
}

void verify(const Function& function) {
  try {
    check_function(function);
  } catch (const InternalError& error) {
    // An operand that is out of scope may have been freed, and cannot be printed.
    const bool printable = !std::string_view(error.what()).ends_with("before it");
    throw InternalError(cat("invalid IR: ", error.what(), printable ? "\n" + print(function) : ""));
  }
}

}  // namespace tile
