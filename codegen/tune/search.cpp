#include "codegen/tune/search.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <set>
#include <utility>

#include "codegen/support/error.h"
#include "codegen/support/lists.h"

namespace tile {
namespace {

constexpr size_t kRankedPoints = 600;
constexpr double kNoise = 0.01;        // Of a measurement.
constexpr double kSharedDoubt = 0.05;  // Of the time of every point alike,
constexpr double kJointDoubt = 0.06;   // and of what choices do only together.
constexpr double kLeastGain = 0.005;
// The first point has been tested best, so of two equals the one nearer to it goes first.
constexpr double kChangePenalty = 0.01;
// In standard deviations. A cliff, such as a spill, says little of the points around it.
constexpr double kMostSurprise = 3;
constexpr double kSurpriseOfFailure = 0.5;

std::optional<double> prior_of(const Landscape& landscape, const Point& point,
                               bool refined = false) {
  const auto seconds = (refined && landscape.refine ? landscape.refine : landscape.predict)(point);
  if (!seconds) return std::nullopt;
  const int changes = std::inner_product(point.begin(), point.end(), landscape.first.begin(), 0,
                                         std::plus{}, std::not_equal_to{});
  return std::log(*seconds) + kChangePenalty * changes;
}

// The points that differ from this one in one dimension, from `from` on.
std::vector<Point> neighbours_of(const Landscape& landscape, const Point& point, size_t from = 0) {
  std::vector<Point> found;
  for (size_t i = from; i < point.size(); ++i) {
    for (int value = 0; value < landscape.dimensions[i].size; ++value) {
      if (value != point[i]) found.emplace_back(point)[i] = value;
    }
  }
  return found;
}

// Also those that differ in two, as a step may pay, or be legal, only together with another.
std::vector<Point> surroundings_of(const Landscape& landscape, const Point& point) {
  std::vector<Point> found;
  for (const Point& near : neighbours_of(landscape, point)) {
    const size_t changed = std::ranges::mismatch(near, point).in1 - near.begin();
    found.push_back(near);
    for (Point& far : neighbours_of(landscape, near, changed + 1)) found.push_back(std::move(far));
  }
  return found;
}

double dot(const std::vector<double>& shorter, const std::vector<double>& other) {
  return std::inner_product(shorter.begin(), shorter.end(), other.begin(), 0.0);
}

// Best first, so that a grid of any size costs only as much as the points that are wanted.
std::vector<Point> best_points(const Landscape& landscape, size_t count, bool refined) {
  std::set<Point> seen{landscape.first};
  std::set<std::pair<double, Point>> frontier;
  std::set<std::pair<double, Point>> taken;
  const auto reach = [&](const std::vector<Point>& points) {
    for (const Point& point : points) {
      if (!seen.insert(point).second) continue;
      if (const auto prior = prior_of(landscape, point)) frontier.emplace(*prior, point);
    }
  };
  reach(surroundings_of(landscape, landscape.first));
  while (!frontier.empty() && taken.size() + 1 < count) {
    const Point point = frontier.extract(frontier.begin()).value().second;
    reach(neighbours_of(landscape, point));
    if (const auto prior = prior_of(landscape, point, refined)) taken.emplace(*prior, point);
  }
  std::vector<Point> ranking{landscape.first};
  for (const auto& [prior, point] : taken) ranking.push_back(point);
  return ranking;
}

}  // namespace

std::vector<Point> rank(const Landscape& landscape, size_t count) {
  return best_points(landscape, count, true);
}

Point descend(const std::vector<Landscape::Dimension>& dimensions, const std::vector<Point>& seeds,
              const std::function<double(const Point&)>& cost, size_t budget) {
  std::set<Point> seen;
  Point best = seeds.at(0);
  double least = HUGE_VAL;
  const auto improves = [&](const Point& point) {
    if (seen.size() >= budget || !seen.insert(point).second) return false;
    const double own = cost(point);
    if (std::isnan(own) || own >= least) return false;
    least = own;
    best = point;
    return true;
  };
  const auto improves_with = [&](size_t dimension, int value) {
    Point point = best;
    point[dimension] = value;
    return value >= 0 && value < dimensions[dimension].size && improves(point);
  };
  for (const Point& seed : seeds) improves(seed);
  for (Point before; before != best;) {
    before = best;
    for (size_t i = 0; i < dimensions.size(); ++i) {
      if (!dimensions[i].is_ordered) {
        for (int value = 0; value < dimensions[i].size; ++value) improves_with(i, value);
        continue;
      }
      for (const int step : {1, -1}) {
        while (improves_with(i, best[i] + step)) {
        }
      }
    }
  }
  return best;
}

Search::Search(Landscape landscape, double boldness, const std::vector<Point>& seeds)
    : landscape_(std::move(landscape)), boldness_(boldness) {
  queue_.push_back(admit(landscape_.first));
  TILE_CHECK(queue_.back() && refine(*queue_.back()), "the first point has no prediction");
  for (const Point& seed : seeds) {
    Entry* entry = admit(seed);
    if (entry && !contains(queue_, entry) && refine(*entry)) queue_.push_back(entry);
  }
  std::ranges::reverse(queue_);
  for (const Point& point : best_points(landscape_, kRankedPoints, false)) admit(point);
  admit_around(landscape_.first);
}

double Search::covariance(const Point& a, const Point& b) const {
  double separate = kSharedDoubt * kSharedDoubt;
  double joint = kJointDoubt * kJointDoubt;
  for (size_t i = 0; i < a.size(); ++i) {
    const Landscape::Dimension& dimension = landscape_.dimensions[i];
    const int distance = std::min(std::abs(a[i] - b[i]), 30);
    const double likeness = dimension.is_ordered || distance == 0 ? 1.0 / (1 << distance) : 0;
    separate += dimension.doubt * dimension.doubt * likeness;
    joint *= 1 - std::min(5 * dimension.doubt, 1.0) * (1 - likeness);
  }
  return separate + joint;
}

Search::Entry* Search::admit(const Point& point) {
  auto [place, is_new] = known_.try_emplace(point);
  std::optional<Entry>& entry = place->second;
  if (const auto prior = is_new ? prior_of(landscape_, point) : std::nullopt) {
    entry = Entry{.point = point, .prior = *prior, .variance = covariance(point, point)};
    pool_.push_back(&*entry);
  }
  return entry ? &*entry : nullptr;
}

// Whether the entry is still to be measured.
bool Search::refine(Entry& entry) {
  if (std::exchange(entry.is_refined, true)) return contains(pool_, &entry);
  const auto prior = prior_of(landscape_, entry.point, true);
  if (!prior) std::erase(pool_, &entry);
  entry.prior = prior.value_or(entry.prior);
  return prior.has_value();
}

void Search::admit_around(const Point& centre) {
  for (const Point& point : surroundings_of(landscape_, centre)) admit(point);
}

void Search::catch_up(Entry& entry) const {
  while (entry.weights.size() < trials_.size()) {
    const Trial& trial = trials_[entry.weights.size()];
    const double weight =
        (covariance(entry.point, trial.entry->point) - dot(entry.weights, trial.entry->weights)) /
        trial.deviation;
    entry.weights.push_back(weight);
    entry.variance = std::max(entry.variance - weight * weight, 0.0);
  }
}

// A median. The model's unit of time is only roughly the second.
double Search::usual_error() const {
  std::vector<double> errors;
  for (const Trial& trial : trials_) {
    if (trial.entry->measured) errors.push_back(*trial.entry->measured - trial.entry->prior);
  }
  std::ranges::sort(errors);
  return errors.empty() ? 0 : errors[(errors.size() - 1) / 2];
}

Search::Entry* Search::most_promising() {
  if (best_ != explored_) admit_around(best_->point);
  explored_ = best_;
  const double scale = usual_error();
  std::vector<double> surprises;
  double least = HUGE_VAL;
  for (const auto& [entry, deviation] : trials_) {
    const double expected = entry->prior + dot(entry->weights, surprises);
    double surprise = entry->is_told ? kSurpriseOfFailure : 0;
    if (entry->measured) {
      surprise = std::min((*entry->measured - scale - expected) / deviation, kMostSurprise);
      least = std::min(least, expected + surprise * deviation - kLeastGain);
    }
    surprises.push_back(surprise);
  }
  // A model that has erred more than was feared is doubted more.
  const double spread = std::sqrt(dot(surprises, surprises) / static_cast<double>(trials_.size()));
  const double boldness = boldness_ * std::max(spread, 1.0);
  Entry* chosen = nullptr;
  for (Entry* entry : pool_) {
    if (entry->is_asked) continue;
    catch_up(*entry);
    const double hope =
        entry->prior + dot(entry->weights, surprises) - boldness * std::sqrt(entry->variance);
    if (hope >= least) continue;
    least = hope;
    chosen = entry;
  }
  return chosen;
}

std::optional<Point> Search::ask() {
  Entry* entry = queue_.empty() ? most_promising() : queue_.back();
  if (!queue_.empty()) queue_.pop_back();
  for (; entry && landscape_.refine && !entry->is_refined; entry = most_promising()) refine(*entry);
  if (!entry) return std::nullopt;
  catch_up(*entry);
  entry->is_asked = true;
  trials_.push_back({entry, std::sqrt(entry->variance + kNoise * kNoise)});
  return entry->point;
}

void Search::tell(const Point& point, std::optional<double> seconds) {
  Entry* entry = admit(point);
  TILE_CHECK(entry && entry->is_asked && !entry->is_told, "this point was not asked for");
  entry->is_told = true;
  if (!seconds) return;
  entry->measured = std::log(std::max(*seconds, 1e-9));
  if (!best_ || entry->measured < best_->measured) best_ = entry;
}

}  // namespace tile
