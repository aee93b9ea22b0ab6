#pragma once

#include "codegen/tune/gpu_model.h"
#include "codegen/tune/gpu_price.h"

namespace tile {

// The block sizes of the first pick, for a GPU's kernel with no dot.
class GpuTileSizes : protected GuessedFunction, public GpuModel {
 public:
  GpuTileSizes(const Function& function, Config& config, const Target& target);

 protected:
  // Sets the open ones, for so many blocks to each program.
  void choose_sizes(int64_t sharers = 1);
  bool share_out_ranges();
  bool has_vague_loop() const;
  bool has_segments(int axis) const { return lengths_[axis] > 0; }
  // For the sizes as they stand; 0 if the passes will choose well.
  int64_t unusual_warps() const;
  int64_t lanes_for(int axis, int64_t elements) const;

 private:
  Values ends_of(int axis) const;
  bool has_fixed_extent(int axis) const;
  std::vector<Site> largest_accesses(int axis) const;
  int64_t streamed_bytes(int axis) const;
  bool is_largest(const Site& site) const;
  int64_t loaded_tiles(int axis) const;
  int64_t carried_tiles() const;
  bool has_halo(int axis) const;
  int64_t first_limit(int axis) const;
  bool reloads_for_each_row(int axis) const;
  bool has_long_loop() const;
  bool is_long_formula() const;
  bool is_costly_stream() const;
  bool may_double(int axis, int64_t sharers) const;
  void hold_whole_rows();
  void even_out(int axis);
  void fit_warps_to_bytes(int axis);
  void fit_short_segments();

  Ints lengths_;  // Of each axis whose bounds are data, on average; else 0.
  int64_t given_warps_ = config_.num_warps;
};

}  // namespace tile
