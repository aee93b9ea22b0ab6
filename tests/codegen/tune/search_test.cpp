#include "codegen/tune/search.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <random>
#include <set>

#include "codegen/support/error.h"

namespace tile {
namespace {

using Timing = std::function<std::optional<double>(const Point&)>;

// The model likes the middle of the first three dimensions, and knows nothing of the others.
Landscape bowl() {
  const auto predict = [](const Point& p) -> std::optional<double> {
    if (p[0] + p[1] > 9) return std::nullopt;
    return 1e-3 *
           std::exp(0.04 * (std::pow(p[0] - 3, 2) + std::pow(p[1] - 3, 2) + std::pow(p[2] - 2, 2)));
  };
  return {.dimensions = {{7}, {7}, {5}, {5, 0.04}, {2, 0.05, false}, {2, 0.04, false}, {3, 0.04}},
          .first = {3, 3, 2, 4, 0, 0, 0},
          .predict = predict};
}

std::vector<Point> all_points(const Landscape& landscape) {
  std::vector<Point> points{{}};
  for (const Landscape::Dimension& dimension : landscape.dimensions) {
    std::vector<Point> longer;
    for (const Point& point : points) {
      for (int i = 0; i < dimension.size; ++i) longer.emplace_back(point).push_back(i);
    }
    points = longer;
  }
  std::erase_if(points, [&](const Point& point) { return !landscape.predict(point); });
  return points;
}

// A machine that is seven times as slow as the model says, and on which each value, and each pair
// of values of the first two dimensions, has an effect that the model lacks.
Timing machine(const Landscape& landscape, unsigned seed) {
  std::mt19937 random(seed);
  const auto draw = [&](double most) { return most * (random() % 2001 / 1000.0 - 1); };
  std::map<Point, double> effects;
  for (int i = 0; i < std::ssize(landscape.dimensions); ++i) {
    double effect = 0;
    for (int value = 0; value < landscape.dimensions[i].size; ++value)
      effects[{i, value}] = effect = effect / 2 + draw(1.5 * landscape.dimensions[i].doubt);
  }
  for (int pair = 0; pair < 49; ++pair) effects[{pair}] = draw(0.04);
  return [=](const Point& point) {
    double error = effects.at({7 * point[0] + point[1]});
    for (int i = 0; i < std::ssize(point); ++i) error += effects.at({i, point[i]});
    return 7 * *landscape.predict(point) * std::exp(error);
  };
}

// In batches, with up to 1% of noise.
std::vector<Point> run(Search& search, const Timing& time, size_t most, size_t batch = 16) {
  std::mt19937 noise(1);  // NOLINT(bugprone-random-generator-seed)
  std::vector<Point> asked;
  for (size_t told = 0; told < most;) {
    while (asked.size() < std::min(told + batch, most)) {
      const std::optional<Point> point = search.ask();
      if (!point) break;
      asked.push_back(*point);
    }
    if (told == asked.size()) break;
    for (; told < asked.size(); ++told) {
      std::optional<double> seconds = time(asked[told]);
      if (seconds) *seconds *= 1 + 0.01 * (noise() % 201 / 100.0 - 1);
      search.tell(asked[told], seconds);
    }
  }
  return asked;
}

double least_time(const std::vector<Point>& points, const Timing& time) {
  double least = HUGE_VAL;
  for (const Point& point : points) least = std::min(least, time(point).value_or(HUGE_VAL));
  return least;
}

TEST(Rank, StartsWithTheFirstPointAndThenFollowsTheModel) {
  Landscape landscape{.dimensions = {{5}}, .first = {0}};
  landscape.predict = [](const Point& p) {
    return p[0] == 2 ? std::nullopt : std::optional(1.0 + std::abs(p[0] - 3.2));
  };
  EXPECT_EQ(rank(landscape, 10), (std::vector<Point>{{0}, {3}, {4}, {1}}));
  EXPECT_EQ(rank(landscape, 2), (std::vector<Point>{{0}, {3}}));
}

TEST(Rank, VisitsLittleOfAHugeGrid) {
  int predictions = 0;
  Landscape landscape{.dimensions = {20, {10}}, .first = Point(20)};
  landscape.predict = [&](const Point& p) {
    ++predictions;
    return 10.0 - p[0] / 2.0 - p[7] / 4.0 - p[19] / 8.0;
  };
  const Point best = rank(landscape, 20).at(1);
  EXPECT_EQ(best[0] + best[7] + best[19], 27);
  EXPECT_LT(predictions, 25000);
}

TEST(Search, ComesNearTheBestOfThousandsInThreeBatches) {
  const Landscape landscape = bowl();
  const std::vector<Point> points = all_points(landscape);
  ASSERT_GT(points.size(), 10000);
  double by_ranking = 0;
  for (unsigned seed = 0; seed < 8; ++seed) {
    const Timing time = machine(landscape, seed);
    const double best = least_time(points, time);
    Search quick(landscape, 1.5);
    EXPECT_LT(least_time(run(quick, time, 48), time), 1.05 * best) << seed;
    Search full(landscape, 2.5);
    EXPECT_LT(least_time(run(full, time, 400), time), 1.02 * best) << seed;
    by_ranking = std::max(by_ranking, least_time(rank(landscape, 48), time) / best);
  }
  EXPECT_GT(by_ranking, 1.08) << "these machines are too easy to show anything";
}

TEST(Search, AsksForTheFirstPointThenTheSeedsAndNeverForAnIllegalOrARepeatedOne) {
  const Landscape landscape = bowl();
  const Point far{0, 6, 0, 0, 1, 1, 2};
  Search search(landscape, 2.5, {{6, 6, 0, 0, 0, 0, 0}, far, far, landscape.first});
  const std::vector<Point> asked = run(search, machine(landscape, 0), 100);
  EXPECT_EQ(asked.at(0), landscape.first);
  EXPECT_EQ(asked.at(1), far);
  EXPECT_EQ(std::set(asked.begin(), asked.end()).size(), asked.size());
  for (const Point& point : asked) EXPECT_TRUE(landscape.predict(point));
}

TEST(Search, SpreadsABatchOverEveryDimension) {
  const Landscape landscape = bowl();
  Search search(landscape, 1.5);
  const std::vector<Point> asked = run(search, landscape.predict, 16);
  for (size_t i = 0; i < landscape.first.size(); ++i) {
    const auto differs = [&](const Point& point) { return point[i] != landscape.first[i]; };
    EXPECT_TRUE(std::ranges::any_of(asked, differs)) << i;
  }
}

TEST(Search, StopsSoonWhereTheModelIsRight) {
  const Landscape landscape = bowl();
  Search search(landscape, 1.5);
  EXPECT_LT(run(search, landscape.predict, 1000).size(), 150);
}

TEST(Search, GoesOnFromASeedThatTheModelDislikes) {
  const Landscape landscape = bowl();
  const Timing time = [&](const Point& p) {
    return p[0] == 6 ? 2e-4 * (1 + 0.1 * p[3] + 0.1 * std::abs(p[1] - 2)) : landscape.predict(p);
  };
  Search search(landscape, 1.5, {{6, 3, 2, 3, 0, 0, 0}});
  EXPECT_EQ(least_time(run(search, time, 48, 4), time), 2e-4);
}

TEST(Search, SurvivesFailuresCliffsAndAFailedFirstPoint) {
  const Landscape landscape = bowl();
  const Timing smooth = machine(landscape, 3);
  const Timing time = [&](const Point& p) -> std::optional<double> {
    if (p == landscape.first || p[6] == 1) return std::nullopt;
    return *smooth(p) * (p[0] + p[2] > 6 ? 30 : 1);
  };
  Search search(landscape, 2.5);
  EXPECT_LT(least_time(run(search, time, 400), time),
            1.02 * least_time(all_points(landscape), time));
}

TEST(Search, EndsWithItsGridAndRefusesAResultThatWasNotAskedFor) {
  Search search({.dimensions = {{2}}, .first = {1}, .predict = [](const Point&) { return 1.0; }},
                2);
  EXPECT_THROW(search.tell({0}, 1.0), InternalError);
  EXPECT_EQ(search.ask(), Point{1});
  EXPECT_EQ(search.ask(), Point{0});
  EXPECT_EQ(search.ask(), std::nullopt);
}

TEST(Search, MeasuresNoPointThatABetterPredictionRulesOut) {
  Landscape landscape = bowl();
  int refined = 0;
  landscape.refine = [&](const Point& point) {
    ++refined;
    return point[2] == 1 ? std::nullopt : landscape.predict(point);
  };
  for (const Point& point : rank(landscape, 100)) EXPECT_NE(point[2], 1);
  refined = 0;
  Search search(landscape, 3);
  for (int trial = 0; trial < 20; ++trial) {
    const Point point = search.ask().value();
    EXPECT_NE(point[2], 1);
    search.tell(point, landscape.predict(point));
  }
  EXPECT_LT(refined, 300);
}

TEST(Descend, GoesDownFromTheBestSeedWithinItsBudget) {
  const Landscape landscape = bowl();
  std::multiset<Point> asked;
  const auto cost = [&](const Point& point) {
    asked.insert(point);
    return landscape.predict(point).value_or(HUGE_VAL) * (point[4] == 1 ? 0.9 : 1);
  };
  const std::vector<Point> seeds{{6, 6, 0, 0, 0, 0, 0}, {0, 5, 4, 0, 0, 0, 0}};
  EXPECT_EQ(descend(landscape.dimensions, seeds, cost, 100), (Point{3, 3, 2, 0, 1, 0, 0}));
  EXPECT_EQ(std::set(asked.begin(), asked.end()).size(), asked.size());
  asked.clear();
  descend(landscape.dimensions, seeds, cost, 5);
  EXPECT_EQ(asked.size(), 5);
}

}  // namespace
}  // namespace tile
