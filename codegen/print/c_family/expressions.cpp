#include "codegen/print/c_family/expressions.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>
#include <map>
#include <sstream>

#include "codegen/ir/text.h"

namespace tile {
namespace {

using Operands = std::vector<CExpression>;

CExpression call(std::string_view name, const Operands& operands) {
  return {cat(name, "(", join(operands, ", ", [](const CExpression& e) { return e.text; }), ")")};
}

CExpression infix(const Operands& operands, std::string_view sign, CExpression::Binding binding) {
  // Bit operations and logic read better with parentheses, even where C++ needs none.
  const bool on_bits = binding == CExpression::kLogic && sign != "&&" && sign != "||";
  const int left = on_bits ? CExpression::kPrefix : std::max(binding, CExpression::kSum);
  return {cat(operands[0].within(left), " ", sign, " ",
              operands[1].within(std::max(left, binding + 1))),
          binding};
}

CExpression prefix(std::string_view sign, const CExpression& operand) {
  return {cat(sign, operand.within(CExpression::kAtom)), CExpression::kPrefix};
}

CExpression real_constant(double value, DType dtype) {
  if (is_narrow_float(dtype)) {
    if (std::bit_cast<uint64_t>(value) == 0) return {c_type(dtype) + "{}"};
    return call(cat("round_to<", c_type(dtype), ">"), {real_constant(value, DType::F32)});
  }
  const std::string sign = std::signbit(value) ? "-" : "";
  const auto binding = sign.empty() ? CExpression::kAtom : CExpression::kPrefix;
  if (!std::isfinite(value)) {
    return {cat(sign, std::isnan(value) ? "not_a_number<" : "infinity<", c_type(dtype), ">()"),
            binding};
  }
  return {print(Attribute(value)) + (dtype == DType::F32 ? "f" : ""), binding};
}

CExpression constant(const Op& op) {
  const DType dtype = op.result()->dtype();
  if (is_float(dtype)) return real_constant(std::get<double>(op.attributes.get("value")), dtype);
  const int64_t value = op.attributes.integer("value");
  if (dtype == DType::Bool) return {value != 0 ? "true" : "false"};
  if (dtype == DType::I32 && value != INT32_MIN) {
    return {cat(value), value < 0 ? CExpression::kPrefix : CExpression::kAtom};
  }
  if (std::bit_width(static_cast<uint64_t>(value < 0 ? ~value : value)) <= 32) {
    return call(c_type(dtype), {{cat(value)}});
  }
  std::ostringstream bits;
  bits << "0x" << std::hex << value << "ull";
  return call(c_type(dtype), {{bits.str()}});
}

CExpression cast(const CExpression& operand, DType from, DType to) {
  if (is_narrow_float(from)) return call("to_float", {operand});
  if (is_narrow_float(to)) return call(cat("round_to<", c_type(to), ">"), {operand});
  // As PyTorch, so that -1.0 wraps rather than clamps.
  if (is_float(from) && is_unsigned_int(to) && to != DType::U64) {
    return call(c_type(to), {call("i64", {operand})});
  }
  return call(c_type(to), {operand});
}

CExpression divide(const Op& op, const Operands& operands) {
  const bool is_div = op.is(OpKind::Div);
  const DType dtype = op.result()->dtype();
  if (is_float(dtype) && !is_div) return call(dtype == DType::F32 ? "fmodf" : "fmod", operands);
  if (!is_float(dtype) && !op.attributes.flag("natural")) {
    return call(is_div ? "quotient" : "rest", operands);
  }
  const auto divisor = static_cast<uint64_t>(constant_int(op.operand(1)).value_or(0));
  if (!std::has_single_bit(divisor))
    return infix(operands, is_div ? "/" : "%", CExpression::kProduct);
  const std::string amount = is_div ? cat(std::countr_zero(divisor)) : cat(divisor - 1);
  return {cat(operands[0].within(CExpression::kPrefix), is_div ? " >> " : " & ", amount),
          CExpression::kLogic};
}

CExpression arithmetic(const Op& op, const Operands& operands) {
  const DType dtype = op.result()->dtype();
  const bool is_bool = dtype == DType::Bool;
  const auto math = [&](std::string_view name) {
    return call(cat(name, dtype == DType::F32 ? "f" : ""), operands);
  };
  switch (op.kind) {
    case OpKind::Add: return infix(operands, "+", CExpression::kSum);
    case OpKind::Sub: return infix(operands, "-", CExpression::kSum);
    case OpKind::Mul: return infix(operands, "*", CExpression::kProduct);
    case OpKind::Div:
    case OpKind::Rem: return divide(op, operands);
    case OpKind::FloorDiv: return call("floor_divide", operands);
    case OpKind::Mod: return call("modulo", operands);
    case OpKind::Min: return call("minimum", operands);
    case OpKind::Max: return call("maximum", operands);
    case OpKind::Neg: return prefix("-", operands[0]);
    case OpKind::Not: return prefix(is_bool ? "!" : "~", operands[0]);
    case OpKind::Abs: return is_float(dtype) ? math("fabs") : call("magnitude", operands);
    case OpKind::And: return infix(operands, is_bool ? "&&" : "&", CExpression::kLogic);
    case OpKind::Or: return infix(operands, is_bool ? "||" : "|", CExpression::kLogic);
    case OpKind::Xor: return infix(operands, is_bool ? "!=" : "^", CExpression::kLogic);
    case OpKind::Shl: return infix(operands, "<<", CExpression::kLogic);
    case OpKind::Shr: return infix(operands, ">>", CExpression::kLogic);
    case OpKind::Eq: return infix(operands, "==", CExpression::kComparison);
    case OpKind::Ne: return infix(operands, "!=", CExpression::kComparison);
    case OpKind::Lt: return infix(operands, "<", CExpression::kComparison);
    case OpKind::Le: return infix(operands, "<=", CExpression::kComparison);
    case OpKind::Round: return math("rint");
    default: return math(name_of(op.kind));
  }
}

// Octal escapes, unlike hexadecimal ones, cannot swallow the letter after them.
std::string literal(std::string_view text) {
  const auto spell = [](unsigned char letter) {
    if (letter == '\n') return std::string("\\n");
    if (letter >= ' ' && letter < 127 && !std::strchr("\"\\?", letter))
      return cat(static_cast<char>(letter));
    return cat("\\", letter / 64, letter / 8 % 8, letter % 8);
  };
  return cat('"', join(text, "", spell), '"');
}

// From LLVM's spelling: operands are $0, $1 and so on, and the `special` letters are plain ones.
std::string assembly_text(std::string_view text, std::string_view special) {
  std::string converted;
  for (size_t i = 0; i < text.size(); ++i) {
    if (text.substr(i).starts_with("$$")) {
      converted += text[i++];
    } else if (special.find(text[i]) != std::string_view::npos) {
      converted += cat('%', text[i]);
    } else {
      converted += text[i] == '$' ? '%' : text[i];
    }
  }
  return literal(converted);
}

struct AssemblySyntax {
  std::string_view constraints;
  std::string_view special;
  std::string_view output;
};
constexpr AssemblySyntax kPtx{"chrlfd", "%", "="};
// These registers are the real ones, so a result must not share one with an argument.
constexpr AssemblySyntax kAmdgcn{"vsa", "%{}", "=&"};
constexpr std::array kSyntaxes{kPtx, kAmdgcn};  // By Dialect.

std::string_view register_type(char constraint, DType dtype) {
  static const std::map<char, std::string_view> types = {
      {'h', "u16"}, {'r', "u32"}, {'l', "u64"}, {'f', "float"}, {'d', "double"}};
  if (types.contains(constraint)) return types.at(constraint);
  return bytes_of(dtype) == 8 ? "u64" : "u32";
}

// Each operand points at one register's worth of memory.
CExpression assembly(const Op& op, const Operands& operands, const AssemblySyntax& syntax) {
  std::vector<std::string> outputs;
  std::vector<std::string> inputs;
  std::istringstream list(op.attributes.text("constraints"));
  for (size_t i = 0; i < operands.size(); ++i) {
    std::string constraint;
    std::getline(list, constraint, ',');
    std::erase_if(constraint, [](char letter) { return letter == ' ' || letter == '&'; });
    const bool is_output = constraint.starts_with('=');
    if (constraint.size() != (is_output ? 2 : 1) ||
        syntax.constraints.find(constraint.back()) == std::string_view::npos) {
      throw UserError(
          "InvalidAPIUsage",
          cat("'", constraint, "' is not an assembly constraint of this GPU: use one of ",
              join(syntax.constraints, ", "), ", after = for a result"),
          op.location);
    }
    const char letter = constraint.back() == 'c' ? 'h' : constraint.back();
    (is_output ? outputs : inputs)
        .push_back(cat(literal(cat(is_output ? syntax.output : "", letter)), "(*(",
                       register_type(letter, op.operand(i)->dtype()), "*)",
                       operands[i].within(CExpression::kAtom), ")"));
  }
  return {cat("USER_ASM(", assembly_text(op.attributes.text("text"), syntax.special), " : ",
              join(outputs, ", "), " : ", join(inputs, ", "), ")")};
}

std::string callee(const Attributes& attributes) {
  std::vector<std::string> arguments;
  if (attributes.has("of")) {
    arguments.push_back(c_type(parse_dtype(attributes.text("of")).value_or(DType::U8)));
  }
  if (attributes.has("immediates")) arguments.push_back(join(attributes.ints("immediates"), ", "));
  const std::string& name = attributes.text("callee");
  return arguments.empty() ? name : cat(name, "<", join(arguments, ", "), ">");
}

}  // namespace

std::string c_type(DType dtype) {
  switch (dtype) {
    case DType::I32: return "int";
    case DType::F32: return "float";
    case DType::F64: return "double";
    default: return std::string(name_of(dtype));
  }
}

std::string c_type(const Type& type) {
  return c_type(type.dtype) + (type.kind == TypeKind::Pointer ? "*" : "");
}

CExpression c_expression(const Op& op, const Operands& operands, Dialect dialect) {
  if (op.is(OpKind::Asm)) return assembly(op, operands, kSyntaxes.at(static_cast<int>(dialect)));
  if (op.attributes.has("literal")) return {literal(op.attributes.text("literal"))};
  if (op.is(OpKind::Call)) return call(callee(op.attributes), operands);
  const DType dtype = op.result()->dtype();
  switch (op.kind) {
    case OpKind::Constant: return constant(op);
    case OpKind::Offset: return infix(operands, "+", CExpression::kSum);
    case OpKind::Read:
      return {cat(operands[0].within(CExpression::kAtom), "[", operands[1].text, "]")};
    case OpKind::Cast: return cast(operands[0], op.operand(0)->dtype(), dtype);
    case OpKind::Bitcast: return call(cat("bit_cast<", c_type(dtype), ">"), operands);
    case OpKind::Select:
      return {cat(operands[0].within(CExpression::kLogic), " ? ",
                  operands[1].within(CExpression::kLogic), " : ",
                  operands[2].within(CExpression::kLogic)),
              CExpression::kChoice};
    default: break;
  }
  TILE_CHECK(is_elementwise(op.kind), name_of(op.kind), " is not low IR");
  const CExpression result = arithmetic(op, operands);
  // C++ computes on narrow integers as int.
  const bool stays_bool = has_trait(op.kind, kCompares | kIntOnly);
  const bool widened = dtype == DType::Bool ? !stays_bool : bytes_of(dtype) < 4;
  return widened ? call(c_type(dtype), {result}) : result;
}

}  // namespace tile
