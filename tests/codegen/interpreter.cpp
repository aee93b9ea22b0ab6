#include "tests/codegen/interpreter.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <random>
#include <unordered_map>

#include "codegen/ir/access.h"
#include "codegen/ir/text.h"

namespace tile {
namespace {

constexpr size_t kElements = 64 * 64;

using Lanes = std::vector<Scalar>;

int64_t flatten(const Ints& at, const Type& type) {
  int64_t flat = 0;
  for (int dim = 0; dim < type.rank(); ++dim) flat = flat * type.size(dim) + at[dim];
  return flat;
}

// Calls `lane` with each coordinate, in row-major order.
Lanes generate(const Type& type, const std::function<Scalar(Ints)>& lane) {
  Lanes lanes;
  Ints at(type.rank());
  for (int64_t left = type.elements(); left > 0; --left) {
    lanes.push_back(lane(at));
    for (int dim = type.rank() - 1; dim >= 0 && ++at[dim] == type.size(dim); --dim) at[dim] = 0;
  }
  return lanes;
}

Scalar combine(OpKind kind, DType dtype, Scalar a, Scalar b) {
  return evaluate(kind, dtype, dtype, std::array{a, b});
}

// Between f32 and integers, and from integers to f8e5m2.
Scalar same_bits(Scalar x, DType from, DType to) {
  if (from == DType::F32) {
    const auto bits = std::bit_cast<uint32_t>(static_cast<float>(x.as_float()));
    return convert(Scalar::of_int(bits), DType::U32, to);
  }
  if (to == DType::F32)
    return Scalar::of_float(std::bit_cast<float>(static_cast<uint32_t>(x.bits)));
  TILE_CHECK(to == DType::F8E5M2, "no bitcast to ", name_of(to));
  const auto exponent = static_cast<int>(x.bits >> 2 & 31);
  const auto fraction = static_cast<double>(x.bits & 3);
  double size = exponent == 0 ? std::ldexp(fraction, -16) : std::ldexp(4 + fraction, exponent - 17);
  if (exponent == 31) size = fraction == 0 ? INFINITY : NAN;
  return Scalar::of_float((x.bits & 128) != 0 ? -size : size);
}

Memory seeded_memory(const Function& function) {
  Memory memory;
  for (const Op* param : function.params()) {
    if (param->result()->type.kind != TypeKind::Pointer) continue;
    const auto alias = static_cast<size_t>(param->attributes.integer("alias", 0));
    memory.resize(std::max(memory.size(), alias + 1));
    std::minstd_rand random(1 + alias);
    const bool real = is_float(param->result()->dtype());
    while (memory[alias].size() < kElements) {
      const auto number = static_cast<double>(random() / 16 % (real ? 17 : 8));
      memory[alias].push_back(real ? number / 4 - 2 : number);
    }
  }
  return memory;
}

class Interpreter {
 public:
  Interpreter(Memory& memory, const Ints& scalars) : memory_(memory), scalars_(scalars) {}

  std::vector<Lanes> run(const Block& block) {
    for (const auto& op : block.ops) {
      if (op->is(OpKind::Yield)) return contents(op->operands);
      step(op.get());
    }
    return {};
  }

 private:
  std::vector<Lanes> contents(std::span<Value* const> values) {
    std::vector<Lanes> all;
    for (const Value* value : values) all.push_back(values_.at(value));
    return all;
  }

  Scalar at(const Value* value, const Ints& where) {
    return values_.at(value).at(flatten(where, value->type));
  }
  int64_t integer(const Value* value) { return values_.at(value).at(0).as_int(); }

  void step(Op* op) {
    if (op->is(OpKind::Grid)) return run_grid(*op, 0);
    if (op->is(OpKind::For)) return define(*op, run_loop({op}));
    if (op->is(OpKind::If)) return define(*op, run(op->body(integer(op->operand(0)) ? 0 : 1)));
    if (op->is(OpKind::Least)) return define(*op, least_lanes(*op));
    if (op->is(OpKind::Tensor) || op->is(OpKind::Print)) return;
    if (op->is(OpKind::Assert)) {
      for (const Scalar holds : values_.at(op->operand(0))) {
        if (holds.bits == 0)
          throw UserError("DeviceAssertionError", op->attributes.text("message"));
      }
      return;
    }
    const Value* shaped = op->results.empty() ? op->operand(1) : op->result();
    Lanes lanes = generate(shaped->type, [&](const Ints& where) { return lane(op, where); });
    if (!op->results.empty()) values_[shaped] = std::move(lanes);
  }

  void define(const Op& op, const std::vector<Lanes>& results) {
    for (size_t i = 0; i < results.size(); ++i) values_[op.result(i)] = results[i];
  }

