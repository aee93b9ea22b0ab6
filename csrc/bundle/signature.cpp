#include "csrc/bundle/signature.h"

#include <algorithm>
#include <array>
#include <cctype>

#include "csrc/binary/archive.h"

namespace tile {
namespace {

using Kind = Operator::Kind;
using Type = Signature::Type;

constexpr size_t kMaxParameters = 64;  // The dispatcher's limit.

struct Spelling {
  std::string_view word;
  Type type;
  Kind kind;
};
constexpr std::array<Spelling, 7> kSpellings = {{{"Tensor", Type::Tensor, Kind::Tensor},
                                                 {"SymInt", Type::Int, Kind::Number},
                                                 {"int", Type::Int, Kind::Constant},
                                                 {"float", Type::Float, Kind::Number},
                                                 {"bool", Type::Bool, Kind::Constant},
                                                 {"str", Type::String, Kind::String},
                                                 {"ScalarType", Type::ScalarType, Kind::Constant}}};

class Scanner {
 public:
  explicit Scanner(std::string_view text) : rest_(text) {}

  bool take(std::string_view text) {
    if (!rest_.starts_with(text)) return false;
    rest_.remove_prefix(text.size());
    return true;
  }
  void expect(std::string_view text) { check(take(text)); }
  void expect_end() const { check(rest_.empty()); }

  // Letters, digits and any of `others`.
  std::string_view word(std::string_view others = "_") {
    const auto is_part = [&](char letter) {
      return (letter > 0 && std::isalnum(letter) != 0) || others.find(letter) != others.npos;
    };
    const std::string_view found(rest_.begin(), std::ranges::find_if_not(rest_, is_part));
    check(!found.empty());
    rest_.remove_prefix(found.size());
    return found;
  }

  void skip_default() {
    if (!take("[")) return skip_value();
    while (!take("]")) {
      skip_value();
      take(", ");
    }
  }

  void skip_value() {
    if (!take("\"")) {
      word("+-.");
      return;
    }
    while (!take("\"")) {
      take("\\");
      check(!rest_.empty());
      rest_.remove_prefix(1);
    }
  }

  static void check(bool holds) { require(holds, "the schema of an operator cannot be read"); }

 private:
  std::string_view rest_;
};

void scan_suffixes(Scanner& scanner, SchemaType& type) {
  type.has_optional_items = scanner.take("?[]");
  type.is_list = type.has_optional_items || scanner.take("[]");
  type.is_optional = scanner.take("?");
}

bool suits(const Bundle::Argument& argument, const SchemaType& type) {
  if (std::holds_alternative<std::monostate>(argument)) return type.is_optional;
  return std::holds_alternative<Bundle::TensorArgument>(argument) == (type.kind == Kind::Tensor) &&
         std::holds_alternative<std::string>(argument) == (type.kind == Kind::String);
}

Signature::Parameter scan_parameter(Scanner& scanner) {
  const auto* spelling = std::ranges::find(kSpellings, scanner.word(), &Spelling::word);
  Scanner::check(spelling != kSpellings.end());
  Signature::Parameter parameter;
  parameter.type = spelling->type;
  parameter.kind = spelling->kind;
  parameter.is_written = parameter.type == Type::Tensor && scanner.take("(");
  if (parameter.is_written) {
    scanner.word();
    scanner.expect("!)");
  }
  scan_suffixes(scanner, parameter);
  scanner.expect(" ");
  parameter.name = scanner.word();
  if (scanner.take("=")) scanner.skip_default();
  return parameter;
}

}  // namespace

Signature::Signature(const Bundle::Operator& exported) {
  Scanner scanner(exported.schema);
  scanner.expect("(");
  do {
    scanner.take("*, ");
    parameters.push_back(scan_parameter(scanner));
    Scanner::check(parameters.size() <= kMaxParameters);
  } while (scanner.take(", "));
  scanner.expect(") -> ");
  const bool is_tuple = scanner.take("(");
  if (!is_tuple || !scanner.take(")")) {
    do {
      scanner.expect("Tensor");
      scan_suffixes(scanner, results.emplace_back());
    } while (is_tuple && scanner.take(", "));
    scanner.expect(is_tuple ? ")" : "");
  }
  scanner.expect_end();

  for (const int index : exported.constants) {
    check_index(index, parameters.size(), "parameter");
    if (parameters[index].kind == Kind::Number) parameters[index].kind = Kind::Constant;
  }
}

Signature Signature::flattened(const std::vector<Bundle::Argument>& arguments) const {
  const auto check = [](bool holds) { require(holds, "an example does not suit its schema"); };
  Signature flat = *this;
  flat.parameters.clear();
  const auto add = [&](const Parameter& parameter) -> const Bundle::Argument& {
    const size_t place = flat.parameters.size();
    check(place < arguments.size() && suits(arguments[place], parameter));
    flat.parameters.push_back(parameter);
    return arguments[place];
  };
  for (const Parameter& each : parameters) {
    const Bundle::Argument& first =
        add(each.is_list ? Parameter{each.length(), each.name, Type::Int} : each);
    const auto* length = std::get_if<Scalar>(&first);
    if (!each.is_list || !length) continue;
    flat.parameters.back().name = cat("len(", each.name, ")");
    for (int64_t i = 0; i < length->as_int(); ++i) {
      add({each.item(), cat(each.name, "[", i, "]"), each.type});
    }
  }
  check(flat.parameters.size() == arguments.size());
  return flat;
}

std::vector<size_t> first_inputs(const Signature& signature,
                                 const std::vector<Bundle::Argument>& arguments) {
  std::vector<size_t> firsts = {0};
  for (size_t i = 0; i < arguments.size(); ++i) {
    size_t count = 0;
    if (const auto* tensor = std::get_if<Bundle::TensorArgument>(&arguments[i])) {
      count = kFirstSize + 2 * tensor->sizes.size();
    } else if (std::holds_alternative<Scalar>(arguments[i])) {
      count = signature.parameters[i].kind == Kind::Number ? 1 : 0;
    }
    firsts.push_back(firsts.back() + count);
  }
  return firsts;
}

}  // namespace tile
