#include "codegen/tune/loop_sharing.h"

#include "codegen/analysis/sharing.h"
#include "codegen/analysis/trip_counts.h"
#include "codegen/plan_launches.h"

namespace tile {

LoopSharing::LoopSharing(const Function& function, Config config, const Target& target)
    : function_(function) {
  const std::vector<Op*> independent = independent_loops(function);
  joins_ = !independent.empty() && target.language.empty();
  if (joins_) {
    for (Op* loop : find_all(*function.body, OpKind::For)) {
      const bool is_next = loops_.empty() || loop->parent == &loops_.back()->body();
      if (is_next && loop->results.empty()) loops_.push_back(loop);
    }
    return;
  }
  const auto has_workspace = [&](int64_t parts) {
    config.loop_splits = parts;
    return split_kernel(function, config, target).has_value();
  };
  splits_ = has_workspace(kMostSplits);
  most_in_cluster_ = splits_ && has_workspace(2) ? 1 : target.max_cluster;
  if (Op* loop = splits_ ? accumulating_loop(function) : nullptr) {
    loops_ = {loop};
    if (Op* inner = working_loop_in({loop})) loops_.push_back(inner);
  }
}

bool LoopSharing::needs_workspace(const Config& config) const {
  return splits_ && config.loop_splits > most_in_cluster_;
}

int64_t LoopSharing::trips(const Config& config, const Ints& sizes) const {
  int64_t product = 1;
  for (Op* loop : loops_) {
    const int64_t trips = std::clamp<int64_t>(likely_trips(function_, {loop}, sizes), 1, INT32_MAX);
    product = std::min<int64_t>(product * trips, INT32_MAX);
    // A cluster shares only the outermost.
    if (config.loop_splits > 0 && !needs_workspace(config)) break;
  }
  return product;
}

}  // namespace tile
