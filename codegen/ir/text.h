// The IR as text. Parsing what was printed gives the same function, without its locations.
//
//   kernel @double {
//     axis rows {slot=0}
//     %p = param {alias=0, align=16} : ptr<f32>
//     %x = tensor %p, 96, 1 : tensor<f32>
//     grid 3 {axes=[0]} { ^(%i: i32)
//       %begin = mul %i, 32 : i32
//       %v = load %x, %begin, 32 {dims=[0]} : f32[rows]
//       %w = mul %v, f32(2.0) : f32[rows]
//       store %x, %w, %begin, 32 {dims=[0]}
//     }
//   }
//
// Scalar constants stand where they are used; a bare integer is an i32. An op ends with its line,
// and `//` starts a comment.
#pragma once

#include <string>
#include <string_view>

#include "codegen/ir/ir.h"

namespace tile {

struct Program;

// What stands around a tile's type, as in `ptr<f32>`, for each TypeKind.
inline constexpr std::array kTypeKindNames{"", "ptr", "tensor", "shared", "ring", "pending"};

std::string print(const Function& function);
// Its host code, and then its kernels.
std::string print(const Program& program);
std::string print(const Type& type, const std::vector<Axis>& axes = {});
std::string print(const Attribute& attribute);

// Each op's location is its line in `text`. Throws UserError.
Function parse(std::string_view text);
Program parse_program(std::string_view text);

}  // namespace tile
