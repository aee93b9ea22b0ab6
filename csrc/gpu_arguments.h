// A launch's arguments as a GPU's kernel takes them, on a card or in the simulator.
#pragma once

#include <bit>
#include <cstring>
#include <vector>

#include "csrc/executable.h"
#include "csrc/grid_limit.h"

namespace tile {

// The kernel reads as many low bytes as the param has.
inline uint64_t argument_bits(Scalar value, const Type& type) {
  static_assert(std::endian::native == std::endian::little);
  if (type.is_scalar() && type.dtype == DType::F32) {
    return std::bit_cast<uint32_t>(static_cast<float>(value.as_float()));
  }
  return value.bits;
}

// Puts `count` merged launches of a kernel that has a table into as few tables as hold them, and
// calls `launch(blocks, table)` for each. A launch may have `most_blocks`.
template <class Launch>
void launch_tables(const GpuKernel& kernel, const ArgumentTable& layout,
                   std::span<const Scalar> arguments, size_t count, int64_t most_blocks,
                   const Launch& launch) {
  TILE_CHECK(arguments.size() == count * kernel.params.size(), "wrong number of arguments");
  std::vector<Scalar> slots(kernel.host.steps.size());
  std::vector<std::byte> table(layout.bytes);
  const auto put = [&](int64_t offset, int64_t row, uint64_t bits, int64_t bytes) {
    std::memcpy(&table[offset + row * bytes], &bits, bytes);
  };
  int64_t rows = 0;
  int64_t blocks = 0;
  const auto flush = [&] {
    for (; rows < layout.rows; ++rows) put(0, rows, INT32_MAX, sizeof(int32_t));
    launch(blocks, static_cast<void*>(table.data()));
    rows = blocks = 0;
  };
  for (size_t i = 0; i < count; ++i) {
    const std::span<const Scalar> own = row_of(arguments, count, i);
    kernel.host.run(own, slots);
    const int64_t needed = blocks_to_launch(kernel, slots[kernel.blocks].as_int(), 0, most_blocks);
    if (needed == 0) continue;
    if (rows == layout.rows || blocks + needed > most_blocks) flush();
    put(0, rows, blocks, sizeof(int32_t));
    for (const auto& [param, offset, is_shared] : layout.columns) {
      if (is_shared && rows > 0) continue;
      const Type& type = kernel.params[param];
      put(offset, rows, argument_bits(own[param], type), argument_bytes(type));
    }
    ++rows;
    blocks += needed;
  }
  if (rows > 0) flush();
}

}  // namespace tile
