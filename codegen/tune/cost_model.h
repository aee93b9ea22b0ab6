#pragma once

#include "codegen/analysis/axis_survey.h"
#include "codegen/machine/target.h"
#include "codegen/tune/knob.h"

namespace tile {

struct Prediction {
  double seconds = 0;
  // The tiles' need of registers, shared memory or scratch memory, as a share of what there is.
  double pressure = 0;
  // A bit for each key whose value the compiler would ignore or lower.
  unsigned ignored = 0;
  int64_t registers = 0;  // Of a GPU's thread, where that is known.

  void set_ignored(Key key, bool is_ignored) {
    ignored |= unsigned{is_ignored} << static_cast<unsigned>(key);
  }
};

// What a target offers for one function, and how long each choice would take. No code is made.
class CostModel : protected AxisSurvey {
 public:
  CostModel(const Function& function, Config& config, const Target& target)
      : AxisSurvey(function, config), target_(target) {}
  virtual ~CostModel() = default;

  // For a model that was made with a completed config, which gives each knob's start.
  virtual std::vector<Knob> knobs() const = 0;

  // Of any completed config.
  virtual Prediction predict(const Config& config) = 0;
  // A quicker and rougher one, for the thousands of configs that a search only looks at.
  virtual Prediction estimate(const Config& config) { return predict(config); }

 protected:
  // The block sizes, the chunks and the loop order.
  std::vector<Knob> tiling_knobs() const;
  // In rising order, for a block size or a chunk.
  virtual Ints sizes_for(int axis) const = 0;

  static Ints powers_of_two(int64_t low, int64_t high);
  // Whether the axis is a leading dimension of a dot.
  bool is_batch(size_t axis) const;
  bool is_reordered(const Config& config) const;

  const Target& target_;
};

}  // namespace tile
