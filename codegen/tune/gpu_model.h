// What the models of a GPU's kernels share. gpu_tiles.cpp has the one for kernels with no dot, and
// gpu_dots.cpp the one for the rest.
#pragma once

#include <initializer_list>
#include <memory>

#include "codegen/tune/cost_model.h"

namespace tile {

inline double real(int64_t number) { return static_cast<double>(number); }

double doublings_between(int64_t a, int64_t b);

// Of units that work at the same time, though never perfectly.
double overlapped(std::initializer_list<double> cycles);

class GpuModel : public CostModel {
 public:
  // Fills the open reduction loops of `config`.
  GpuModel(const Function& function, Config& config, const Target& target);

  // Fills the rest that the config needs: the first pick.
  virtual void choose() = 0;
  // The same where nothing is given and no other function shares the config.
  virtual void choose_every_key() { choose(); }

 protected:
  // Those of the tiles and of the grid.
  std::vector<Knob> common_knobs(bool starts_persistent) const;
  // For an axis that is in no dot.
  Ints plain_sizes_for(int axis) const;
  // Of the longest loop that loads anything.
  double loop_steps(int64_t splits) const;
  // To move each byte once, with every SM at work.
  double memory_cycles() const;
  // Adds the launch, and the doubt of an unusual order of programs.
  Prediction finished(Prediction made, const Config& config) const;

  Ints given_chunks_;  // The reduction loops, before the open ones were filled.
};

std::unique_ptr<GpuModel> make_gpu_tile_model(const Function& traced, Config& config,
                                              const Target& target);
std::unique_ptr<GpuModel> make_gpu_dot_model(const Function& traced, Config& config,
                                             const Target& target);

}  // namespace tile
