#pragma once

#include "codegen/ir/program.h"
#include "tests/codegen/ir_testing.h"

namespace tile {

// Verifies it, and checks that it survives printing and parsing.
inline Program parse_valid_program(std::string_view text) {
  Program program = parse_program(text);
  verify(program);
  EXPECT_EQ(print(parse_program(print(program))), print(program));
  return program;
}

inline size_t count_of(const Program& program, OpKind kind) {
  return find_all(*program.body, kind).size();
}

// Copies %x, of any length %n and 100 in the traced call, to a tensor of `length`, and returns
// that.
inline std::string copy_into(std::string_view length) {
  return cat(R"(program @copy {
    %x, %address, %n, %stride = tensor_argument {alias=0, device="cpu", dtype="float32", hints=[4096,100,1]} : tensor<f32>, i64, i64, i64
    guard %stride, i64(1)
    %length = )",
             length, R"( : i64
    %out = allocate %length, i64(1) {alias=1, device="cpu", dtype="float32"} : tensor<f32>
    launch %n, %length, %x, %out {kernel=0}
    return %out
  }
  kernel @copy {
    %n = param {min=0} : i32
    %length = param {min=0} : i32
    %px = param {alias=0} : ptr<f32>
    %pout = param {alias=1} : ptr<f32>
    %x = tensor %px, %n, 1 : tensor<f32>
    %out = tensor %pout, %length, 1 : tensor<f32>
    grid %n { ^(%i: i32)
      %value = load %x, %i {dims=[]} : f32
      store %out, %value, %i {dims=[]}
    }
  })");
}

}  // namespace tile
