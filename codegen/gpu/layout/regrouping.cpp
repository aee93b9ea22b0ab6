#include "codegen/gpu/layout/regrouping.h"

#include <algorithm>
#include <map>

#include "codegen/gpu/layout/layouts.h"
#include "codegen/support/lists.h"

namespace tile {
namespace {

// Digits of size 2, and then one of odd size.
void append_parts(std::vector<Digit>& parts, Digit digit) {
  for (; digit.size % 2 == 0; digit.size /= 2, digit.stride *= 2)
    parts.push_back({digit.owner, 2, digit.stride});
  if (digit.size > 1) parts.push_back(digit);
}

Layout in_parts(const Layout& layout) {
  Layout parts;
  for (const auto& digits : layout.dims) {
    parts.dims.emplace_back();
    for (const Digit& digit : digits) append_parts(parts.dims.back(), digit);
  }
  return parts;
}

void for_each_digit(Layout& layout, const std::function<void(LaneStep, Digit&)>& visit) {
  for (int64_t dim = 0; dim < std::ssize(layout.dims); ++dim) {
    int64_t lanes = 1;
    for (Digit& digit : layout.dims[dim]) {
      visit({dim, lanes}, digit);
      lanes *= digit.size;
    }
  }
}

Layout joined(const Layout& parts) {
  Layout layout;
  for (const auto& digits : parts.dims) {
    std::vector<Digit>& whole = layout.dims.emplace_back();
    for (const Digit& digit : digits) {
      const bool goes_on = !whole.empty() && whole.back().owner == digit.owner &&
                           whole.back().size * whole.back().stride == digit.stride;
      if (goes_on) {
        whole.back().size *= digit.size;
      } else {
        whole.push_back(digit);
      }
    }
  }
  return layout;
}

// The dimension that has a thread's neighbouring registers, or else neighbouring threads.
int64_t fastest_dim(const Layout& layout) {
  for (const Owner owner : {Owner::Register, Owner::Thread}) {
    for (int64_t dim = 0; dim < std::ssize(layout.dims); ++dim) {
      const std::vector<Digit>& digits = layout.dims[dim];
      if (!digits.empty() && digits[0].owner == owner && digits[0].stride == 1) return dim;
    }
  }
  return std::ssize(layout.dims) - 1;
}

// In the order of `coalesced_layout`.
void number_registers(Layout& layout, int64_t fastest) {
  Ints order = descending(std::ssize(layout.dims));
  std::ranges::stable_partition(order, [&](int64_t dim) { return dim == fastest; });
  int64_t stride = 1;
  for (const int64_t dim : order) {
    for (Digit& digit : layout.dims[dim]) {
      if (digit.owner != Owner::Register) continue;
      digit.stride = stride;
      stride *= digit.size;
    }
  }
}

// The highest digit of the registers that threads could take over.
Digit* spare_digit(Layout& parts, const std::vector<LaneStep>& kept) {
  Digit* spare = nullptr;
  for_each_digit(parts, [&](LaneStep step, Digit& digit) {
    if (digit.owner != Owner::Register || digit.size != 2 || contains(kept, step)) return;
    if (!spare || digit.stride > spare->stride) spare = &digit;
  });
  return spare;
}

}  // namespace

Layout regrouped(const Layout& layout, const Shape& shape, const StepMap& image, int64_t busy) {
  std::vector<std::multimap<int64_t, Digit>> placed(shape.size());
  std::vector<Digit> left_over;
  Layout given = in_parts(layout);
  for_each_digit(given, [&](LaneStep step, const Digit& digit) {
    if (const std::optional<LaneStep> to = image(step)) {
      placed[to->dim].emplace(to->lanes, digit);
    } else {
      left_over.push_back(digit);
    }
  });
  Layout parts;
  for (size_t dim = 0; dim < shape.size(); ++dim) {
    std::vector<Digit>& digits = parts.dims.emplace_back();
    int64_t covered = 1;
    for (const auto& [lanes, digit] : placed[dim]) {
      if (lanes % covered != 0 || shape[dim].size % (lanes * digit.size) != 0) {
        left_over.push_back(digit);
        continue;
      }
      append_parts(digits, {Owner::Register, lanes / covered, 0});
      digits.push_back(digit);
      covered = lanes * digit.size;
    }
    append_parts(digits, {Owner::Register, shape[dim].size / covered, 0});
  }
  const int64_t fastest = fastest_dim(parts);
  number_registers(parts, fastest);
  for (const Digit& digit : left_over) {
    if (digit.owner != Owner::Thread || digit.size != 2 || digit.stride >= busy) continue;
    if (Digit* spare = spare_digit(parts, {})) *spare = digit;
  }
  number_registers(parts, fastest);
  return joined(parts);
}

Layout with_registers_for(const Layout& layout, const std::vector<LaneStep>& steps) {
  const int64_t fastest = fastest_dim(layout);
  Layout parts = in_parts(layout);
  for_each_digit(parts, [&](LaneStep step, Digit& digit) {
    if (digit.owner != Owner::Thread || digit.size != 2 || !contains(steps, step)) return;
    Digit* spare = spare_digit(parts, steps);
    if (spare && spare->stride >= run_length(layout, fastest)) std::swap(*spare, digit);
  });
  if (parts == in_parts(layout)) return layout;
  number_registers(parts, fastest);
  return joined(parts);
}

Layout dealt_layout(const Layout& layout, int64_t dim, int64_t hands) {
  Layout parts = in_parts(layout);
  std::vector<Digit> digits = std::exchange(parts.dims[dim], {});
  // Warps first, so that a hand lies in as few as it can.
  std::ranges::sort(digits, std::greater{},
                    [](const Digit& digit) { return std::pair(digit.owner, digit.stride); });
  parts.dims.emplace_back();
  for (const Digit& digit : digits) {
    const bool has_room = hands % digit.size == 0;
    std::vector<Digit>& to = has_room ? parts.dims[dim] : parts.dims.back();
    to.insert(to.begin(), digit);
    if (has_room) hands /= digit.size;
  }
  return joined(parts);
}

}  // namespace tile
