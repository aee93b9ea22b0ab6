#include "codegen/analysis/axes.h"

#include <algorithm>
#include <bit>
#include <numeric>
#include <unordered_map>

#include "codegen/ir/post_order.h"

namespace tile {
namespace {

// An axis {of, times, over} is `times / over` of the product of some earlier ones.
int64_t derived_size(const Axis& axis, const Ints& earlier) {
  const Attributes& rules = axis.attributes;
  int64_t product = rules.integer("times");
  for (const int64_t factor : rules.ints("of")) {
    product = std::min(product, int64_t{1} << 31) * earlier.at(factor);
  }
  const int64_t over = rules.integer("over");
  if (product % over != 0 || product / over > int64_t{1} << 30) {
    throw UserError("InvalidConfig", cat("these block sizes make the size of '", axis.name, "' ",
                                         product, "/", over, ", which no axis can have"));
  }
  return product / over;
}

int64_t block_size_of(const Axis& axis, const Config& config, const Ints& earlier) {
  const Attributes& rules = axis.attributes;
  if (rules.has("of")) return derived_size(axis, earlier);
  if (!rules.has("slot")) return rules.integer("size");
  const int64_t slot = rules.integer("slot");
  if (slot >= std::ssize(config.block_sizes)) {
    throw UserError("InvalidConfig", cat("block_sizes has ", config.block_sizes.size(),
                                         " entries, but '", axis.name, "' needs entry ", slot));
  }
  const int64_t size = config.block_sizes[slot];
  const auto require = [&](bool condition, const std::string& rule) {
    if (condition) return;
    throw UserError("InvalidConfig",
                    cat("block_sizes[", slot, "] is ", size, ", but the block size of '", axis.name,
                        "' must be ", rule));
  };
  const int64_t least = std::max<int64_t>(rules.integer("min", 1), 1);
  // {max} bounds only the search: a given config must also serve an input that is smaller.
  const int64_t most = int64_t{1} << 30;
  require(size >= least, cat("at least ", least));
  require(size <= most, cat("at most ", most));
  require(!rules.flag("power_of_two") || std::has_single_bit(static_cast<uint64_t>(size)),
          "a power of two");
  require(rules.integer("divides", 0) % size == 0,
          cat("a divisor of ", rules.integer("divides", 0)));
  return size;
}

}  // namespace

Ints block_sizes_of(const Function& function, const Config& config) {
  Ints sizes;
  for (const Axis& axis : function.axes) sizes.push_back(block_size_of(axis, config, sizes));
  return sizes;
}

std::optional<int64_t> known_integer(const Value* value, const Ints& block_sizes) {
  std::unordered_map<const Value*, std::optional<int64_t>> known;
  const auto is_finished = [&](const Value* each) {
    const Op* op = each->op;
    if (op && is_elementwise(op->kind) && !is_float(each->dtype())) return known.contains(each);
    known[each] = each->defined_by(OpKind::BlockSize) ? block_sizes[op->attributes.integer("axis")]
                                                      : constant_int(each);
    return true;
  };
  in_post_order(value, is_finished, [&](const Value* each) {
    const Values& operands = each->op->operands;
    std::optional<int64_t>& result = known[each];
    if (!std::ranges::all_of(operands, [&](Value* x) { return known[x].has_value(); })) return;
    const auto numbers = mapped(operands, [&](Value* x) { return Scalar::of_int(*known[x]); });
    result = evaluate(each->op->kind, operands.back()->dtype(), each->dtype(), numbers).as_int();
  });
  return known[value];
}

std::vector<int> axis_groups(const Function& function) {
  std::vector<int> groups(function.axes.size());
  std::iota(groups.begin(), groups.end(), 0);
  for (const Op* op : find_all(*function.body, OpKind::Arrange)) {
    const Ints& dims = op->attributes.ints("dims");
    for (size_t i = 0; i < dims.size(); ++i) {
      if (dims[i] < 0) continue;
      const Dim& from = op->operand(0)->type.shape[dims[i]];
      const Dim& to = op->result()->type.shape[i];
      if (!from.is_axis() || !to.is_axis()) continue;
      const auto [first, second] = std::minmax({groups[from.axis], groups[to.axis]});
      std::ranges::replace(groups, second, first);
    }
  }
  return groups;
}

void for_each_value(const Block& block, const std::function<void(Value*)>& visit) {
  walk(block, [&](Op* op) {
    for (const auto& result : op->results) visit(result.get());
    for (const auto& inner : op->blocks) {
      for (const auto& argument : inner->arguments) visit(argument.get());
    }
  });
}

}  // namespace tile
