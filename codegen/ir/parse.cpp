#include <algorithm>
#include <charconv>
#include <map>

#include "codegen/ir/builder.h"
#include "codegen/ir/program.h"
#include "codegen/ir/text.h"

namespace tile {
namespace {

constexpr int kDeepest = 256;

bool is_letter(unsigned char c) { return std::isalpha(c) != 0; }

class Parser {
 public:
  explicit Parser(std::string_view text) : rest_(text) {}

  Program program() {
    Function host = function("program");
    if (!host.axes.empty()) fail("only a kernel has axes");
    Program made{host.name, host.attributes, std::move(host.body)};
    for (skip_lines(); !rest_.empty(); skip_lines()) made.kernels.push_back(function("kernel"));
    return made;
  }

  Function function(std::string_view keyword) {
    function_ = {};
    values_.clear();
    skip_lines();
    expect(keyword);
    expect("@");
    function_.name = word();
    function_.attributes = attributes();
    expect("{");
    for (skip_lines(); accept("axis "); skip_lines()) {
      function_.axes.push_back({identifier(), attributes()});
    }
    ops(*function_.body);
    return std::move(function_);
  }

 private:
  [[noreturn]] void fail(const std::string& message) const {
    throw UserError("InvalidIR", cat("IR line ", line_, ": ", message, " before '",
                                     rest_.substr(0, rest_.find('\n')), "'"));
  }

  // The next character of this line, after spaces and comments.
  char peek() {
    while (rest_.starts_with(' ')) rest_.remove_prefix(1);
    if (rest_.starts_with("//")) rest_.remove_prefix(std::min(rest_.find('\n'), rest_.size()));
    return rest_.empty() ? '\0' : rest_.front();
  }

  bool accept(std::string_view token) {
    peek();
    if (!rest_.starts_with(token)) return false;
    rest_.remove_prefix(token.size());
    return true;
  }

  void expect(std::string_view token) {
    if (!accept(token)) fail(cat("expected '", token, "'"));
  }

  void skip_lines() {
    while (accept("\n")) ++line_;
  }

  // A name or a number.
  std::string word() {
    peek();
    const auto* end = std::ranges::find_if(rest_, [](unsigned char c) {
      return !std::isalnum(c) && c != '_' && c != '.' && c != '-' && c != '+';
    });
    std::string found(rest_.begin(), end);
    if (found.empty()) fail("expected a name or a number");
    rest_.remove_prefix(found.size());
    return found;
  }

  // A name that no number could be taken for.
  std::string identifier() {
    if (peek() != '_' && !is_letter(peek())) fail("expected a name");
    return word();
  }

  template <class T>
  static std::optional<T> number_in(std::string_view text) {
    T number{};
    const auto [end, error] = std::from_chars(text.begin(), text.end(), number);
    return error == std::errc() && end == text.end() ? std::optional(number) : std::nullopt;
  }

  int64_t integer(std::string_view text) const {
    if (const auto number = number_in<int64_t>(text)) return *number;
    fail(cat("'", text, "' is not an integer"));
  }

  DType dtype(std::string_view name) const {
    if (const auto found = parse_dtype(name)) return *found;
    fail(cat("unknown dtype '", name, "'"));
  }

  // Items separated by commas, up to and including `close`.
  void list(std::string_view close, const std::function<void()>& item) {
    if (accept(close)) return;
    do item();
    while (accept(","));
    expect(close);
  }

  std::string quoted() {
    std::string text;
    for (bool escaped = false; escaped || !rest_.starts_with('"'); rest_.remove_prefix(1)) {
      if (rest_.empty()) fail("unterminated string");
      if (rest_.front() == '\n') ++line_;
      const char letter = escaped && rest_.front() == 'n' ? '\n' : rest_.front();
      escaped = !escaped && letter == '\\';
      if (!escaped) text += letter;
    }
    rest_.remove_prefix(1);
    return text;
  }

  Attribute attribute() {
    if (accept("\"")) return quoted();
    if (accept("[")) {
      Ints items;
      list("]", [&] { items.push_back(integer(word())); });
      return items;
    }
    const std::string text = word();
    if (const auto whole = number_in<int64_t>(text)) return *whole;
    if (const auto real = number_in<double>(text)) return *real;
    fail(cat("'", text, "' is not a number"));
  }

  Scalar scalar(const Attribute& value, DType dtype) const {
    if (std::holds_alternative<int64_t>(value) || std::holds_alternative<double>(value)) {
      return to_scalar(value, dtype);
    }
    fail(cat(print(value), " is not a number"));
  }

