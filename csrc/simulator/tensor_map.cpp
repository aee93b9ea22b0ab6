#include "csrc/simulator/tensor_map.h"

#include <bit>

#include "csrc/simulator/fault.h"

namespace tile::sim {
namespace {

template <class... Parts>
void require(bool holds, const Parts&... otherwise) {
  if (!holds) fault("invalid tensor map: ", otherwise...);
}

void check_box(const TensorMapSpec& spec) {
  const size_t rank = spec.sizes.size();
  require(rank >= 1 && rank <= kMaxRank, "the rank is ", rank);
  require(spec.box.size() == rank && spec.strides.size() == rank - 1, "the ranks differ");
  for (const int64_t side : spec.box) {
    require(side >= 1 && side <= 256, "a side of the box is ", side, ", outside 1 to 256");
  }
  const int swizzle = spec.swizzle_bytes;
  require(swizzle == 0 || swizzle == 32 || swizzle == 64 || swizzle == 128, "the swizzle is ",
          swizzle, " bytes");
  const int64_t row = spec.box[0] * bytes_of(spec.dtype);
  require(row % 16 == 0, "a row of the box has ", row, " bytes, not a multiple of 16");
  // The driver also takes shorter rows, but does not say how they are laid out.
  require(swizzle == 0 || row == swizzle, "a row of the box has ", row, " bytes, and the swizzle ",
          swizzle);
}

void check_tensor(const TensorMap& map) {
  require(reinterpret_cast<uintptr_t>(map.start) % 16 == 0, "the address is not a multiple of 16");
  for (int dim = 0; dim < map.rank; ++dim) {
    require(map.sizes[dim] <= int64_t{1} << 32, "size ", map.sizes[dim], " is over 2^32");
    const int64_t stride = map.strides[dim];
    require(dim == 0 || (stride >= 0 && stride < int64_t{1} << 40 && stride % 16 == 0),
            "a stride of ", stride, " bytes is not a multiple of 16 below 2^40");
  }
}

}  // namespace

TensorMap encode(const TensorMapSpec& spec, std::span<const Scalar> arguments,
                 std::span<const Scalar> slots) {
  check_box(spec);
  TensorMap map;
  map.start = std::bit_cast<std::byte*>(arguments[spec.pointer].as_int());
  map.holds_floats = spec.dtype == DType::F32;
  map.rank = static_cast<int16_t>(spec.sizes.size());
  map.swizzle_bytes = static_cast<int16_t>(spec.swizzle_bytes);
  for (int dim = 0; dim < map.rank; ++dim) {
    map.sizes[dim] = slots[spec.sizes[dim]].as_int();
    map.strides[dim] =
        bytes_of(spec.dtype) * (dim == 0 ? 1 : slots[spec.strides[dim - 1]].as_int());
    map.box[dim] = static_cast<int16_t>(spec.box[dim]);
    map.is_empty |= map.sizes[dim] < 1;
  }
  check_tensor(map);
  return map;
}

}  // namespace tile::sim
