#include "codegen/gpu/layout/layouts.h"

#include <algorithm>
#include <numeric>

#include "codegen/support/lists.h"

namespace tile {
LayoutMaker::LayoutMaker(const Shape& shape) {
  layout_.dims.resize(shape.size());
  for (const Dim& dim : shape) left_.push_back(dim.size);
}

void LayoutMaker::give(Owner owner, int64_t dim, int64_t size) {
  if (size == 1) return;
  int64_t& stride = owner == Owner::Register ? registers_ : threads_;
  std::vector<Digit>& digits = layout_.dims[dim];
  if (!digits.empty() && digits.back().owner == owner &&
      digits.back().size * digits.back().stride == stride) {
    digits.back().size *= size;
  } else {
    digits.push_back({owner, size, stride});
  }
  stride *= size;
  left_[dim] /= size;
}

void LayoutMaker::give_threads(int64_t dim, int64_t limit) {
  give(Owner::Thread, dim, left_[dim] / left_beside_threads(dim, limit));
}

int64_t LayoutMaker::left_beside_threads(int64_t dim, int64_t limit) const {
  return left_[dim] / std::gcd(left_[dim], std::max<int64_t>(limit / threads_, 1));
}

int64_t count_owned(const std::vector<Digit>& digits, Owner owner) {
  int64_t product = 1;
  for (const Digit& digit : digits) product *= digit.owner == owner ? digit.size : 1;
  return product;
}

int64_t count_owned(const Layout& layout, Owner owner) {
  int64_t product = 1;
  for (const auto& digits : layout.dims) product *= count_owned(digits, owner);
  return product;
}

int64_t run_length(const Layout& layout, int64_t dim) {
  const std::vector<Digit>& digits = layout.dims.at(dim);
  const bool runs = !digits.empty() && digits[0].owner == Owner::Register && digits[0].stride == 1;
  return runs ? digits[0].size : 1;
}

int64_t dim_of_runs(const Layout& layout) {
  int64_t dim = 0;
  while (dim + 1 < std::ssize(layout.dims) && run_length(layout, dim) == 1) ++dim;
  return dim;
}

int64_t runs_in_span(const Layout& layout, int64_t dim, int64_t warp_size) {
  const std::vector<Digit>& digits = layout.dims.at(dim);
  const int64_t run = run_length(layout, dim);
  if (run == 1 || digits.size() < 2) return 0;
  const Digit& threads = digits[1];
  if (threads.owner != Owner::Thread || threads.stride != 1 || threads.size % warp_size != 0)
    return 0;
  const bool goes_on = threads.size == warp_size && digits.size() > 2 &&
                       digits[2].owner == Owner::Register && digits[2].stride == run;
  return goes_on ? digits[2].size : 1;
}

Layout select_dims(const Layout& layout, const Ints& dims) {
  Layout selected;
  for (const int64_t dim : dims) {
    selected.dims.push_back(dim < 0 ? std::vector<Digit>{} : layout.dims.at(dim));
  }
  // Close the gaps in the numbering of registers.
  std::vector<Digit*> registers;
  for (auto& digits : selected.dims) {
    for (Digit& digit : digits) {
      if (digit.owner == Owner::Register) registers.push_back(&digit);
    }
  }
  std::ranges::sort(registers, {}, &Digit::stride);
  int64_t stride = 1;
  for (Digit* digit : registers) {
    digit->stride = stride;
    stride *= digit->size;
  }
  return selected;
}

Layout without_dim(const Layout& layout, int64_t dim) {
  Ints kept = ascending(std::ssize(layout.dims));
  std::erase(kept, dim);
  return select_dims(layout, kept);
}

Layout coalesced_layout(const Shape& shape, int64_t fastest, int64_t run, int64_t threads,
                        int64_t warp_size, bool in_spans, const Ints& folded) {
  threads = power_of_two_in(threads);
  Ints others;
  int64_t elements = 1;
  for (int64_t dim = std::ssize(shape) - 1; dim >= 0; --dim) {
    elements *= shape[dim].size;
    if (dim != fastest) others.push_back(dim);
  }
  run = std::gcd(run, shape[fastest].size);
  while (run % 2 == 0 && elements / run < threads) run /= 2;
  // Only a power of two of the runs spreads over threads, and the other threads would hold copies.
  const int64_t shortest = elements / threads >= 16 ? 4 : 8;
  while (run % (2 * shortest) == 0 && power_of_two_in(elements / run) < threads) run /= 2;

  LayoutMaker maker(shape);
  maker.give(Owner::Register, fastest, run);
  maker.give_threads(fastest, warp_size);
  for (const int64_t dim : others) {
    if (!contains(folded, dim)) maker.give_threads(dim, threads);
  }
  if (!folded.empty() && !contains(folded, fastest)) maker.give_threads(fastest, threads);
  for (const int64_t dim : others) maker.give_threads(dim, threads);
  if (in_spans) maker.give(Owner::Register, fastest, maker.left_beside_threads(fastest, threads));
  maker.give_threads(fastest, threads);
  maker.give_rest_to_registers(fastest);
  for (const int64_t dim : others) maker.give_rest_to_registers(dim);
  return maker.layout();
}

Layout transposing_layout(const Shape& shape, int64_t fastest, int64_t run, int64_t transposed,
                          int64_t threads_in_row, int64_t threads) {
  threads = power_of_two_in(threads);
  const int64_t other = 1 - fastest;
  const int64_t elements = shape[0].size * shape[1].size;
  run = std::gcd(run, shape[fastest].size);
  transposed = std::gcd(transposed, shape[other].size);
  while (transposed > 1 && elements / (run * transposed) < threads) transposed /= 2;

  LayoutMaker maker(shape);
  maker.give(Owner::Register, fastest, run);
  maker.give(Owner::Register, other, transposed);
  maker.give_threads(fastest, threads_in_row);
  maker.give_threads(other, threads);
  maker.give_threads(fastest, threads);
  maker.give_rest_to_registers(fastest);
  maker.give_rest_to_registers(other);
  return maker.layout();
}

WarpgroupSplit::WarpgroupSplit(int64_t rows, int64_t warpgroups)
    : along_rows(std::gcd(ceil_div(rows, kWgmmaRows), warpgroups)),
      along_columns(warpgroups / along_rows) {}

Layout accumulator_layout(const Shape& shape, int64_t threads) {
  constexpr int kRows = 0;
  constexpr int kColumns = 1;
  LayoutMaker maker(shape);
  maker.give(Owner::Register, kColumns, 2);
  maker.give(Owner::Thread, kColumns, 4);
  maker.give(Owner::Thread, kRows, 8);
  maker.give(Owner::Register, kRows, 2);
  const WarpgroupSplit split(shape[kRows].size, threads / kWarpgroupThreads);
  maker.give(Owner::Thread, kRows, 4 * split.along_rows);
  maker.give(Owner::Register, kColumns, shape[kColumns].size / 8 / split.along_columns);
  maker.give(Owner::Thread, kColumns, split.along_columns);
  maker.give_rest_to_registers(kRows);
  return maker.layout();
}

Digit part_within_warp(const Digit& digit, int64_t warp_size) {
  return {Owner::Thread, std::clamp<int64_t>(warp_size / digit.stride, 1, digit.size),
          digit.stride};
}

Digit part_across_warps(const Digit& digit, int64_t warp_size) {
  const int64_t threads = part_within_warp(digit, warp_size).size;
  return {Owner::Thread, digit.size / threads, digit.stride * threads};
}

std::vector<Digit> split_at_warps(const std::vector<Digit>& digits, int64_t warp_size) {
  std::vector<Digit> parts;
  for (const Digit& digit : digits) {
    parts.push_back(digit.owner == Owner::Thread ? part_within_warp(digit, warp_size) : digit);
    if (digit.owner == Owner::Thread) parts.push_back(part_across_warps(digit, warp_size));
  }
  std::erase_if(parts, [](const Digit& part) { return part.size == 1; });
  return parts;
}

int64_t warps_along(const Layout& layout, int64_t dim, int64_t warp_size) {
  int64_t warps = 1;
  for (const Digit& digit : layout.dims.at(dim)) {
    if (digit.owner == Owner::Thread) warps *= part_across_warps(digit, warp_size).size;
  }
  return warps;
}

}  // namespace tile
