#include "codegen/analysis/axes.h"

#include <algorithm>
#include <numeric>

namespace tile {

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