  void run_grid(const Op& grid, size_t dim) {
    if (dim == grid.operands.size()) return define(grid, run(grid.body()));
    for (int64_t i = 0; i < integer(grid.operand(dim)); ++i) {
      values_[grid.body().argument(dim)] = {Scalar{i}};
      run_grid(grid, dim + 1);
    }
  }

  std::vector<Lanes> run_loop(ForOp loop) {
    std::vector<Lanes> carried = contents(std::span(loop.op->operands).subspan(ForOp::kBounds));
    for (int64_t i = integer(loop.begin()); i < integer(loop.end()); i += integer(loop.step())) {
      if (loop.is_while() && carried[0][0].bits == 0) break;
      values_[loop.index()] = {Scalar{i}};
      for (size_t k = 0; k < carried.size(); ++k) values_[loop.carried(k)] = carried[k];
      carried = run(loop.op->body());
    }
    return carried;
  }

  Scalar lane(Op* op, const Ints& where) {
    if (is_box_access(op)) return box_lane({op}, where);
    if (is_indexed_access(op)) return indexed_lane({op}, where);
    const Type& type = op->result()->type;
    const Attributes& attributes = op->attributes;
    switch (op->kind) {
      case OpKind::Param:
        if (!type.is_scalar()) return {};
        return convert({scalars_.at(next_scalar_++)}, DType::I64, type.dtype);
      case OpKind::Constant: return to_scalar(attributes.get("value"), type.dtype);
      case OpKind::Iota: return {where[0]};
      case OpKind::Arrange: return arranged_lane(*op, where);
      case OpKind::Pick: return picked_lane(*op, where);
      case OpKind::Deal: return dealt_lane(*op, where);
      case OpKind::Mask:
        return where[attributes.integer("dim")] < integer(op->operand(1))
                   ? at(op->operand(0), where)
                   : to_scalar(attributes.get("fill"), type.dtype);
      case OpKind::Reduce: return reduced_lane(*op, where);
      case OpKind::Dot: return dot_lane(*op, where);
      default: return elementwise_lane(*op, where);
    }
  }

  Scalar elementwise_lane(const Op& op, const Ints& where) {
    Lanes operands;
    for (const Value* operand : op.operands) operands.push_back(at(operand, where));
    TILE_CHECK(!op.attributes.flag("natural") || (operands[0].bits >= 0 && operands[1].bits > 0),
               "a division is not natural");
    const DType from = op.operands.back()->dtype();
    const DType to = op.result()->dtype();
    if (op.is(OpKind::Bitcast) && is_float(from) != is_float(to))
      return same_bits(operands[0], from, to);
    return evaluate(op.kind, from, to, operands);
  }

  Scalar arranged_lane(const Op& op, const Ints& where) {
    const Ints& dims = op.attributes.ints("dims");
    Ints from(op.operand(0)->type.rank());
    for (size_t i = 0; i < dims.size(); ++i) {
      if (dims[i] >= 0) from[dims[i]] = where[i];
    }
    return at(op.operand(0), from);
  }

  Scalar picked_lane(const Op& op, const Ints& where) {
    const Type& source = op.operand(0)->type;
    Ints from;
    for (int dim = 0; dim < source.rank(); ++dim) {
      const int64_t index = at(op.operand(1 + dim), where).as_int();
      from.push_back(std::clamp<int64_t>(index, 0, source.size(dim) - 1));
    }
    return at(op.operand(0), from);
  }

  // One of the orders that it may have.
  Scalar dealt_lane(const Op& op, Ints where) {
    const int64_t dim = op.attributes.integer("dim");
    where[dim] += where.back() * op.result()->type.size(dim);
    where.pop_back();
    return at(op.operand(0), where);
  }

  std::vector<Lanes> least_lanes(const Op& op) {
    const int64_t dim = op.attributes.integer("dim");
    const size_t tiles = op.results.size();
    const auto rank_at = [&](Ints where) {
      const int64_t place = where[dim];
      std::vector<Ints> ranks;
      for (const size_t first : {size_t{0}, tiles}) {
        for (where[dim] = 0; where[dim] < op.operand(first)->type.size(dim); ++where[dim]) {
          ranks.push_back(mapped(std::span(op.operands).subspan(first, tiles),
                                 [&](const Value* tile) { return at(tile, where).bits; }));
        }
      }
      std::ranges::nth_element(ranks, ranks.begin() + place);
      return ranks[place];
    };
    return mapped(op.result_values(), [&](const Value* result) {
      return generate(result->type,
                      [&](const Ints& where) { return Scalar{rank_at(where)[result->index()]}; });
    });
  }

