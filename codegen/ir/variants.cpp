#include "codegen/ir/variants.h"

#include <algorithm>
#include <map>
#include <utility>

#include "codegen/ir/text.h"

namespace tile {
namespace {

void share_hints(std::vector<Function>& kernels) {
  std::map<std::pair<std::string, std::string>, std::vector<Axis*>> alike;
  for (Function& kernel : kernels) {
    for (Axis& axis : kernel.axes) {
      if (axis.attributes.has("hint") && !axis.attributes.flag("whole")) {
        alike[{kernel.name, axis.name}].push_back(&axis);
      }
    }
  }
  for (const auto& [names, axes] : alike) {
    const auto hint_of = [](const Axis* axis) { return axis->attributes.integer("hint"); };
    const int64_t largest = std::ranges::max(mapped(axes, hint_of));
    for (Axis* axis : axes) axis->attributes.set("hint", largest);
  }
}

}  // namespace

int64_t add_variant(Program& program, Function variant, int64_t of) {
  const int64_t number = std::ssize(program.kernels);
  const int64_t first = program.kernels.at(of).attributes.integer("variant_of", of);
  variant.name = cat(program.kernels.at(first).name, "_variant", number);
  variant.attributes.set("variant_of", first);
  program.kernels.push_back(std::move(variant));
  return number;
}

void merge_variants(Program& program) {
  std::map<std::string, int64_t> loops;
  for (const Function& kernel : program.kernels) loops.try_emplace(kernel.name, loops.size());
  if (loops.size() == program.kernels.size()) return;

  std::vector<Function> traced =
      std::exchange(program.kernels, std::vector<Function>(loops.size()));
  share_hints(traced);
  std::map<std::string, int64_t> by_text;
  Ints numbers;
  for (Function& kernel : traced) {
    const int64_t loop = loops.at(kernel.name);
    const auto [entry, is_new] = by_text.try_emplace(print(kernel), loop);
    if (is_new && program.kernels[loop].body->ops.empty()) {
      program.kernels[loop] = std::move(kernel);
    } else if (is_new) {
      entry->second = add_variant(program, std::move(kernel), loop);
    }
    numbers.push_back(entry->second);
  }
  for (Op* launch : find_all(*program.body, OpKind::Launch)) {
    launch->attributes.set("kernel", numbers.at(launch->attributes.integer("kernel")));
  }
}

}  // namespace tile
