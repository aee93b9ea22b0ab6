// Specialised tile IR that the GPU passes are tested on, and the pipeline up to a named pass.
#pragma once

#include <optional>

#include "codegen/gpu/passes.h"
#include "codegen/ir/rewrite.h"
#include "codegen/pipeline.h"
#include "tests/codegen/ir_testing.h"

namespace tile {

constexpr const char* kMatmul = R"(kernel @matmul {
  %pa = param {alias=0, align=16} : ptr<bf16>
  %pb = param {alias=1, align=16} : ptr<bf16>
  %pc = param {alias=2, align=16} : ptr<bf16>
  %k = param {min=0, multiple_of=8} : i32
  %a = tensor %pa, 4096, %k, %k, 1 : tensor<bf16>
  %b = tensor %pb, %k, 4096, 4096, 1 : tensor<bf16>
  %c = tensor %pc, 4096, 4096, 4096, 1 : tensor<bf16>
  grid 32, 16 { ^(%i: i32, %j: i32)
    %row = mul %i, 128 : i32
    %column = mul %j, 256 : i32
    %zero = constant {value=0.0} : f32[128,256]
    %sum = for 0, %k, 64, %zero : f32[128,256] { ^(%step: i32, %acc: f32[128,256])
      %left = sub %k, %step : i32
      %count = min %left, 64 : i32
      %x = load %a, %row, %step, 128, %count {dims=[0,1]} : bf16[128,64]
      %y = load %b, %step, %column, %count, 256 {dims=[0,1]} : bf16[64,256]
      %next = dot %x, %y, %acc : f32[128,256]
      yield %next
    }
    %out = cast %sum : bf16[128,256]
    store %c, %out, %row, %column, 128, 256 {dims=[0,1]}
  }
})";

// Two chained dots with a head dimension of 96, over the keys up to the tile's last query.
constexpr const char* kAttention = R"(kernel @attention {fast_math=1} {
  %pq = param {alias=0, align=16} : ptr<bf16>
  %pk = param {alias=0, align=16} : ptr<bf16>
  %pv = param {alias=0, align=16} : ptr<bf16>
  %po = param {alias=1, align=16} : ptr<bf16>
  %q = tensor %pq, 1024, 96, 96, 1 : tensor<bf16>
  %k = tensor %pk, 1024, 96, 96, 1 : tensor<bf16>
  %v = tensor %pv, 1024, 96, 96, 1 : tensor<bf16>
  %o = tensor %po, 1024, 96, 96, 1 : tensor<bf16>
  grid 8 { ^(%i: i32)
    %row = mul %i, 128 : i32
    %end = add %row, 128 : i32
    %queries = load %q, %row, 0, 128, 96 {dims=[0,1]} : bf16[128,96]
    %zero = constant {value=0.0} : f32[128,96]
    %lowest = constant {value=-inf} : f32[128]
    %total, %last = for 0, %end, 128, %zero, %lowest : f32[128,96], f32[128] { ^(%j: i32, %acc: f32[128,96], %top: f32[128])
      %keys = load %k, %j, 0, 128, 96 {dims=[0,1]} : bf16[128,96]
      %transposed = arrange %keys {dims=[1,0]} : bf16[96,128]
      %none = constant {value=0.0} : f32[128,128]
      %s = dot %queries, %transposed, %none : f32[128,128]
      %best = reduce %s {combine="max", dim=1} : f32[128]
      %new_top = max %top, %best : f32[128]
      %spread = arrange %new_top {dims=[0,-1]} : f32[128,128]
      %shifted = sub %s, %spread : f32[128,128]
      %p = exp2 %shifted : f32[128,128]
      %weights = cast %p : bf16[128,128]
      %drop = sub %top, %new_top : f32[128]
      %alpha = exp2 %drop : f32[128]
      %factor = arrange %alpha {dims=[0,-1]} : f32[128,96]
      %scaled = mul %acc, %factor : f32[128,96]
      %values = load %v, %j, 0, 128, 96 {dims=[0,1]} : bf16[128,96]
      %next = dot %weights, %values, %scaled : f32[128,96]
      yield %next, %new_top
    }
    %out = cast %total : bf16[128,96]
    store %o, %out, %row, 0, 128, 96 {dims=[0,1]}
  }
})";

constexpr const char* kCentreRows = R"(kernel @centre {
  %px = param {alias=0, align=16} : ptr<f32>
  %py = param {alias=1, align=16} : ptr<f32>
  %x = tensor %px, 64, 7168, 7168, 1 : tensor<f32>
  %y = tensor %py, 64, 7168, 7168, 1 : tensor<f32>
  grid 64 { ^(%i: i32)
    %v = load %x, %i, 0, 7168 {dims=[1]} : f32[7168]
    %top = reduce %v {combine="max", dim=0} : f32
    %centred = sub %v, %top : f32[7168]
    store %y, %centred, %i, 0, 7168 {dims=[1]}
  }
})";

inline Function scheduled(std::string_view last_pass, std::string_view text,
                          const Config& config = {}, std::string_view arch = "sm_90a") {
  Function found;
  compile_for_gpu(parse_valid(text), config, gpu_target(arch),
                  [&](std::string_view pass, const Function& function) {
                    if (pass == last_pass) found = parse_valid(print(function));
                  });
  return found;
}

// The innermost loop around the first op of this kind that is in one.
inline const Block& loop_around(const Function& function, OpKind kind) {
  for (const Op* loop : ops(function, OpKind::For)) {
    const bool innermost = find_all(loop->body(), OpKind::For).empty();
    if (innermost && !find_all(loop->body(), kind).empty()) return loop->body();
  }
  throw std::logic_error("no such loop");
}

// The names of a block's ops of these kinds, in order.
inline std::string sequence(const Block& block, std::initializer_list<OpKind> kinds) {
  std::vector<std::string> names;
  walk(block, [&](const Op* op) {
    if (std::ranges::count(kinds, op->kind) == 0) return;
    std::string& name = names.emplace_back(name_of(op->kind));
    if (op->is(OpKind::Await)) name += cat(op->attributes.integer("leave"));
    if (op->is(OpKind::Take) || op->is(OpKind::Release))
      name += ":" + op->operand(0)->name.substr(0, 1);
  });
  return join(names, " ");
}

}  // namespace tile
