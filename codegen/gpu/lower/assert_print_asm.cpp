// Assertions, printing and the user's own assembly.
#include <algorithm>

#include "codegen/gpu/layout/layouts.h"
#include "codegen/gpu/lower/lowering.h"

namespace tile {
namespace {

// The shape and layout that the op's tiles share.
Type lanes_of(const Op* op) {
  Values values = op->result_values();
  values.insert(values.end(), op->operands.begin(), op->operands.end());
  const auto tile = std::ranges::find_if(values, [](const Value* v) { return v->type.is_tile(); });
  return tile == values.end() ? Type{} : (*tile)->type;
}

std::string without_format_signs(const std::string& text) {
  return join(text, "",
              [](char letter) { return letter == '%' ? std::string("%%") : cat(letter); });
}

// `pack` elements, in as many registers as they fill.
struct Packed {
  Expr array;
  int64_t elements;
  int64_t registers;
  int64_t stride;
};

Packed new_packed(Emitter& emit, DType dtype, int64_t pack) {
  const int64_t stride = ceil_div(4, bytes_of(dtype));
  const int64_t elements = round_up(pack, stride);
  return {emit.array(dtype, elements, "packed"), elements, elements / stride, stride};
}

}  // namespace

void lower_assert(Lowering& lowering, const Op* op) {
  Emitter& emit = lowering.emit;
  const std::string file = lowering.function.file_of(op->location);
  const auto lane_holds = [&](const Expr& i) { return lowering.tiles.element(op->operand(0), i); };
  Expr holds = lane_holds(0);
  if (const int64_t count = registers_of(lanes_of(op)); count > 1) {
    const Expr all = emit.array(DType::Bool, 1, "holds");
    all.set(0, holds);
    emit.unrolled(count, [&](const Expr& i) { all.set(0, all[0] & lane_holds(i)); });
    holds = all[0];
  }
  emit.when(emit.apply(OpKind::Not, {holds}), [&] {
    const Exprs operands{emit.text(op->attributes.text("message")), emit.text(file),
                         op->location.line};
    emit.call("fail_assertion", operands);
  });
}

void lower_print(Lowering& lowering, const Op* op) {
  Emitter& emit = lowering.emit;
  const Type lanes = lanes_of(op);
  std::string format = without_format_signs(op->attributes.text("prefix"));
  for (size_t i = 1; i < op->operands.size(); ++i) {
    format += is_float(op->operand(i)->dtype()) ? " %g" : " %lld";
  }
  const Expr is_first = lowering.tiles.is_first_copy(lanes);
  emit.unrolled(registers_of(lanes), [&](const Expr& i) {
    emit.when(is_first & lowering.tiles.element(op->operand(0), i), [&] {
      Exprs operands{emit.text(format + "\n")};
      for (size_t k = 1; k < op->operands.size(); ++k) {
        operands.push_back(lowering.tiles.element(op->operand(k), i));
      }
      emit.call("printf", operands);
    });
  });
}

void lower_asm(Lowering& lowering, const Op* op) {
  Emitter& emit = lowering.emit;
  Tiles& tiles = lowering.tiles;
  const int64_t pack = op->attributes.integer("pack", 1);
  const int64_t count = registers_of(lanes_of(op));
  const int64_t padded = round_up(count, pack);
  Exprs results;
  for (const Value* result : op->result_values()) {
    results.push_back(emit.array(result->dtype(), padded, result->name));
  }
  const auto run_once = [&](const Expr& first) {
    Exprs registers;
    const auto add_registers = [&](DType dtype) {
      const Packed packed = new_packed(emit, dtype, pack);
      for (int64_t i = 0; i < packed.registers; ++i)
        registers.push_back(packed.array + i * packed.stride);
      return packed;
    };
    Exprs outputs;
    for (const Expr& result : results) outputs.push_back(add_registers(result.dtype()).array);
    for (const Value* operand : op->operands) {
      const Packed packed = add_registers(operand->dtype());
      for (int64_t i = 0; i < packed.elements; ++i) {
        packed.array.set(i, i < pack ? tiles.element(operand, (first + i) % count)
                                     : emit.constant({}, operand->dtype()));
      }
    }
    const int64_t constraints = std::ranges::count(op->attributes.text("constraints"), ',') + 1;
    if (constraints != std::ssize(registers)) {
      throw UserError(
          "InvalidAPIUsage",
          cat("the assembly has ", constraints, " constraints, but its results and arguments fill ",
              registers.size(), " registers"),
          op->location);
    }
    emit.builder().create(OpKind::Asm, emit.unwrap(registers), {},
                          {{"text", op->attributes.text("text")},
                           {"constraints", op->attributes.text("constraints")}});
    for (size_t k = 0; k < results.size(); ++k) {
      for (int64_t i = 0; i < pack; ++i) results[k].set(first + i, outputs[k][i]);
    }
  };
  emit.unrolled(padded, run_once, pack);
  for (size_t k = 0; k < results.size(); ++k) tiles.bind_registers(op->result(k), results[k]);
}

}  // namespace tile