  Scalar reduced_lane(const Op& op, Ints where) {
    const Value* tile = op.operand(0);
    const int64_t dim = op.attributes.integer("dim");
    const OpKind kind = parse_op_kind(op.attributes.text("combine")).value();
    where.insert(where.begin() + dim, 0);
    Scalar total = at(tile, where);
    while (++where[dim] < tile->type.size(dim)) {
      total = combine(kind, tile->dtype(), total, at(tile, where));
    }
    return total;
  }

  Scalar dot_lane(const Op& op, const Ints& where) {
    const DType from = op.operand(0)->dtype();
    const DType to = op.result()->dtype();
    const DType exact = is_float(to) ? DType::F64 : to;
    Scalar total = at(op.operand(2), where);
    Ints in_a = where;
    Ints in_b = where;
    for (int64_t k = 0; k < op.operand(0)->type.shape.back().size; ++k) {
      in_a.back() = in_b[where.size() - 2] = k;
      const Scalar a = convert(at(op.operand(0), in_a), from, exact);
      const Scalar b = convert(at(op.operand(1), in_b), from, exact);
      total = combine(OpKind::Add, exact, total, combine(OpKind::Mul, exact, a, b));
    }
    return convert(total, exact, to);
  }

  Scalar box_lane(BoxAccess box, const Ints& where) {
    if (box.mask() && at(box.mask(), where).bits == 0) return {};
    Ints indices;
    for (int dim = 0; dim < box.tensor().rank(); ++dim) indices.push_back(integer(box.origin(dim)));
    for (int dim = 0; dim < box.rank(); ++dim) {
      if (where[dim] >= integer(box.count(dim))) return {};
      if (box.dims()[dim] >= 0) indices[box.dims()[dim]] += where[dim];
    }
    return touch(*box.op, indices, where);
  }

  Scalar indexed_lane(IndexedAccess access, const Ints& where) {
    if (at(access.mask(), where).bits == 0) return {};
    Ints indices;
    for (int dim = 0; dim < access.tensor().rank(); ++dim) {
      indices.push_back(at(access.index(dim), where).as_int());
    }
    return touch(*access.op, indices, where);
  }

  // Gives the old contents.
  Scalar touch(const Op& op, const Ints& indices, const Ints& where) {
    const TensorOp tensor(op.operand(0));
    int64_t offset = 0;
    for (int dim = 0; dim < tensor.rank(); ++dim) {
      TILE_CHECK(indices[dim] >= 0 && indices[dim] < integer(tensor.size(dim)), "out of bounds");
      offset += indices[dim] * integer(tensor.stride(dim));
    }
    double& element = memory_.at(tensor.alias()).at(offset);
    const Scalar old = convert(Scalar::of_float(element), DType::F64, tensor.dtype());
    if (has_trait(op.kind, kWrites)) {
      Scalar value = at(op.operand(1), where);
      const std::string how = op.is(OpKind::Atomic) ? op.attributes.text("combine") : "xchg";
      if (how == "cas") {
        if (at(op.operands.back(), where) != old) value = old;
      } else if (how != "xchg") {
        value = combine(parse_op_kind(how).value(), tensor.dtype(), old, value);
      }
      element = convert(value, tensor.dtype(), DType::F64).as_float();
    }
    return old;
  }

  Memory& memory_;
  const Ints& scalars_;
  size_t next_scalar_ = 0;
  std::unordered_map<const Value*, Lanes> values_;
};

bool agree(double a, double b, double tolerance) {
  if (a == b || (std::isnan(a) && std::isnan(b))) return true;
  return std::isfinite(a) && std::abs(a - b) <= tolerance * (1 + std::abs(a));
}

}  // namespace

Memory interpret(const Function& function, const Ints& scalars) {
  Memory memory = seeded_memory(function);
  Interpreter(memory, scalars).run(*function.body);
  return memory;
}

void expect_same_results(const Function& before, const Function& after, const Ints& scalars,
                         double tolerance) {
  const Memory expected = interpret(before, scalars);
  const Memory actual = interpret(after, scalars);
  EXPECT_TRUE(expected != seeded_memory(before)) << "nothing was written\n" << print(before);
  for (size_t alias = 0; alias < expected.size(); ++alias) {
    for (size_t i = 0; i < expected[alias].size(); ++i) {
      ASSERT_TRUE(agree(expected[alias][i], actual[alias][i], tolerance))
          << "with scalars " << join(scalars, ", ") << ", element " << i << " of alias " << alias
          << " is " << actual[alias][i] << ", not " << expected[alias][i] << "\n"
          << print(before) << print(after);
    }
  }
}

}  // namespace tile
