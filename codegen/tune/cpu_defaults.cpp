#include "codegen/tune/cpu_defaults.h"

#include <algorithm>

namespace tile {

void choose_cpu_defaults(const Function& function, Config& config, const Target& /*target*/) {
  for (const Axis& axis : function.axes) {
    const Attributes& facts = axis.attributes;
    if (facts.has("slot") && config.block_sizes[facts.integer("slot")] == 0) {
      config.block_sizes[facts.integer("slot")] =
          std::max(std::min<int64_t>(32, facts.integer("max", 32)), facts.integer("min", 1));
    }
  }
  std::ranges::replace(config.reduction_loops, 0, Config::kWhole);
}

}  // namespace tile
