// PyTorch's arithmetic, where Triton's own differs: NaN, -0, division and casts.
#include <algorithm>
#include <bit>
#include <cmath>

#include "codegen/legalize/triton/choices.h"
#include "codegen/print/triton/printer.h"

namespace tile {
namespace {

// The deepest product whose fp8 terms are added with the tensor cores' few bits.
constexpr int64_t kImpreciseDepth = 128;

// The bits of the mantissa, the bias, and the code of what is too large.
PyExpressions with_format(const PyExpression& value, DType dtype) {
  switch (dtype) {
    case DType::F8E4M3: return {value, {"3"}, {"7"}, {"0x7F"}};
    case DType::F8E5M2: return {value, {"2"}, {"15"}, {"0x7C"}};
    case DType::F8E4M3FNUZ: return {value, {"3"}, {"8"}, {"0x80"}};
    default: return {value, {"2"}, {"16"}, {"0x80"}};
  }
}

bool is_negative_zero(Scalar value, DType dtype) {
  return is_float(dtype) && value == Scalar::of_float(-0.0);
}

// Whether Triton would give a plain number this dtype, or one that it promotes to this.
bool can_be_plain(const Value* value) {
  const auto number = constant_number(value);
  if (!number) return false;
  if (value->dtype() == DType::F32) {
    const bool is_subnormal = std::fpclassify(static_cast<float>(*number)) == FP_SUBNORMAL;
    return !is_subnormal && !is_negative_zero(Scalar::of_float(*number), DType::F32);
  }
  const bool is_index = value->dtype() == DType::I32 || value->dtype() == DType::I64;
  return is_index && std::abs(*number) <= INT32_MAX;
}

}  // namespace

PyExpression TritonPrinter::type_of(DType dtype) const {
  if (is_emulated(dtype)) return {"tl.uint8"};
  switch (dtype) {
    case DType::Bool: return {"tl.int1"};
    case DType::F8E4M3: return {"tl.float8e4nv"};
    case DType::F8E5M2: return {"tl.float8e5"};
    case DType::F8E4M3FNUZ: return {"tl.float8e4b8"};
    case DType::F8E5M2FNUZ: return {"tl.float8e5b16"};
    default: return {"tl." + numpy_name(dtype)};
  }
}

PyExpression TritonPrinter::constant(Scalar value, DType dtype) { return full(value, dtype, {}); }

PyExpression TritonPrinter::full(Scalar value, DType dtype, const Ints& shape) {
  if (is_narrow_float(dtype) && value != Scalar{}) {
    return cast(full(value, DType::F32, shape), DType::F32, dtype);
  }
  // Triton takes every zero for +0.
  if (is_negative_zero(value, dtype)) return infix(full({}, dtype, shape), "*", {"-1.0"});
  if (is_float8(dtype)) return bitcast(full({}, DType::U8, shape), dtype);
  return call("tl.full", {py_tuple(shape), py_number(value, dtype), type_of(dtype)});
}

PyExpression TritonPrinter::bitcast(const PyExpression& value, DType to) const {
  return method(value, "to", {type_of(to), {"bitcast=True"}});
}

PyExpression TritonPrinter::cast(const PyExpression& value, DType from, DType to) {
  if (from == to) return value;
  if (is_emulated(from)) return helper("_from_float8", with_format(value, from));
  if (is_float8(to)) return bitcast(helper("_to_float8", with_format(value, to)), to);
  // As PyTorch, so that -1.0 wraps rather than clamps.
  if (is_float(from) && is_int(to) && to != DType::I32 && bytes_of(to) < 8) {
    return cast(cast(value, from, DType::I64), DType::I64, to);
  }
  return method(value, "to", {type_of(to)});
}

PyExpression TritonPrinter::operand(const Op& op, size_t i) {
  const Value* value = op.operand(i);
  const auto gives_dtype = [&](const Value* other) {
    return other->dtype() == value->dtype() && !other->defined_by(OpKind::Constant);
  };
  const bool has_context = std::ranges::any_of(op.operands, gives_dtype) ||
                           (op.is(OpKind::Select) && value->dtype() != DType::I64);
  return has_context && can_be_plain(value) ? use_weakly(value) : use(value);
}

PyExpression TritonPrinter::elementwise(const Op& op) {
  TILE_CHECK(is_elementwise(op.kind), "Triton has no ", tile::name_of(op.kind));
  const DType from = op.operands.back()->dtype();
  const DType to = op.result()->dtype();
  const auto in = [&](size_t i) { return operand(op, i); };
  switch (op.kind) {
    case OpKind::Select: return call("tl.where", {in(0), in(1), in(2)});
    case OpKind::Cast:
      // In Triton's interpreter, a scalar may be a plain number.
      if (op.result()->type.is_scalar() && (!is_float(from) || to == DType::F32) &&
          !is_float8(from))
        return call("tl.cast", {in(0), type_of(to)});
      return cast(in(0), from, to);
    case OpKind::Bitcast:
      if (from == DType::Bool) return bitcast(cast(in(0), from, DType::U8), to);
      if (to == DType::Bool) return cast(bitcast(in(0), DType::U8), DType::U8, to);
      return bitcast(in(0), to);
    case OpKind::Not: return prefix("~", in(0));
    // Triton's minus subtracts from 0, and so never gives -0.
    case OpKind::Neg: return is_float(to) ? infix(in(0), "*", {"-1.0"}) : prefix("-", in(0));
    case OpKind::Abs: return call("tl.abs", {in(0)});
    case OpKind::Min:
    case OpKind::Max:
      if (is_int(to)) return call(op.is(OpKind::Min) ? "tl.minimum" : "tl.maximum", {in(0), in(1)});
      return call(combiner(std::string(tile::name_of(op.kind)), to), {in(0), in(1)});
    case OpKind::Div:
    case OpKind::Rem:
    case OpKind::FloorDiv:
    case OpKind::Mod: return divide(op);
    default: break;
  }
  const std::string_view sign = sign_of(op.kind, from);
  return sign.empty() ? math(op) : infix(in(0), sign, in(1));
}

PyExpression TritonPrinter::divide(const Op& op) {
  const DType dtype = op.result()->dtype();
  const PyExpressions plain{operand(op, 0), operand(op, 1)};
  const PyExpressions typed{use(op.operand(0)), use(op.operand(1))};
  const bool is_quotient = op.is(OpKind::Div, OpKind::FloorDiv);
  if (is_float(dtype)) {
    if (!is_quotient) return call("libdevice.fmod", typed);
    const bool is_exact = dtype == DType::F64 || target_.dialect == Dialect::Hip;
    return is_exact || is_fast_ ? infix(plain[0], "/", plain[1]) : call("tl.div_rn", plain);
  }
  const int64_t divisor = constant_int(op.operand(1)).value_or(0);
  if (op.is(OpKind::Div, OpKind::Rem)) {
    if (divisor > 0 || op.attributes.flag("natural")) {
      return infix(plain[0], is_quotient ? "//" : "%", plain[1]);
    }
    return helper(is_quotient ? "_quotient" : "_rest", typed);
  }
  if (divisor > 0 && std::has_single_bit<uint64_t>(divisor)) {
    const int64_t amount = is_quotient ? std::countr_zero<uint64_t>(divisor) : divisor - 1;
    return infix(typed[0], is_quotient ? ">>" : "&", {cat(amount)});
  }
  return helper(is_quotient ? "_floor_divide" : "_modulo", typed);
}

PyExpression TritonPrinter::math(const Op& op) {
  PyExpressions in;
  for (const Value* value : op.operands) in.push_back(use(value));
  const std::string_view name = tile::name_of(op.kind);
  const bool is_rough = is_fast_ && op.result()->dtype() == DType::F32;
  switch (op.kind) {
    case OpKind::Fma: {
      for (size_t i = 0; i < in.size(); ++i) {
        const Ints held = held_shape(op.result());
        if (held_shape(op.operand(i)) != held) in[i] = broadcast(in[i], held);
      }
      return call("tl.fma", in);
    }
    case OpKind::Floor:
    case OpKind::Ceil:
    case OpKind::Rsqrt:
    case OpKind::Exp2: return call(cat("tl.", name), in);
    case OpKind::Sqrt:
      return call(op.result()->dtype() == DType::F32 ? "tl.sqrt_rn" : "tl.sqrt", in);
    case OpKind::Exp: return call(is_rough ? "tl.exp" : "libdevice.exp", in);
    case OpKind::Round: return call("libdevice.nearbyint", in);
    default: return call(cat("libdevice.", name), in);
  }
}

std::string TritonPrinter::combiner(const std::string& combine, DType dtype) {
  if (dtype != DType::Bool) return require("_" + combine);
  return require(combine == "add" || combine == "max" || combine == "or" ? "_or" : "_and");
}

PyExpression TritonPrinter::reduce(const Op& op) {
  const DType dtype = op.result()->dtype();
  const std::string& combine = op.attributes.text("combine");
  const PyExpression tile = use_whole(op.operand(0));
  const PyExpression dim{cat(op.attributes.integer("dim"))};
  if (op.is(OpKind::Scan)) {
    PyExpressions in{tile, dim, {combiner(combine, dtype)}};
    if (op.attributes.flag("reverse")) in.push_back({"reverse=True"});
    return call("tl.associative_scan", in);
  }
  if (combine == "add" && bytes_of(dtype) >= 4) return call("tl.sum", {tile, dim});
  // tl.max would let a number win over NaN.
  return call("tl.reduce", {tile, dim, {combiner(combine, dtype)}});
}

PyExpression TritonPrinter::dot(const Op& op) {
  const DType from = op.operand(0)->dtype();
  const DType to = op.result()->dtype();
  const int64_t depth = op.operand(0)->type.shape.back().size;
  PyExpressions in = use_whole(op.operands);
  if (depth < least_depth(bytes_of(from)) || (is_int(from) && from != DType::I8)) {
    return helper("_dot_by_steps", {cast(in[0], from, to), cast(in[1], from, to), in[2]});
  }
  if (op.operand(2)->defined_by(OpKind::Constant) && constant_number(op.operand(2)) == 0)
    in.pop_back();
  if (to != DType::F32) in.push_back({"out_dtype=" + type_of(to).text});
  if (from == DType::F32 || from == DType::F64) {
    const bool has_choice = target_.dialect == Dialect::Cuda && op.attributes.has("precision");
    in.push_back(
        {"input_precision=" + quoted(has_choice ? op.attributes.text("precision") : "ieee").text});
  }
  if (is_float8(from) && target_.has_wgmma && !is_fast_) {
    in.push_back({cat("max_num_imprecise_acc=", std::min(depth, kImpreciseDepth))});
  }
  return call("tl.dot", in);
}

}  // namespace tile