  // Attributes open with a name at once; a block opens with a space or a new line.
  Attributes attributes() {
    Attributes found;
    if (peek() != '{' || rest_.size() < 2 || !is_letter(rest_[1])) return found;
    expect("{");
    list("}", [&] {
      if (!is_letter(peek())) fail("expected a name");
      const std::string name = word();
      expect("=");
      found.set({name, attribute()});
    });
    return found;
  }

  Dim dim() {
    const std::string name = word();
    const auto axis = std::ranges::find(function_.axes, name, &Axis::name);
    if (axis == function_.axes.end()) return integer(name);
    return Dim::of_axis(static_cast<int>(axis - function_.axes.begin()));
  }

  std::vector<Digit> digits() {
    std::vector<Digit> found;
    while (peek() == 'r' || peek() == 't') {
      const std::string head = word();
      expect("*");
      found.push_back({head[0] == 'r' ? Owner::Register : Owner::Thread, integer(head.substr(1)),
                       integer(word())});
    }
    return found;
  }

  Type type() {
    const std::string name = word();
    const auto* kind = std::ranges::find(kTypeKindNames, name);
    if (kind == kTypeKindNames.end()) return tile_type(name);
    expect("<");
    const Type inner = tile_type(word());
    expect(">");
    return inner.with(static_cast<TypeKind>(kind - kTypeKindNames.begin()));
  }

  Type tile_type(std::string_view name) {
    Type found = Type::scalar(dtype(name));
    if (accept("[")) list("]", [&] { found.shape.push_back(dim()); });
    if (accept("(")) list(")", [&] { found.layout.dims.push_back(digits()); });
    return found;
  }

  Value* operand(Builder& builder) {
    const bool named = accept("%");
    const std::string name = word();
    if (named) {
      if (!values_.contains(name)) fail(cat("%", name, " is not defined"));
      return values_.at(name);
    }
    if (!accept("(")) return builder.integer(integer(name));
    const Scalar number = scalar(attribute(), dtype(name));
    expect(")");
    return builder.constant(number, Type::scalar(dtype(name)));
  }

  void define(const std::string& name, Value* value) {
    if (!std::isdigit(name[0])) value->name = name;
    values_[name] = value;
  }

  void block(Block& block) {
    if (accept("^(")) {
      list(")", [&] {
        expect("%");
        const std::string name = word();
        expect(":");
        define(name, block.add_argument(type()));
      });
    }
    if (++depth_ > kDeepest) fail(cat("blocks nest more than ", kDeepest, " deep"));
    ops(block);
    --depth_;
  }

  void ops(Block& block) {
    for (skip_lines(); !accept("}"); skip_lines()) op(block);
  }

  void op(Block& parent) {
    Builder builder(parent, {0, line_});
    std::vector<std::string> names;
    if (peek() == '%') {
      list("=", [&] {
        expect("%");
        names.push_back(word());
      });
    }
    const std::string name = word();
    const auto kind = parse_op_kind(name);
    if (!kind) fail(cat("unknown op '", name, "'"));
    // The block of an `aten` holds only its operands, so their constants stand before it.
    Builder constants =
        kind == OpKind::Operand && parent.parent ? Builder::before(parent.parent) : builder;
    Values operands;
    if (std::string_view("\n{}:").find(peek()) == std::string_view::npos) {
      do operands.push_back(operand(constants));
      while (accept(","));
    }
    Op* op = builder.create(*kind, operands, {}, attributes());
    for (size_t i = 0; i < names.size(); ++i) {
      expect(i == 0 ? ":" : ",");
      op->add_result(type());
    }
    if (op->is(OpKind::Constant) && op->attributes.has("value") && !names.empty()) {
      const DType dtype = op->result()->dtype();
      op->attributes.set("value", to_attribute(scalar(op->attributes.get("value"), dtype), dtype));
    }
    while (accept("{")) block(op->add_block());
    for (size_t i = 0; i < names.size(); ++i) define(names[i], op->result(i));
  }

  std::string_view rest_;
  int line_ = 1;
  int depth_ = 0;
  Function function_;
  std::map<std::string, Value*> values_;
};

}  // namespace

Function parse(std::string_view text) { return Parser(text).function("kernel"); }

Program parse_program(std::string_view text) { return Parser(text).program(); }

}  // namespace tile
