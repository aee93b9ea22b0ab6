#include "codegen/print/python/text.h"

#include <algorithm>
#include <array>
#include <cfloat>
#include <charconv>
#include <cmath>

#include "codegen/ir/names.h"
#include "codegen/ir/text.h"

namespace tile {
namespace {

std::string listed(const PyExpressions& items) {
  return join(items, ", ", [](const PyExpression& item) { return item.text; });
}

PyExpression::Binding binding_of(std::string_view sign) {
  if (sign == "+" || sign == "-") return PyExpression::kSum;
  if (sign == "*" || sign == "/" || sign == "//" || sign == "%") return PyExpression::kProduct;
  const bool is_on_bits = sign == "&" || sign == "|" || sign == "^" || sign == "<<" || sign == ">>";
  return is_on_bits ? PyExpression::kBits : PyExpression::kComparison;
}

// Removes the first character of the text.
char32_t take_character(std::string_view& text) {
  constexpr char32_t kReplacement = 0xFFFD;
  const auto first = static_cast<uint8_t>(text[0]);
  const int ones = std::countl_one(first);
  text.remove_prefix(1);
  if (ones == 0) return first;
  if (ones == 1 || ones > 4) return kReplacement;
  char32_t code = first & (0x7FU >> ones);
  for (int i = 1; i < ones; ++i) {
    if (text.empty() || std::countl_one(static_cast<uint8_t>(text[0])) != 1) return kReplacement;
    code = code << 6 | (static_cast<uint8_t>(text[0]) & 0x3FU);
    text.remove_prefix(1);
  }
  return code > 0x10FFFF || (code >= 0xD800 && code < 0xE000) ? kReplacement : code;
}

std::string escaped(char32_t code) {
  if (code == '\n') return "\\n";
  if (code == '"' || code == '\\') return cat('\\', static_cast<char>(code));
  if (code >= ' ' && code < 127) return cat(static_cast<char>(code));
  const int digits = code < 0x100 ? 2 : code < 0x10000 ? 4 : 8;
  std::string text = digits == 2 ? "\\x" : digits == 4 ? "\\u" : "\\U";
  for (int i = digits - 1; i >= 0; --i) text += "0123456789abcdef"[code >> 4 * i & 15];
  return text;
}

// 0.1 rather than 0.10000000149011612, where that is safely the same f32.
double shortest_float(double exact) {
  std::array<char, 32> text{};
  const char* end = std::to_chars(text.begin(), text.end(), static_cast<float>(exact)).ptr;
  double brief = 0;
  std::from_chars(text.data(), end, brief);
  const bool is_normal = std::abs(brief) >= FLT_MIN && std::abs(brief) <= FLT_MAX;
  return is_normal && static_cast<float>(brief) == exact ? brief : exact;
}

}  // namespace

PyExpression call(std::string_view function, const PyExpressions& arguments) {
  return {cat(function, "(", listed(arguments), ")")};
}

PyExpression method(const PyExpression& object, std::string_view name,
                    const PyExpressions& arguments) {
  return call(cat(object.within(PyExpression::kAtom), ".", name), arguments);
}

PyExpression infix(const PyExpression& left, std::string_view sign, const PyExpression& right) {
  const PyExpression::Binding binding = binding_of(sign);
  // Bit operations read better with parentheses, even where Python needs none.
  const int least = binding == PyExpression::kBits ? PyExpression::kPrefix
                                                   : std::max(binding, PyExpression::kSum);
  return {cat(left.within(least), " ", sign, " ", right.within(std::max(least, binding + 1))),
          binding};
}

PyExpression prefix(std::string_view sign, const PyExpression& operand) {
  return {cat(sign, operand.within(PyExpression::kAtom)), PyExpression::kPrefix};
}

std::string_view sign_of(OpKind kind, DType operand) {
  switch (kind) {
    case OpKind::Add: return operand == DType::Bool ? "|" : "+";
    case OpKind::Sub: return operand == DType::Bool ? "^" : "-";
    case OpKind::Mul: return operand == DType::Bool ? "&" : "*";
    case OpKind::Div: return is_float(operand) ? "/" : "";
    case OpKind::And: return "&";
    case OpKind::Or: return "|";
    case OpKind::Xor: return "^";
    case OpKind::Shl: return "<<";
    case OpKind::Shr: return ">>";
    case OpKind::Eq: return "==";
    case OpKind::Ne: return "!=";
    case OpKind::Lt: return "<";
    case OpKind::Le: return "<=";
    default: return "";
  }
}

PyExpression py_tuple(const PyExpressions& items) {
  return {cat("(", listed(items), items.size() == 1 ? ",)" : ")")};
}

PyExpression py_tuple(const Ints& items) {
  return py_tuple(mapped(items, [](int64_t item) { return PyExpression{cat(item)}; }));
}

PyExpression py_number(Scalar value, DType dtype) {
  if (dtype == DType::Bool) return {value.as_int() != 0 ? "True" : "False"};
  if (dtype == DType::U64) return {cat(static_cast<uint64_t>(value.as_int()))};
  const double real = value.as_float();
  if (is_float(dtype) && std::isnan(real)) return {"float(\"nan\")"};
  if (is_float(dtype) && std::isinf(real)) return {real < 0 ? "float(\"-inf\")" : "float(\"inf\")"};
  const std::string text =
      print(dtype == DType::F32 ? Attribute(shortest_float(real)) : to_attribute(value, dtype));
  return {text, text.starts_with('-') ? PyExpression::kPrefix : PyExpression::kAtom};
}

std::string numpy_name(DType dtype) {
  return dtype == DType::Bool ? "bool_" : std::string(torch_name_of(dtype));
}

PyExpression quoted(std::string_view text) {
  std::string literal = "\"";
  while (!text.empty()) literal += escaped(take_character(text));
  return {literal + '"'};
}

bool mentions(std::string_view source, std::string_view name) {
  for (size_t at = 0; (at = source.find(name, at)) != std::string_view::npos; ++at) {
    const size_t end = at + name.size();
    const bool starts = at == 0 || (!is_word_letter(source[at - 1]) && source[at - 1] != '.');
    if (starts && (end == source.size() || !is_word_letter(source[end]))) return true;
  }
  return false;
}

}  // namespace tile
