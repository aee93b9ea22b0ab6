#include "codegen/tune/knob.h"

#include <algorithm>
#include <array>

#include "codegen/analysis/dependence.h"

namespace tile {
namespace {

struct KeyFacts {
  std::string_view name;
  double doubt;
  int64_t Config::* number = nullptr;
  std::optional<bool> Config::* flag = nullptr;
  Ints Config::* list = nullptr;
};

constexpr std::array<KeyFacts, 15> kFacts{{
    {.name = "block_sizes", .doubt = 0.10, .list = &Config::block_sizes},
    {.name = "reduction_loops", .doubt = 0.12, .list = &Config::reduction_loops},
    {.name = "loop_orders", .doubt = 0.04},
    {.name = "l2_groupings", .doubt = 0.03, .number = &Config::l2_grouping},
    {.name = "num_warps", .doubt = 0.08, .number = &Config::num_warps},
    {.name = "num_stages", .doubt = 0.04, .number = &Config::num_stages},
    {.name = "pid_type", .doubt = 0.05, .flag = &Config::persistent},
    {.name = "lag", .doubt = 0.05, .flag = &Config::lag},
    {.name = "turns", .doubt = 0.04, .flag = &Config::ping_pong},
    {.name = "multicast", .doubt = 0.04, .number = &Config::multicast},
    {.name = "loop_splits", .doubt = 0.15, .number = &Config::loop_splits},
    {.name = "indexing", .doubt = 0.10, .number = &Config::indexing},
    {.name = "waves_per_eu", .doubt = 0.06, .number = &Config::waves_per_eu},
    {.name = "matrix_instr_nonkdim", .doubt = 0.06, .number = &Config::matrix_instr_nonkdim},
    {.name = "", .doubt = 0.25},
}};

const KeyFacts& facts_of(Key key) { return kFacts.at(static_cast<size_t>(key)); }

Ints usual_order(const Function& function) {
  return descending(std::ssize(grid_of(function)->operands));
}

}  // namespace

std::string_view name_of(Key key) { return facts_of(key).name; }

double doubt_of(Key key) { return facts_of(key).doubt; }

Ints swapped_order(const Function& function) {
  Ints order = usual_order(function);
  const Op* grid = grid_of(function);
  const auto is_long = [&](int64_t dim) { return constant_int(grid->operand(dim)) != 1; };
  if (std::ranges::count_if(order, is_long) < 2) return {};
  const auto fastest = std::ranges::find_if(order, is_long);
  std::iter_swap(fastest, std::find_if(fastest + 1, order.end(), is_long));
  return order;
}

void write(const Knob& knob, int64_t value, const Function& function, Config& config) {
  const KeyFacts& facts = facts_of(knob.key);
  if (facts.number) config.*facts.number = value;
  if (facts.flag) config.*facts.flag = value != 0;
  if (facts.list) (config.*facts.list).at(knob.index) = value;
  if (knob.key == Key::LoopOrder)
    config.loop_order = value != 0 ? swapped_order(function) : usual_order(function);
}

std::optional<int64_t> read(const Knob& knob, const Function& function, const Config& config) {
  const KeyFacts& facts = facts_of(knob.key);
  if (facts.number && config.*facts.number != 0) return config.*facts.number;
  if (facts.flag) return config.*facts.flag;
  if (facts.list && knob.index < std::ssize(config.*facts.list))
    return (config.*facts.list)[knob.index];
  if (knob.key == Key::LoopOrder && !config.loop_order.empty())
    return config.loop_order != usual_order(function);
  return std::nullopt;
}

}  // namespace tile
