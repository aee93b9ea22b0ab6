// Translates between the fields of the user's Config, which has checked them, and the compiler's.
#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/variant.h>
#include <nanobind/stl/vector.h>

#include <algorithm>
#include <array>

#include "codegen/analysis/axes.h"
#include "codegen/analysis/dependence.h"
#include "csrc/binary/first_pick.h"
#include "csrc/bindings/bindings.h"

namespace nb = nanobind;

namespace tile {
namespace {

constexpr int64_t kMostStages = 32;  // The compiler lowers the number one by one until they fit.
constexpr std::array kIndexings = {"pointer", "block_ptr", "tensor_descriptor"};  // As Indexing.

struct Count {
  const char* name;
  int64_t Config::* member;
  bool is_for_printers = false;
};

constexpr std::array kCounts = {
    Count{"num_warps", &Config::num_warps},
    Count{"num_stages", &Config::num_stages},
    Count{"multicast", &Config::multicast},
    Count{"waves_per_eu", &Config::waves_per_eu, true},
    Count{"matrix_instr_nonkdim", &Config::matrix_instr_nonkdim, true},
};

template <class T>
T field(nb::handle fields, const char* name) {
  const nb::object value = fields.attr("get")(name);
  return value.is_none() ? T() : nb::cast<T>(value);
}

Config read_config(nb::handle fields, const Target& target) {
  Config config;
  config.block_sizes = field<Ints>(fields, "block_sizes");
  for (const auto& chunk : field<std::vector<std::optional<int64_t>>>(fields, "reduction_loops")) {
    config.reduction_loops.push_back(chunk.value_or(Config::kWhole));
  }
  for (const Count& count : kCounts) {
    if (count.is_for_printers && target.language.empty()) continue;
    config.*count.member = nb::cast<int64_t>(nb::int_(fields.attr("get")(count.name, 0)));
  }
  config.num_stages = std::min(config.num_stages, kMostStages);
  config.lag = field<std::optional<bool>>(fields, "lag");
  config.ping_pong = field<std::optional<bool>>(fields, "turns");
  if (const auto type = field<std::string>(fields, "pid_type"); !type.empty()) {
    config.persistent = type.starts_with("persistent");
  }
  if (target.language.empty()) return config;
  // Helion gives one for each access. Here each takes the boldest one, if it can.
  const auto style = field<std::variant<std::vector<std::string>, std::string>>(fields, "indexing");
  for (const auto& name : style.index() == 0 ? get<0>(style) : std::vector{get<1>(style)}) {
    const int64_t number = std::ranges::find(kIndexings, name) - kIndexings.begin() + 1;
    config.indexing = std::max(config.indexing, number);
  }
  return config;
}

// One number for all top-level loops, or one for each.
using Splits = std::variant<int64_t, std::vector<std::optional<int64_t>>>;

int64_t splits_of(const Splits& splits, size_t loop) {
  if (splits.index() == 0) return get<0>(splits);
  return loop < get<1>(splits).size() ? get<1>(splits)[loop].value_or(0) : 0;
}

// Where a top-level loop stands in Helion's `loop_orders`, which inner loops take entries of too,
// and in its `l2_groupings`.
using Entries = std::pair<size_t, size_t>;

// Helion's bands lie across the fastest dimension, and ours across the second fastest. It has none
// unless it is asked, and its first dimension is the fastest.
void order_as_helion(const Function& function, const Target& target, Config& config) {
  const Values& counts = grid_of(function)->operands;
  if (config.loop_order.empty()) config.loop_order = ascending(std::ssize(counts));
  const Ints sizes = block_sizes_of(function, config);
  const auto is_long = [&](size_t i) {
    return known_integer(counts[config.loop_order[i]], sizes) != 1;
  };
  if (config.l2_grouping > 1 && target.is_gpu && is_long(0) && is_long(1)) {
    std::swap(config.loop_order[0], config.loop_order[1]);
  } else {
    config.l2_grouping = 1;
  }
}

// One for each top-level loop, and then for each variant of one. `fixed` overrides entries of the
// block sizes.
std::vector<Config> complete_configs(const std::vector<const Function*>& functions,
                                     nb::handle fields, const std::map<size_t, int64_t>& fixed,
                                     const Target& target, const std::vector<Entries>& entries) {
  Config shared = read_config(fields, target);
  for (const auto& [slot, size] : fixed) {
    shared.block_sizes.resize(std::max(shared.block_sizes.size(), slot + 1));
    shared.block_sizes[slot] = size;
  }
  const auto orders = field<std::vector<Ints>>(fields, "loop_orders");
  const auto given_splits = field<Splits>(fields, "loop_splits");
  const auto groupings = field<Ints>(fields, "l2_groupings");
  const bool is_helions = field<std::string>(fields, "tile_order") == "helion" && !entries.empty();

  const nb::gil_scoped_release no_gil;
  size_t ops = 0;
  for (const Function* function : functions) ops += count_ops(*function);
  // The loops of a spec have their tiles in common, but each is split as suits it.
  const auto is_variant = [](const Function* each) { return each->attributes.has("variant_of"); };
  const size_t loops = std::ranges::count_if(functions, std::not_fn(is_variant));
  const size_t earlier = std::max(entries.size(), loops) - loops;
  const auto loop_of = [&](size_t number) -> size_t {
    return functions[number]->attributes.integer("variant_of", static_cast<int64_t>(number));
  };
  Ints splits;
  with_stack_for(ops, [&] {
    for (const Function* function : functions) {
      shared.loop_splits = splits_of(given_splits, earlier + loop_of(splits.size()));
      shared = cached_first_pick(*function, shared, target, functions.size() == 1);
      splits.push_back(shared.loop_splits);
    }
  });
  std::vector<Config> configs;
  size_t next = 0;
  std::vector<size_t> places;  // Of each loop, among those that take an order.
  for (const Function* function : functions) {
    const size_t number = configs.size();
    const size_t loop = loop_of(number);
    places.push_back(next);
    Config& own = configs.emplace_back(shared);
    own.loop_splits = splits[number];
    // Only a loop over several dimensions takes an order and a grouping.
    const size_t rank = function->body->last()->operands.size();
    if (rank <= 1) continue;
    const auto [order, grouping] =
        is_helions ? entries.at(earlier + loop) : Entries(places.at(loop), places.at(loop));
    if (order < orders.size() && orders[order].size() == rank) own.loop_order = orders[order];
    if (grouping < groupings.size()) own.l2_grouping = groupings[grouping];
    if (is_helions) order_as_helion(*function, target, own);
    if (loop == number) ++next;
  }
  return configs;
}

// For kernels that share no axis, and for which no block size is given.
std::vector<Config> complete_apart(const std::vector<const Function*>& functions, nb::handle fields,
                                   const Target& target) {
  return mapped(functions, [&](const Function* function) {
    return complete_configs({function}, fields, {}, target, {}).at(0);
  });
}

// Under host code that runs in Python, each loop's config holds only its own slots.
Ints largest_entries(const std::vector<Config>& configs, Ints Config::* member) {
  Ints largest;
  for (const Config& config : configs) {
    const Ints& own = config.*member;
    largest.resize(std::max(largest.size(), own.size()));
    for (size_t i = 0; i < own.size(); ++i) largest[i] = std::max(largest[i], own[i]);
  }
  return largest;
}

// Those that give the same code again. A slot that no loop uses gets the block size 1.
nb::dict config_fields(const std::vector<Config>& configs) {
  nb::dict fields;
  if (configs.empty()) return fields;
  const auto append = [&](const char* name, const auto& value) {
    fields.attr("setdefault")(name, nb::list()).attr("append")(value);
  };
  fields["block_sizes"] = nb::list();
  for (const int64_t size : largest_entries(configs, &Config::block_sizes)) {
    append("block_sizes", std::max<int64_t>(size, 1));
  }
  for (const int64_t chunk : largest_entries(configs, &Config::reduction_loops)) {
    append("reduction_loops", chunk > 0 ? std::optional(chunk) : std::nullopt);
  }
  for (const Config& config : configs) {
    if (!config.loop_order.empty()) append("loop_orders", config.loop_order);
    if (config.l2_grouping != 0) append("l2_groupings", config.l2_grouping);
  }
  const Config& last = configs.back();
  for (const Count& count : kCounts) {
    if (last.*count.member != 0) fields[count.name] = last.*count.member;
  }
  const auto splits_as_last = [&](const Config& each) {
    return each.loop_splits == last.loop_splits;
  };
  if (!std::ranges::all_of(configs, splits_as_last)) {
    for (const Config& each : configs) {
      append("loop_splits", each.loop_splits > 0 ? std::optional(each.loop_splits) : std::nullopt);
    }
  } else if (last.loop_splits != 0) {
    fields["loop_splits"] = last.loop_splits;
  }
  if (last.lag) fields["lag"] = *last.lag;
  if (last.ping_pong) fields["turns"] = *last.ping_pong;
  if (last.persistent) fields["pid_type"] = *last.persistent ? "persistent_interleaved" : "flat";
  if (last.indexing != 0) fields["indexing"] = kIndexings[last.indexing - 1];
  return fields;
}

}  // namespace

void bind_config(nb::module_& module) {
  nb::class_<Config>(module, "Config").def_ro("block_sizes", &Config::block_sizes);
  module.def("complete_configs", complete_configs, nb::arg("functions"), nb::arg("fields"),
             nb::arg("fixed"), nb::arg("target"), nb::arg("entries") = std::vector<Entries>());
  module.def("complete_apart", complete_apart);
  module.def("config_fields", config_fields);
}

}  // namespace tile
