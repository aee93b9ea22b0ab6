#pragma once

#include <cstdint>
#include <utility>
#include <vector>

#include "codegen/ir/dtype.h"
#include "codegen/ir/layout.h"

namespace tile {

// One dimension of a tile: an axis of the function until the config is bound, then a lane count.
// Before binding, the only plain count is the 1 that `None` and `keepdim` make.
struct Dim {
  int64_t size = 1;
  int axis = -1;

  Dim(int64_t size = 1) : size(size) {}  // NOLINT(google-explicit-constructor): shapes read {64, 8}
  static Dim of_axis(int axis) {
    Dim dim(0);
    dim.axis = axis;
    return dim;
  }
  bool is_axis() const { return axis >= 0; }
  bool operator==(const Dim&) const = default;
};

using Shape = std::vector<Dim>;

enum class TypeKind : uint8_t {
  Tile,     // f32[64,8]; of rank 0, a scalar; in the low IR, a short vector
  Pointer,  // ptr<f32>
  Tensor,   // tensor<f32>: a strided view of global memory, made by the `tensor` op
  Shared,   // shared<bf16[64,8]>: a tile in a GPU's shared memory
  Ring,     // ring<bf16[64,8]>: a queue of such tiles
  Pending,  // pending<f32[64,8]>: the result of a dot that may still be running
};

struct Type {
  TypeKind kind = TypeKind::Tile;
  DType dtype = DType::I32;
  Shape shape;
  Layout layout;  // Empty until layouts are assigned.

  static Type scalar(DType dtype) { return {TypeKind::Tile, dtype, {}, {}}; }
  static Type tile(DType dtype, Shape shape) {
    return {TypeKind::Tile, dtype, std::move(shape), {}};
  }
  static Type pointer(DType dtype) { return {TypeKind::Pointer, dtype, {}, {}}; }
  static Type tensor(DType dtype) { return {TypeKind::Tensor, dtype, {}, {}}; }

  int rank() const { return static_cast<int>(shape.size()); }
  bool is_scalar() const { return kind == TypeKind::Tile && shape.empty(); }
  bool is_tile() const { return kind == TypeKind::Tile && !shape.empty(); }
  int64_t size(int64_t dim) const { return shape.at(dim).size; }
  int64_t elements() const {
    int64_t product = 1;
    for (const Dim& dim : shape) product *= dim.size;
    return product;
  }
  int64_t bytes() const { return elements() * bytes_of(dtype); }
  Type with(DType other) const { return {kind, other, shape, layout}; }
  Type with(TypeKind other) const { return {other, dtype, shape, layout}; }
  bool operator==(const Type&) const = default;
};

}  // namespace tile
