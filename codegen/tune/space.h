#pragma once

#include <memory>
#include <string>

#include "codegen/tune/cost_model.h"
#include "codegen/tune/search.h"

namespace tile {

// A choice that the user's host code reads. The compiler knows only how many values it has.
struct Tunable {
  int64_t count = 1;
  int64_t start = 0;
  bool is_ordered = false;
};

struct Candidate {
  std::vector<Config> configs;  // One for each function, completed.
  Ints tunables;                // The number of each one's value.
};

// The configs that suit the top-level loops of one spec. It keeps the functions.
class Space {
 public:
  // `first` is the first pick. The keys named in `fixed` stay as they are there.
  Space(std::vector<const Function*> functions, std::vector<Config> first, Target target,
        std::vector<Tunable> tunables = {}, const std::vector<std::string>& fixed = {});
  Space(const Space&) = delete;
  Space& operator=(const Space&) = delete;

  // It refers to this space. It leaves out what is illegal, and what would only repeat other code.
  Landscape landscape() const;

  Candidate candidate(const Point& point) const;
  Point nearest_point(const Candidate& candidate) const;

  // Nothing if the tiles would not fit.
  std::optional<double> predict(const std::vector<Config>& configs) const;

 private:
  void add(Knob knob);
  bool concerns(const Knob& knob, size_t function) const;
  using Method = Prediction (CostModel::*)(const Config&);
  Prediction predict_all(const std::vector<Config>& configs, Method method) const;

  std::vector<const Function*> functions_;
  std::vector<Config> first_;
  Target target_;
  std::vector<Tunable> tunables_;
  std::vector<std::unique_ptr<CostModel>> models_;
  std::vector<Knob> knobs_;
  Point first_point_;
  double most_pressure_ = 1;
};

}  // namespace tile
