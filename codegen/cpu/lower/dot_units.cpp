#include "codegen/cpu/lower/dot_units.h"

#include <algorithm>

#include "codegen/cpu/lower/primitives.h"

namespace tile::cpu {
namespace {

using Meanwhile = std::function<void(Builder&, Value*)>;

MatrixUnit unit_for(const Frame& frame, const Op* dot) {
  const Type& type = dot->result()->type;
  const Type& left = dot->operand(0)->type;
  const bool is_wide =
      frame.width_for(type.shape.back().size) == kAmxSide && left.shape.back().size >= 2 * kAmxSide;
  if (!takes_pairs(frame.target, dot) || !is_wide) return MatrixUnit::None;
  const bool has_whole_tiles = type.size(type.rank() - 2) % kAmxSide == 0;
  return frame.target.matrix_unit == MatrixUnit::Amx && !has_whole_tiles ? MatrixUnit::None
                                                                         : frame.target.matrix_unit;
}

// The block that does the most multiplies for each load. The vectors of the right operand count
// fourfold: they stream from a further cache than the strip does.
void fill_registers(DotPlan& plan, int64_t rows, int64_t vectors, int64_t registers) {
  constexpr int64_t kMostRows = 12;
  const auto merit = [](int64_t down, int64_t across) {
    return static_cast<double>(down * across) / static_cast<double>(down + 4 * across);
  };
  for (int64_t across = 1; across <= vectors; ++across) {
    const int64_t down = std::min({(registers - across - 1) / across, kMostRows, rows});
    if (vectors % across != 0 || down < 1 || merit(down, across) <= merit(plan.rows, plan.vectors))
      continue;
    plan.rows = down;
    plan.vectors = across;
  }
  plan.short_rows = std::max<int64_t>(1, plan.rows / 3);
  while (rows % plan.short_rows != 0 || plan.rows % plan.short_rows != 0) --plan.short_rows;
}

Value* multiply_add(Builder& b, const DotPlan& plan, Value* left, Value* right, Value* sum) {
  if (plan.unit == MatrixUnit::Avx512Bf16) return dot_pairs(b, sum, left, right);
  return is_float(plan.dtype) ? b.apply(OpKind::Fma, {left, right, sum})
                              : b.add(sum, b.mul(left, right));
}

// The panels lie in the second cache, from which the machine's own prefetching is too late.
void prefetch_panel(Builder& b, const DotPlan& plan, Value* row) {
  constexpr int64_t kBytesAhead = 1024;
  const int64_t word = bytes_of(plan.word());
  for (int64_t done = 0; done + kCacheLine <= plan.panel() * word; done += kCacheLine)
    prefetch(b, row, index(b, (kBytesAhead + done) / word), /*level=*/1);
}

Values multiply_word(Builder& b, const DotPlan& plan, const BlockProduct& block, Value* k,
                     Values sums) {
  Value* left = offset(b, block.left.pointer, k);
  Value* right = offset(b, block.panel, b.mul(k, plan.panel()));
  prefetch_panel(b, plan, right);
  Values vectors;
  for (int64_t i = 0; i < plan.vectors; ++i)
    vectors.push_back(read(b, right, index(b, i * plan.width), {plan.width}));
  for (int64_t row = 0; row < block.height; ++row) {
    Value* factor = spread(b, read(b, left, index(b, row * block.left.stride), {}), {plan.width});
    for (int64_t i = 0; i < plan.vectors; ++i) {
      Value*& sum = sums[row * plan.vectors + i];
      sum = multiply_add(b, plan, factor, vectors[i], sum);
    }
  }
  return sums;
}

// The sums start from 0 and meet the accumulator at the end. That rounds less, and gives the
// accumulator time to arrive.
void multiply_in_vectors(Builder& b, const DotPlan& plan, const BlockProduct& block,
                         const Meanwhile& meanwhile) {
  const int64_t count = block.height * plan.vectors;
  Values places;
  for (int64_t i = 0; i < count; ++i) {
    places.push_back(index(b, i / plan.vectors * block.to.stride + i % plan.vectors * plan.width));
    prefetch(b, block.from ? block.from : block.to.pointer, places.back(), /*level=*/1);
  }
  const auto words = [&](Builder& outside, Value* begin, Value* end, int64_t together,
                         const Values& first) {
    const auto trip = [&](Builder& inside, Value* k, Values sums) {
      for (int64_t i = 0; i < together; ++i)
        sums = multiply_word(inside, plan, block, inside.add(k, i), std::move(sums));
      return sums;
    };
    return outside.loop(begin, end, index(outside, together), first, trip)->result_values();
  };
  const int64_t together = block.height == plan.rows ? plan.unrolled : 1;
  Value* grouped = round_down(b, block.depth, together);
  const auto step = [&](Builder& inside, Value* k, const Values& sums) {
    meanwhile(inside, quotient(inside, k, plan.step()));
    return words(inside, k, inside.min(inside.add(k, plan.step()), grouped), together, sums);
  };
  const Values zeros(count, b.constant(Scalar{}, vector_of(plan.dtype, plan.width)));
  Values sums = b.loop(index(b, 0), grouped, index(b, plan.step()), zeros, step)->result_values();
  if (together > 1) sums = words(b, grouped, block.depth, 1, sums);
  for (int64_t i = 0; i < count; ++i) {
    Value* sum = sums[i];
    if (block.from) sum = b.add(sum, read(b, block.from, places[i], {plan.width}));
    write(b, block.to.pointer, places[i], sum);
  }
}

// Of the eight registers, four hold sums and two each operand.
void multiply_in_tiles(Builder& b, const DotPlan& plan, const BlockProduct& block,
                       const Meanwhile& meanwhile) {
  constexpr int64_t kLeft = 4;
  constexpr int64_t kRight = 6;
  const int64_t down = block.height / kAmxSide;
  const auto sums_in = [&](Value* pointer, int64_t tile) {
    const int64_t at = tile / plan.vectors * block.to.stride + tile % plan.vectors;
    return offset(b, pointer, index(b, at * kAmxSide));
  };
  for (int64_t tile = 0; tile < down * plan.vectors; ++tile) {
    if (block.from) {
      load_tile(b, tile, sums_in(block.from, tile), block.to.stride);
    } else {
      zero_tile(b, tile);
    }
  }
  repeat(b, index(b, 0), block.depth, kAmxSide, [&](Builder& inside, Value* k) {
    for (int64_t i = 0; i < down; ++i) {
      Value* left = inside.add(k, i * kAmxSide * block.left.stride);
      load_tile(inside, kLeft + i, offset(inside, block.left.pointer, left), block.left.stride);
      for (int64_t j = 0; j < plan.vectors; ++j) {
        Value* right = inside.add(inside.mul(k, plan.panel()), j * kAmxSide);
        if (i == 0)
          stream_tile(inside, kRight + j, offset(inside, block.panel, right), plan.panel());
        dot_tiles(inside, i * plan.vectors + j, kLeft + i, kRight + j);
      }
    }
    meanwhile(inside, quotient(inside, k, plan.step()));
  });
  for (int64_t tile = 0; tile < down * plan.vectors; ++tile)
    store_tile(b, tile, sums_in(block.to.pointer, tile), block.to.stride);
}

}  // namespace

// Every fp8 value is a bf16 too.
bool takes_pairs(const Target& target, const Op* dot) {
  const DType input = dot->operand(0)->dtype();
  return target.multiplies(is_float8(input) ? DType::BF16 : input) &&
         dot->result()->dtype() == DType::F32;
}

DotPlan::DotPlan(const Frame& frame, const Op* dot)
    : unit(unit_for(frame, dot)),
      dtype(dot->result()->dtype()),
      width(frame.width_for(dot->result()->type.shape.back().size)) {
  const Type& type = dot->result()->type;
  const int64_t height = type.size(type.rank() - 2);
  const int64_t across = ceil_div(type.shape.back().size, width);
  if (unit == MatrixUnit::Amx) {
    rows = std::min(height, 2 * kAmxSide);
    vectors = across % 2 == 0 ? 2 : 1;
    short_rows = kAmxSide;
  } else {
    const int64_t for_each_vector = ceil_div(width * bytes_of(dtype), frame.target.vector_bytes);
    fill_registers(*this, height, across, frame.target.registers / for_each_vector);
    // Only a large dot repays the longer compilation.
    constexpr int64_t kLargeDot = 1 << 21;
    const int64_t depth = dot->operand(0)->type.shape.back().size;
    if (unit == MatrixUnit::None && height * across * width * depth >= kLargeDot) unrolled = 4;
  }
}

void multiply_block(Builder& b, const DotPlan& plan, const BlockProduct& block,
                    const Meanwhile& meanwhile) {
  (plan.unit == MatrixUnit::Amx ? multiply_in_tiles : multiply_in_vectors)(b, plan, block,
                                                                           meanwhile);
}

}  // namespace tile::cpu
