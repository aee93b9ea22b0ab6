#pragma once

#include <algorithm>

#include "codegen/ir/access.h"
#include "codegen/tune/config.h"

namespace tile {

struct AxisChoice {
  int64_t size = 1;
  int64_t extent = 1;
  int64_t least = 1;
  int64_t most = 1;
  int64_t* entry = nullptr;  // In the config, if it is open.
  int64_t access_rank = 0;   // Of the accesses along this axis, the most dimensions,
  int64_t loads = 0;         // and the loads that have as many.
  bool in_grid = false;
  bool in_loop = false;
  bool contiguous = false;
  bool dot_rows = false;
  bool dot_columns = false;
  bool dot_inner = false;

  bool in_dot() const { return dot_rows || dot_columns || dot_inner; }
  int64_t pieces() const { return ceil_div(extent, size); }
  void set(int64_t wanted) { *entry = size = std::max(std::min(wanted, most), least); }
};

// How a function uses its axes: the base of each target's choice of a default config. Open block
// sizes start at their least.
class AxisSurvey {
 protected:
  AxisSurvey(const Function& function, Config& config);

  // With the sizes as they stand.
  int64_t size_of(const Dim& dim) const;
  int64_t elements(const Shape& shape) const;
  int64_t largest_tile_with(int axis) const;
  int64_t programs() const;

  // Doubles open axes in turn, contiguous ones first, for as long as the target agrees.
  void grow_tiles(const std::function<bool(int axis)>& may_double);

  const Function& function_;
  Config& config_;
  std::vector<AxisChoice> axes_;
  std::vector<Op*> dots_;

 private:
  AxisChoice read_axis(const Attributes& facts);
  void mark(const Dim& dim, bool AxisChoice::* role);
  void survey(Op* op);
  void note_access(BoxAccess box);
  void note_shape(const Shape& shape);

  std::vector<Shape> shapes_;
  int64_t untuned_programs_ = 1;
};

}  // namespace tile
