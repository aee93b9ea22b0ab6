#pragma once

#include "codegen/ir/rewrite.h"
#include "codegen/passes/passes.h"
#include "tests/codegen/interpreter.h"
#include "tests/codegen/ir_testing.h"

namespace tile {

// A kernel with two sizes, %m and %n, the second a multiple of 8. Its tensors are 64 by 64: %x, %y
// and %out of f32, %h of bf16 and %ids of i32.
inline std::string kernel_with(std::string_view body, std::string_view axes = "") {
  return cat("kernel @k {\n", axes, R"(
    %m = param {min=0} : i32
    %n = param {min=0, multiple_of=8} : i32
    %px = param {alias=0} : ptr<f32>
    %py = param {alias=1} : ptr<f32>
    %pout = param {alias=2} : ptr<f32>
    %ph = param {alias=3} : ptr<bf16>
    %pids = param {alias=4} : ptr<i32>
    %x = tensor %px, 64, 64, 64, 1 : tensor<f32>
    %y = tensor %py, 64, 64, 64, 1 : tensor<f32>
    %out = tensor %pout, 64, 64, 64, 1 : tensor<f32>
    %h = tensor %ph, 64, 64, 64, 1 : tensor<bf16>
    %ids = tensor %pids, 64, 64, 64, 1 : tensor<i32>
  )",
             body, "\n}");
}

// Values of %m and %n: under one tile of 8, whole tiles, and ragged ones.
inline void expect_same_at_all_sizes(const Function& before, const Function& after,
                                     double tolerance = 0) {
  for (const Ints& sizes : {Ints{1, 8}, Ints{5, 24}, Ints{16, 16}, Ints{27, 8}}) {
    expect_same_results(before, after, sizes, tolerance);
  }
}

// Runs a pass on kernel_with(body), and checks that the kernel still computes the same.
template <class Pass>
Function checked(const Pass& pass, std::string_view body, double tolerance = 0) {
  Function function = after(pass, kernel_with(body));
  expect_same_at_all_sizes(parse(kernel_with(body)), function, tolerance);
  return function;
}

// Binds with `extra` more lanes than each block size.
inline Function bound(const Function& traced, const Config& config, int64_t extra = 0) {
  Function function = clone(traced);
  bind_config(function, config, [&](const AxisUse& use) { return use.block_size + extra; });
  verify(function);
  return function;
}

}  // namespace tile
