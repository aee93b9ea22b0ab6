#include "codegen/tune/space.h"

#include <cmath>

#include "codegen/tune/models.h"

namespace tile {
namespace {

// A whole row is the longest chunk, and a count that is left open is the highest.
double magnitude(Key key, int64_t value) {
  const bool is_most = key == Key::ReductionLoop || key == Key::Warps || key == Key::Stages;
  return value <= 0 && is_most ? 64 : std::log2(static_cast<double>(value) + 0.5);
}

int nearest_value(const Knob& knob, int64_t wanted) {
  const auto distance = [&](int64_t value) {
    return std::abs(magnitude(knob.key, value) - magnitude(knob.key, wanted));
  };
  return static_cast<int>(std::ranges::min_element(knob.values, {}, distance) -
                          knob.values.begin());
}

}  // namespace

Space::Space(std::vector<const Function*> functions, std::vector<Config> first, Target target,
             std::vector<Tunable> tunables, const std::vector<std::string>& fixed)
    : functions_(std::move(functions)),
      first_(std::move(first)),
      target_(std::move(target)),
      tunables_(std::move(tunables)) {
  TILE_CHECK(functions_.size() == first_.size(), "each function needs a config");
  for (size_t i = 0; i < functions_.size(); ++i) {
    models_.push_back(make_cost_model(*functions_[i], first_[i], target_));
    for (Knob& knob : models_.back()->knobs()) {
      if (knob.key == Key::LoopOrder) knob.index = static_cast<int64_t>(i);
      if (!contains(fixed, name_of(knob.key))) add(std::move(knob));
    }
  }
  for (int64_t i = 0; i < std::ssize(tunables_); ++i) {
    add({Key::Tunable, i, ascending(tunables_[i].count), tunables_[i].start});
  }
  for (Knob& knob : knobs_) {
    knob.values.push_back(knob.start);
    std::ranges::sort(knob.values, {}, [&](int64_t value) { return magnitude(knob.key, value); });
    knob.values.erase(std::ranges::unique(knob.values).begin(), knob.values.end());
    first_point_.push_back(nearest_value(knob, knob.start));
  }
  // The models are rough, and the first pick is known to compile.
  most_pressure_ = std::max(most_pressure_, predict_all(first_, &CostModel::predict).pressure);
}

// Axes and functions may share a knob. A size must suit them all, and the rest any of them.
void Space::add(Knob knob) {
  const auto known = std::ranges::find_if(knobs_, [&](const Knob& other) {
    return other.key == knob.key && other.index == knob.index;
  });
  if (known == knobs_.end()) return knobs_.push_back(std::move(knob));
  if (knob.key == Key::BlockSize) {
    std::erase_if(known->values, [&](int64_t v) { return !contains(knob.values, v); });
    return;
  }
  known->values.insert(known->values.end(), knob.values.begin(), knob.values.end());
  if (knob.key == Key::Warps && known->start != knob.start) known->start = 0;
}

bool Space::concerns(const Knob& knob, size_t function) const {
  return knob.key != Key::LoopOrder || knob.index == static_cast<int64_t>(function);
}

Candidate Space::candidate(const Point& point) const {
  Candidate made{first_, Ints(tunables_.size())};
  for (size_t k = 0; k < knobs_.size(); ++k) {
    const Knob& knob = knobs_[k];
    const int64_t value = knob.values.at(point.at(k));
    if (knob.key == Key::Tunable) made.tunables[knob.index] = value;
    // What the compiler would pick stays open, but its pick of warps changes with the tiles.
    if (value == knob.start && (knob.key != Key::Warps || point == first_point_)) continue;
    for (size_t i = 0; i < functions_.size(); ++i) {
      Config& config = made.configs[i];
      if (concerns(knob, i)) {
        write(knob, value, *functions_[i], config);
      } else if (config.loop_order.empty()) {
        write(knob, 0, *functions_[i], config);  // A user's config orders all grids or none.
      }
    }
  }
  return made;
}

Point Space::nearest_point(const Candidate& candidate) const {
  Point point;
  for (const Knob& knob : knobs_) {
    std::optional<int64_t> value;
    if (knob.key == Key::Tunable) value = candidate.tunables.at(knob.index);
    for (size_t i = 0; i < functions_.size() && !value; ++i) {
      if (concerns(knob, i)) value = read(knob, *functions_[i], candidate.configs.at(i));
    }
    point.push_back(nearest_value(knob, value.value_or(knob.start)));
  }
  return point;
}

Prediction Space::predict_all(const std::vector<Config>& configs, Method method) const {
  Prediction sum{.ignored = ~0U};
  for (size_t i = 0; i < models_.size(); ++i) {
    const Prediction part = (*models_[i].*method)(configs.at(i));
    sum = {sum.seconds + part.seconds, std::max(sum.pressure, part.pressure),
           sum.ignored & part.ignored};
  }
  return sum;
}

std::optional<double> Space::predict(const std::vector<Config>& configs) const {
  const Prediction made = predict_all(configs, &CostModel::predict);
  return made.pressure <= most_pressure_ ? std::optional(made.seconds) : std::nullopt;
}

Landscape Space::landscape() const {
  Landscape made{.first = first_point_};
  for (const Knob& knob : knobs_) {
    const bool is_ordered =
        knob.key == Key::Tunable ? tunables_[knob.index].is_ordered : knob.values.size() > 2;
    made.dimensions.push_back(
        {static_cast<int>(knob.values.size()), doubt_of(knob.key), is_ordered});
  }
  const Prediction first = predict_all(first_, &CostModel::predict);
  // Each method is scaled to agree on the first pick. What that ignores was fixed by the user.
  const auto by = [&](Method method) {
    const Prediction own = predict_all(first_, method);
    return [=, this](const Point& point) {
      const Prediction each = predict_all(candidate(point).configs, method);
      const bool is_wanted = each.pressure <= std::max(most_pressure_, own.pressure) &&
                             (each.ignored & ~first.ignored) == 0;
      return is_wanted ? std::optional(each.seconds * first.seconds / own.seconds) : std::nullopt;
    };
  };
  made.predict = by(&CostModel::estimate);
  made.refine = by(&CostModel::predict);
  return made;
}

}  // namespace tile
