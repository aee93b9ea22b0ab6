#include "codegen/tune/gpu_dots.h"

#include <cmath>

#include "codegen/analysis/axes.h"
#include "codegen/analysis/dependence.h"
#include "codegen/analysis/guesses.h"
#include "codegen/analysis/sharing.h"
#include "codegen/gpu/schedule/resources.h"
#include "codegen/gpu/schedule/rows/wide_rows.h"
#include "codegen/machine/matrix_units.h"

namespace tile {
namespace {

constexpr int64_t kTailSplits = 16;

// A config that the passes fail on must not keep a call from one that they take. If it is compiled
// all the same, that says why.
constexpr Prediction kRefused{.seconds = 1, .pressure = 1e6};

// The trips of the loops around an op that have no block size to choose.
double fixed_trips(const Function& function, const Op* op) {
  Guesses guesses = guesses_for_first_program(function);
  double product = 1;
  for (Op* outer = op->parent->parent; outer; outer = outer->parent->parent) {
    if (!outer->is(OpKind::For)) continue;
    const int64_t axis = outer->attributes.integer("axis", -1);
    if (axis >= 0 && !function.axes[axis].attributes.has("size")) continue;
    const ForOp loop{outer};
    const int64_t length =
        guesses.of(loop.end()).value_or(1) - guesses.of(loop.begin()).value_or(0);
    const int64_t step = std::max<int64_t>(guesses.of(loop.step()).value_or(1), 1);
    product *= real(std::max<int64_t>(ceil_div(length, step), 1));
  }
  return product;
}

Prediction price(const GuessedFunction& function, const Config& config, const Target& target) try {
  Prediction made;
  const std::vector<Schedule> schedules = schedules_of(function, config, target);
  // Where sizes vary, each class of them would compile a further kernel, and a call may be much
  // shorter than its class. A workspace must gain this much to be worth that.
  constexpr double kLeastGainSeconds = 12e-6;
  const auto is_known = [&](const Value* count) {
    return known_integer(count, block_sizes_of(function.guessed, config)).has_value();
  };
  if (schedules.size() > 1 && !std::ranges::all_of(grid_of(function.guessed)->operands, is_known))
    made.seconds += kLeastGainSeconds;
  for (const Schedule& each : schedules) {
    made.seconds += price_of(each, rates_of(target), target).seconds;
    made.registers = std::max(made.registers, each.registers);
    made.pressure = std::max({made.pressure, real(each.registers) / real(each.most_registers),
                              real(each.shared_bytes) / real(target.shared_bytes)});
  }
  return made;
} catch (const UserError&) {
  return kRefused;
} catch (const InternalError&) {
  return kRefused;
}

}  // namespace

GpuDotModel::GpuDotModel(const Function& traced, Config& config, const Target& target)
    : GuessedFunction(traced, target), GpuModel(guessed, config, target), machine_(target) {
  machine_.language.clear();
  for (const Op* loop : target.language.empty() ? independent_loops(guessed) : std::vector<Op*>()) {
    // join_loops may give their trips to idle SMs.
    const int64_t axis = loop->attributes.integer("axis", -1);
    if (axis >= 0 && axes_[axis].in_loop) joined_.push_back(axis);
  }
  for (const Site& site : sites_) add_to_batch(site);
}

void GpuDotModel::add_to_batch(const Site& site) {
  Batch made{.site = site, .repeats = fixed_trips(function_, site.op)};
  const Type* left = is_dot(site.op) ? &site.op->operand(0)->type : nullptr;
  if (left) made.depth = left->shape.back();
  auto batch = std::ranges::find_if(batches_, [&](const Batch& other) {
    return other.site.shape == site.shape && other.site.loops == site.loops &&
           other.depth == made.depth && other.repeats == made.repeats;
  });
  if (batch == batches_.end()) batch = batches_.insert(batch, made);
  batch->bytes += real(left ? bytes_of(left->dtype) : site.bytes);
  batch->count += site.bytes > 0 ? 0 : 1;
}

Ints GpuDotModel::sizes_for(int axis) const {
  const AxisChoice& use = axes_[axis];
  if (is_batch(axis)) return powers_of_two(1, 8);
  if (!use.in_dot()) return plain_sizes_for(axis);
  Ints sizes = powers_of_two(std::min(next_power_of_two(use.extent), kPieceSide), kDotSide);
  if (!target_.has_wgmma || !(use.dot_rows || use.dot_columns)) return sizes;
  // These fill a wave of programs, or the registers of three warpgroups.
  const Ints odd = use.dot_rows    ? Ints{192}
                   : use.dot_inner ? Ints{96, 176, 192}
                                   : Ints{96, 160, 192, 224};
  sizes.insert(sizes.end(), odd.begin(), odd.end());
  std::ranges::sort(sizes);
  return sizes;
}

std::vector<Knob> GpuDotModel::knobs() const {
  const bool has_producer = target_.has_wgmma;
  std::vector<Knob> knobs = common_knobs(has_producer);
  if (target_.language.empty() && accumulating_loop(function_)) {
    // A workspace takes any number of parts. The best fill the SMs.
    const int64_t sms = target_.num_sms;
    Ints parts{1, 2, 4, 8, 12, kTailSplits, sms / 4, sms / 2, sms};
    std::erase(parts, 0);
    std::erase_if(knobs, [](const Knob& knob) { return knob.key == Key::LoopSplits; });
    knobs.push_back({Key::LoopSplits, 0, parts, std::max<int64_t>(config_.loop_splits, 1)});
  }
  const auto in_grid = [&](bool AxisChoice::* role) {
    return std::ranges::any_of(axes_,
                               [&](const AxisChoice& axis) { return axis.in_grid && axis.*role; });
  };
  const bool has_rows = in_grid(&AxisChoice::dot_rows);
  const bool has_columns = in_grid(&AxisChoice::dot_columns);
  if (has_rows && has_columns)
    knobs.push_back({Key::L2Grouping, 0, {1, 4, 8, 16, 32}, kDefaultGrouping});
  // 0 leaves these to the passes.
  knobs.push_back({Key::Warps, 0, {2, 4, 8, 16, 0}, config_.num_warps});
  if (target_.has_async_copy)
    knobs.push_back({Key::Stages, 0, {2, 3, 4, 6, 0}, config_.num_stages});
  if (!has_producer) return knobs;
  if (has_rows || has_columns) {
    knobs.push_back(
        {Key::Multicast, 0, powers_of_two(1, std::min<int64_t>(target_.max_cluster, 4)), 1});
  }
  const auto follows_dot = [](const Op* dot) {
    return comes_from_dot(dot->operand(0)) || comes_from_dot(dot->operand(1));
  };
  if (std::ranges::any_of(dots_, follows_dot)) {
    knobs.push_back({Key::Lag, 0, {0, 1}, config_.lag.value_or(true)});
    knobs.push_back({Key::PingPong, 0, {0, 1}, 1});
  }
  return knobs;
}

Prediction GpuDotModel::estimate(const Config& config) {
  resize(config);
  const SmRates& rates = rates_of(target_);
  const int64_t asked = std::max(config.loop_splits, loop_splits_of(function_, config, target_));
  const int64_t sms = target_.num_sms;
  // A workspace splits only the last wave of a grid that has several.
  const bool splits_tail = asked > target_.max_cluster && programs() > sms;
  const int64_t splits = splits_tail ? 1 : asked;
  double products = 0;
  double bytes = 0;
  double lanes = 0;
  double trips = 1;
  double sums = 0;
  double operands = 0;  // Bytes.
  for (const Batch& batch : batches_) {
    const double steps = steps_of(batch.site) * batch.repeats;
    const double runs = std::ceil(steps / real(splits));
    const double each = real(elements(batch.site.shape));
    trips = std::max(trips, runs);
    if (batch.depth) {
      products += runs * each * real(size_of(*batch.depth)) * batch.bytes;
      sums = std::max(sums, each);
      const Shape& shape = batch.site.shape;
      const int64_t sides = size_of(shape.back()) + size_of(shape[shape.size() - 2]);
      operands =
          std::max(operands, real(sides * size_of(*batch.depth)) * batch.bytes / batch.count);
    } else {
      bytes += runs * each * batch.bytes;
      lanes += runs * each * batch.count;
    }
  }
  const double rate =
      target_.has_wgmma ? rates.wgmma_bytes_per_cycle : rates.warp_unit_bytes_per_cycle;
  const double each =
      overlapped({products / rate, bytes / rates.cache_bytes_per_cycle, lanes / rates.cuda_cores}) +
      trips * rates.step_cycles + rates.block_cycles + (splits > 1 ? rates.exchange_cycles : 0);
  int64_t parts = 1;
  for (const int64_t axis : joined_) parts = std::max(parts, axes_[axis].pieces());
  double waves = trips_to_deal(programs() * splits * parts, sms) / real(parts);
  if (splits_tail && programs() % sms != 0)
    waves = real(programs() / sms) + 1 / real(std::min(asked, sms / (programs() % sms)));
  // With room for under three such steps, loads hardly overlap dots.
  double cycles = waves * each * (3 * operands > real(target_.shared_bytes) ? 1.3 : 1);
  if (asked > target_.max_cluster) {
    cycles += rates.launch_cycles + rates.exchange_cycles;
  } else {
    cycles += waves * 4 * sums * real(splits - 1) / rates.exchange_bytes_per_cycle;
  }
  // The pressure only rules out what is hopeless.
  Prediction made{.seconds = cycles / rates.cycles_per_second,
                  .pressure = sums / real(target_.registers / 2)};
  // A split pays while SMs are idle, at least in the last of a few waves. A cluster's blocks all
  // start together, so it needs them idle from the start.
  const int64_t most_programs = asked > target_.max_cluster ? 4 * sms
                                : target_.max_cluster > 1   ? sms
                                                            : 3 * sms;
  made.set_ignored(Key::LoopSplits, asked > 1 && (trips < 2 || programs() >= most_programs));
  // Every count above a cluster's splits such a wave alike.
  made.set_ignored(Key::LoopSplits, splits_tail && asked != kTailSplits);
  made.set_ignored(Key::Multicast,
                   config.multicast > 1 && (splits > 1 || programs() < config.multicast));
  return finished(made, config);
}

Prediction GpuDotModel::priced(Config config) {
  // These only change which programs meet in the caches, or when, and a price does not see that.
  config.loop_order.clear();
  config.l2_grouping = config.multicast = 0;
  config.ping_pong.reset();
  auto& alike = priced_[config.block_sizes];
  const auto known = std::ranges::find(alike, config, &std::pair<Config, Prediction>::first);
  if (known != alike.end()) return known->second;
  const Prediction made = price(*this, config, machine_);
  return alike.emplace_back(std::move(config), made).second;
}

Prediction GpuDotModel::predict(const Config& config) {
  // A search meets each tiling with hundreds of settings of the other keys. Where none of those
  // could make up for the tiles, one run of the passes answers for all.
  constexpr double kHopeless = 1.25;
  const Config tiling{.block_sizes = config.block_sizes,
                      .reduction_loops = config.reduction_loops,
                      .loop_splits = config.loop_splits};
  Prediction plain = priced(tiling);
  const bool is_hopeless =
      plain.seconds > kHopeless * priced(config_).seconds * std::max(plain.pressure, 1.0) ||
      plain.pressure > kHopeless;
  if (is_hopeless && config != config_) {
    plain.ignored = config == tiling ? estimate(config).ignored : ~0U;
    return plain;
  }
  Prediction made = priced(config);
  made.ignored = estimate(config).ignored;
  for (const Key key : {Key::Warps, Key::Stages, Key::Lag, Key::LoopSplits}) {
    const Knob knob{key};
    const int64_t usual = key == Key::Lag ? 1 : 0;
    if (read(knob, function_, config).value_or(usual) == usual) continue;
    Config without = config;
    write(knob, usual, function_, without);
    made.set_ignored(key, priced(without).seconds == made.seconds);
  }
  if (config.multicast > 2) made.seconds *= 1.03;  // Fewer clusters fit than there are SMs for.
  if (config.ping_pong == false) made.seconds *= 1.02;
  return made;
}

std::unique_ptr<GpuModel> make_gpu_dot_model(const Function& traced, Config& config,
                                             const Target& target) {
  return std::make_unique<GpuDotModel>(traced, config, target);
}

}  // namespace tile
