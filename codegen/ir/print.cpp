#include <array>
#include <charconv>

#include "codegen/ir/names.h"
#include "codegen/ir/program.h"
#include "codegen/ir/text.h"

namespace tile {
namespace {

std::string print_real(double value) {
  std::array<char, 32> buffer{};
  std::string text(buffer.data(), std::to_chars(buffer.begin(), buffer.end(), value).ptr);
  return text.find_first_of(".en") == std::string::npos ? text + ".0" : text;
}

std::string print_attributes(const Attributes& attributes) {
  if (attributes.entries().empty()) return "";
  const auto entry = [](const Attributes::Entry& e) { return cat(e.first, "=", print(e.second)); };
  return cat(" {", join(attributes.entries(), ", ", entry), "}");
}

std::string print_layout(const Layout& layout) {
  if (layout.empty()) return "";
  const auto digit = [](const Digit& d) {
    return cat(d.owner == Owner::Register ? "r" : "t", d.size, "*", d.stride);
  };
  const auto dim = [&](const std::vector<Digit>& digits) { return join(digits, " ", digit); };
  return cat("(", join(layout.dims, ", ", dim), ")");
}

bool is_inline(const Value* value) { return is_constant(value) && value->type.is_scalar(); }

class Printer {
 public:
  explicit Printer(const std::vector<Axis>& axes) : axes_(axes) {}

  // A function or a program.
  template <class Unit>
  std::string print_unit(std::string_view keyword, const Unit& unit) {
    out_ = cat(keyword, " @", unit.name, print_attributes(unit.attributes), " {\n");
    for (const Axis& axis : axes_) {
      out_ += cat("  axis ", axis.name, print_attributes(axis.attributes), "\n");
    }
    print_ops(*unit.body, "  ");
    return out_ + "}\n";
  }

 private:
  std::string use(const Value* value) {
    if (!is_inline(value)) return "%" + names_.of(value);
    const std::string number = print(value->op->attributes.get("value"));
    return value->dtype() == DType::I32 ? number : cat(name_of(value->dtype()), "(", number, ")");
  }

  void print_ops(const Block& block, const std::string& indent) {
    for (const auto& op : block.ops) {
      if (op->results.empty() || !is_inline(op->result())) print_op(*op, indent);
    }
  }

  void print_op(const Op& op, const std::string& indent) {
    const auto name = [&](const Value* value) { return use(value); };
    const auto type = [&](const Value* value) { return print(value->type, axes_); };
    const auto typed = [&](const auto& v) { return cat(name(v.get()), ": ", type(v.get())); };
    out_ += indent;
    if (!op.results.empty()) out_ += join(op.result_values(), ", ", name) + " = ";
    out_ += name_of(op.kind);
    if (!op.operands.empty()) out_ += " " + join(op.operands, ", ", name);
    out_ += print_attributes(op.attributes);
    if (!op.results.empty()) out_ += " : " + join(op.result_values(), ", ", type);
    for (const auto& block : op.blocks) {
      out_ += " {";
      if (!block->arguments.empty()) out_ += cat(" ^(", join(block->arguments, ", ", typed), ")");
      out_ += "\n";
      print_ops(*block, indent + "  ");
      out_ += indent + "}";
    }
    out_ += "\n";
  }

  const std::vector<Axis>& axes_;
  Names names_;
  std::string out_;
};

}  // namespace

std::string print(const Attribute& attribute) {
  if (const auto* whole = std::get_if<int64_t>(&attribute)) return cat(*whole);
  if (const auto* real = std::get_if<double>(&attribute)) return print_real(*real);
  if (const auto* list = std::get_if<Ints>(&attribute)) return cat("[", join(*list, ","), "]");
  std::string quoted = "\"";
  for (const char letter : std::get<std::string>(attribute)) {
    if (letter == '"' || letter == '\\' || letter == '\n') quoted += '\\';
    quoted += letter == '\n' ? 'n' : letter;
  }
  return quoted + '"';
}

std::string print(const Type& type, const std::vector<Axis>& axes) {
  const auto dim = [&](const Dim& d) {
    if (!d.is_axis()) return cat(d.size);
    return static_cast<size_t>(d.axis) < axes.size() ? axes[d.axis].name : cat("axis", d.axis);
  };
  std::string text(name_of(type.dtype));
  if (!type.shape.empty()) text += cat("[", join(type.shape, ",", dim), "]");
  text += print_layout(type.layout);
  if (type.kind == TypeKind::Tile) return text;
  return cat(kTypeKindNames.at(static_cast<size_t>(type.kind)), "<", text, ">");
}

std::string print(const Function& function) {
  return Printer(function.axes).print_unit("kernel", function);
}

std::string print(const Program& program) {
  return Printer({}).print_unit("program", program) +
         join(program.kernels, "", [](const Function& kernel) { return print(kernel); });
}

}  // namespace tile
