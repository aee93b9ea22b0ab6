#include "codegen/analysis/footprint.h"

#include <algorithm>
#include <cstdlib>
#include <utility>

namespace tile {

Footprint::Footprint(Ints sizes, Ints strides)
    : sizes_(std::move(sizes)),
      strides_(std::move(strides)),
      begins_(sizes_),
      ends_(sizes_.size(), 0) {}

void Footprint::cover(int dim, std::optional<int64_t> origin, int64_t count) {
  const int64_t size = sizes_[dim];
  begins_[dim] = std::min(begins_[dim], origin ? std::max<int64_t>(*origin, 0) : 0);
  ends_[dim] = std::max(ends_[dim], origin ? std::min(*origin + count, size) : size);
}

double Footprint::distinct() const {
  double box = 1;
  double reach = 1;
  for (size_t dim = 0; dim < sizes_.size(); ++dim) {
    const auto extent = static_cast<double>(ends_[dim] - begins_[dim]);
    if (extent <= 0) return 0;
    box *= strides_[dim] == 0 ? 1 : extent;
    reach += (extent - 1) * static_cast<double>(std::abs(strides_[dim]));
  }
  return std::min({touched_, box, reach});
}

}  // namespace tile
