#include "codegen/print/pallas/operations.h"

#include <algorithm>

#include "codegen/analysis/dependence.h"
#include "embedded/preludes.h"

namespace tile::pallas {
namespace {

// In NumPy and in jax.numpy.
std::string_view function_of(OpKind kind, DType dtype) {
  switch (kind) {
    case OpKind::Min: return "minimum";
    case OpKind::Max: return "maximum";
    case OpKind::Neg: return "negative";
    case OpKind::Not: return dtype == DType::Bool ? "logical_not" : "invert";
    case OpKind::Select: return "where";
    case OpKind::Rem: return "fmod";
    case OpKind::Pow: return "power";
    case OpKind::Mul: return "multiply";
    case OpKind::And: return "bitwise_and";
    case OpKind::Or: return "bitwise_or";
    default: return name_of(kind);
  }
}

}  // namespace

OperationPrinter::OperationPrinter(const Function& function)
    : PythonPrinter(function, "jnp", embedded::pallas_helpers_py) {}

std::string OperationPrinter::type_of(DType dtype) {
  return numpy_name(dtype == DType::F16 ? DType::F32 : dtype);  // See _round_to_half.
}

PyExpression OperationPrinter::constant(Scalar value, DType dtype) {
  return call("jnp." + type_of(dtype), {py_number(value, dtype)});
}

PyExpression OperationPrinter::permute(const PyExpression& tile, const Ints& order) {
  return method(tile, "transpose", {py_tuple(order)});
}

PyExpression OperationPrinter::reshape(const PyExpression& tile, const Ints& shape) {
  return helper("_reshape", {tile, py_tuple(shape)});
}

PyExpression OperationPrinter::compute(const Op& op) {
  if (is_elementwise(op.kind)) return elementwise(op, [&](const Value* x) { return use(x); });
  switch (op.kind) {
    case OpKind::Iota:
      return call("lax.iota",
                  {{"jnp." + type_of(op.result()->dtype())}, {cat(op.result()->type.size(0))}});
    case OpKind::Reduce: return reduce(op);
    case OpKind::Dot: {
      const PyExpression product =
          helper("_dot", {use_whole(op.operand(0)), use_whole(op.operand(1))});
      return constant_number(op.operand(2)) == 0.0 ? product
                                                   : infix(use(op.operand(2)), "+", product);
    }
    case OpKind::Print: throw Unsupported("A TPU cannot print a tile lane by lane.", op.location);
    case OpKind::Asm: throw Unsupported("A TPU takes no inline assembly.", op.location);
    default: TILE_FAIL("Pallas has no ", tile::name_of(op.kind));
  }
}

PyExpression OperationPrinter::elementwise(const Op& op, const Spelling& spell) {
  const DType from = op.operands.back()->dtype();
  const DType to = op.result()->dtype();
  // These are the dtypes of Python's own numbers.
  const bool may_be_weak = from == DType::I32 || from == DType::F32;
  PyExpressions in;
  for (const Value* operand : op.operands) {
    const bool is_weak = may_be_weak && is_constant(operand) && !op.is(OpKind::Select) &&
                         !std::ranges::all_of(op.operands, is_constant);
    in.push_back(is_weak ? use_weakly(operand) : spell(operand));
  }
  switch (op.kind) {
    case OpKind::Div:
    case OpKind::Rem:
    case OpKind::FloorDiv:
    case OpKind::Mod:
      if (is_float(from)) break;
      return divide(op, in);
    case OpKind::Min:
    case OpKind::Max:
      if (from != DType::U32) break;
      return helper(op.is(OpKind::Min) ? "_lesser" : "_greater", in);
    case OpKind::Fma: return infix(infix(in[0], "*", in[1]), "+", in[2]);
    case OpKind::Neg: return prefix("-", in[0]);
    case OpKind::Trunc: return helper("_truncate", in);
    case OpKind::Rsqrt:
    case OpKind::Erf: return call(cat("lax.", tile::name_of(op.kind)), in);
    case OpKind::Cast: return cast(in[0], from, to);
    case OpKind::Bitcast:
      if (from == DType::F16 || to == DType::F16)
        throw Unsupported("A TPU has no float16, so it cannot give the bits of one.", op.location);
      return call("lax.bitcast_convert_type", {in[0], {"jnp." + type_of(to)}});
    default: break;
  }
  const std::string_view sign = sign_of(op.kind, from);
  return sign.empty() ? call(cat("jnp.", function_of(op.kind, from)), in)
                      : infix(in[0], sign, in[1]);
}

PyExpression OperationPrinter::divide(const Op& op, const PyExpressions& operands) {
  const bool truncates = op.is(OpKind::Div, OpKind::Rem);
  const bool is_safe =
      op.attributes.flag("natural") || constant_int(op.operand(1)).value_or(0) != 0;
  const std::string name(tile::name_of(op.kind));
  return call(truncates && is_safe ? "lax." + name : require("_" + name), operands);
}

PyExpression OperationPrinter::cast(const PyExpression& value, DType from, DType to) {
  if (to == DType::F16) return helper("_round_to_half", {value});
  if (from == DType::F16) return value;
  // JAX would saturate where PyTorch wraps.
  if (is_float(from) && is_int(to) && bytes_of(to) < 4)
    return cast(cast(value, from, DType::I32), DType::I32, to);
  return call("jnp." + type_of(to), {value});
}

PyExpression OperationPrinter::reduce(const Op& op) {
  const OpKind combine = combine_of(&op);
  const DType dtype = op.result()->dtype();
  const PyExpression tile = use_whole(op.operand(0));
  const PyExpression axis{cat(op.attributes.integer("dim"))};
  const bool orders = combine == OpKind::Min || combine == OpKind::Max;
  if (dtype != DType::U32 && (orders || combine == OpKind::Add))
    return call(cat("jnp.", orders ? tile::name_of(combine) : "sum"), {tile, axis});
  const std::string function = orders ? require(combine == OpKind::Min ? "_lesser" : "_greater")
                                      : cat("jnp.", function_of(combine, dtype));
  return helper("_fold", {{function}, tile, axis});
}

PyExpression OperationPrinter::print_closure(const std::string& name, const Block& block) {
  const std::string function = fresh_name(name);
  const auto named = [&](const auto& argument) { return name_of(argument.get()); };
  nest(cat("def ", function, "(", join(block.arguments, ", ", named), "):"),
       [&] { print_ops(block); });
  return {function};
}

void OperationPrinter::assign_results(const Op& op, const PyExpression& tuple) {
  const auto named = [&](const Value* result) { return name_of(result); };
  line(op.results.empty() ? tuple.text
                          : cat("[", join(op.result_values(), ", ", named), "] = ", tuple.text));
}

void OperationPrinter::print_for(ForOp loop) {
  const PyExpression body = print_closure("trip", loop.op->body());
  const PyExpressions initial = use_whole(loop.initials());
  assign_results(*loop.op, helper(loop.is_while() ? "_loop_while" : "_loop",
                                  {use_weakly(loop.begin()), use_weakly(loop.end()),
                                   use_weakly(loop.step()), body, py_tuple(initial)}));
}

void OperationPrinter::print_if(const Op& op) {
  PyExpressions arguments{use(op.operand(0)), print_closure("if_true", op.body(0))};
  if (!op.results.empty() || op.body(1).ops.size() > 1)
    arguments.push_back(print_closure("if_false", op.body(1)));
  assign_results(op, helper("_branch", arguments));
}

void OperationPrinter::print_yield(const Op& op) {
  line("return " + py_tuple(use_whole(op.operands)).text);
}

PyExpression OperationPrinter::spelled_out(const Value* value) {
  if (!value->op || !is_elementwise(value->op->kind)) return use(value);
  return elementwise(*value->op, [&](const Value* operand) { return spelled_out(operand); });
}

PyExpression OperationPrinter::on_the_host(const Value* value) {
  const Op& op = *value->op;
  const auto has_float = [](const Value* input) { return is_float(input->dtype()); };
  const std::string type = "np." + type_of(value->dtype());
  if (op.operands.empty() && has_float(value)) return call(type, {host_expression(value)});
  if (std::ranges::none_of(inputs_of(value), has_float)) return host_expression(value);
  PyExpressions in;
  for (const Value* operand : op.operands) in.push_back(on_the_host(operand));
  const DType from = op.operands.back()->dtype();
  const bool is_missing = op.is(OpKind::Erf, OpKind::Bitcast) || is_narrow_float(value->dtype()) ||
                          (is_int(from) && !op.is(OpKind::Cast));
  if (is_missing) throw Unsupported("The backend pallas has no f64.", op.location);
  // An integer stays whole, so that the launcher can see whether it fits.
  if (op.is(OpKind::Cast)) return call(value->dtype() == DType::I32 ? "int" : type, in);
  if (op.is(OpKind::Fma)) return infix(infix(in[0], "*", in[1]), "+", in[2]);
  if (op.is(OpKind::Rsqrt)) return infix({"1"}, "/", call("np.sqrt", in));
  const std::string_view sign = sign_of(op.kind, from);
  return sign.empty() ? call(cat("np.", function_of(op.kind, from)), in)
                      : infix(in[0], sign, in[1]);
}

}  // namespace tile::pallas
