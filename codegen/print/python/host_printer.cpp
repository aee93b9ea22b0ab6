#include "codegen/print/python/host_printer.h"

#include <algorithm>

#include "codegen/ir/post_order.h"
#include "codegen/print/python/text.h"

namespace tile {
namespace {

constexpr size_t kLongestInline = 80;

std::string literal(const Value* constant) {
  return py_number(value_of(constant->op), constant->dtype()).text;
}

// That a size or a stride is not negative.
bool always_holds(const Value* test, bool expected) {
  const Op* op = test->defined_by(expected ? OpKind::Le : OpKind::Lt);
  if (!op) return false;
  const Value* number = op->operand(expected ? 1 : 0);
  return constant_int(op->operand(expected ? 0 : 1)) == 0 &&
         number->defined_by(OpKind::TensorArgument) && number->index() > 1;
}

}  // namespace

std::string spell_host_op(OpKind kind, DType result, std::span<const std::string> operands) {
  const auto called = [&](std::string_view name) {
    return cat(name, "(", join(operands, ", "), ")");
  };
  switch (kind) {
    case OpKind::FloorDiv: return join(operands, " // ");
    case OpKind::Mod: return join(operands, " % ");
    case OpKind::Select: return cat(operands[1], " if ", operands[0], " else ", operands[2]);
    case OpKind::Neg: return called("-");
    case OpKind::Cast: return called(is_float(result) ? "float" : "int");
    default: break;
  }
  const std::string_view sign = sign_of(kind, DType::F64);
  if (!sign.empty()) return join(operands, cat(" ", sign, " "));
  return called(cat(has_trait(kind, kFloatOnly) ? "math." : "", name_of(kind)));
}

HostPrinter::HostPrinter(const Program& program, std::set<std::string> taken)
    : program_(program), taken_(std::move(taken)) {
  for (const Op* guard : find_all(*program.body, OpKind::Guard)) {
    unchecked_[guard->operand(0)] = guard->operand(1);
  }
}

std::vector<HostPrinter::Line> HostPrinter::take_argument(const std::string& path) {
  Value* argument = program_.arguments().at(arguments_taken_++);
  texts_[argument] = path;
  if (!is_tensor(argument)) return {};
  const Strided x{argument};
  texts_[x.buffer_address()] = path + ".data_ptr()";
  // Not its device, since source may be printed for another than that of the examples.
  lines_.emplace_back(std::pair(path + ".dtype", cat("torch.", x.dtype().name)));
  if (!expect_all(path + ".shape", x.sizes())) {
    lines_.emplace_back(std::pair(path + ".ndim", cat(x.sizes().size())));
  }
  expect_all(path + ".stride()", x.strides());
  return std::exchange(lines_, {});
}

bool HostPrinter::expect_all(const std::string& tuple, const Values& numbers) {
  PyExpressions fixed;
  for (size_t i = 0; i < numbers.size(); ++i) {
    texts_[numbers[i]] = cat(tuple, "[", i, "]");
    if (unchecked_.contains(numbers[i])) fixed.push_back({literal(unchecked_.at(numbers[i]))});
  }
  if (fixed.size() < numbers.size()) return false;
  lines_.emplace_back(std::pair(tuple, py_tuple(fixed).text));
  for (const Value* each : numbers) unchecked_.erase(each);
  return true;
}

std::vector<HostPrinter::Line> HostPrinter::print_steps(const std::vector<SourceKernel>& kernels,
                                                        const std::string& own_device,
                                                        const std::string& device) {
  for (const Op* op : find_all(*program_.body, OpKind::GuardApart)) print_guard_apart(*op);
  for (const auto& op : program_.body->ops) {
    if (op->is(OpKind::Guard)) {
      print_guard(*op);
    } else if (op->is(OpKind::Allocate)) {
      const Strided x{op->result()};
      const std::string text =
          cat("torch.empty_strided(", geometry(x), ", dtype=torch.", x.dtype().name,
              ", device=", x.device() == own_device ? device : quoted(x.device()).text, ")");
      texts_[x.value] = variable(x.value->name.empty() ? "buffer" : x.value->name, text);
    } else if (op->is(OpKind::Aten)) {
      print_call(*op);
    } else if (op->is(OpKind::Launch)) {
      const SourceKernel& kernel = kernels[op->attributes.integer("kernel")];
      auto param = kernel.params.begin();
      const auto argument = [&](Value* value) {
        return text_of(value, torch_name_of(param++->dtype));
      };
      lines_.emplace_back(cat(kernel.launcher, "(", join(op->operands, ", ", argument), ")"));
    }
  }
  for (Value* result : program_.results()) results_.push_back(text_of(result));
  return std::exchange(lines_, {});
}

void HostPrinter::print_guard(const Op& guard) {
  Value* value = guard.operand(0);
  const bool is_true = constant_int(guard.operand(1)) == 1;
  if (!unchecked_.contains(value) || always_holds(value, is_true)) return;
  if (value->dtype() == DType::Bool) {
    lines_.emplace_back(cat("_require(", is_true ? "" : "not ", number(value), ")"));
  } else {
    lines_.emplace_back(std::pair(number(value), literal(guard.operand(1))));
  }
}

void HostPrinter::print_guard_apart(const Op& guard) {
  const Ints& aliases = guard.attributes.ints("aliases");
  const Ints& writable = guard.attributes.ints("writable");
  const auto range = [&](int64_t i) {
    return cat("(", number(guard.operand(i)), ", ", number(guard.operand(aliases.size() + i)), ", ",
               aliases[i], ", ", writable[i], ")");
  };
  const std::string ranges = join(numbers_below(std::ssize(aliases)), ", ", range);
  lines_.emplace_back(cat("_require_apart([", ranges, "])"));
}

void HostPrinter::print_call(const Op& call) {
  const auto argument = [&](const std::unique_ptr<Op>& op) {
    const bool is_named = op->attributes.has("keyword");
    return cat(is_named ? op->attributes.text("keyword") + "=" : "", operand(*op));
  };
  const std::string& name = call.attributes.text("name");
  const std::string& overload = call.attributes.text("overload");
  lines_.emplace_back(cat("torch.ops.aten.", name.substr(name.rfind(':') + 1), ".",
                          overload.empty() ? "default" : overload, "(",
                          join(call.body().ops, ", ", argument), ")"));
}

std::string HostPrinter::operand(const Op& op) {
  const Attributes& has = op.attributes;
  if (!op.operands.empty() && is_tensor(op.operand(0))) return text_of(op.operand(0));
  if (has.has("dtype")) {
    std::string dtype = "torch." + has.text("dtype");
    if (op.operands.empty()) return dtype;
    return cat("torch.tensor(", number(op.operand(0)), ", dtype=", dtype, ", device='cpu')");
  }
  if (has.has("integers")) return cat("[", join(has.ints("integers"), ", "), "]");
  if (has.has("boolean")) return has.flag("boolean") ? "True" : "False";
  return has.has("integer") ? cat(has.integer("integer")) : "None";
}

std::string HostPrinter::variable(const std::string& wanted, const std::string& text) {
  std::string name = taken_.contains(wanted) ? cat(wanted, "_", taken_.size()) : wanted;
  while (!taken_.insert(name).second) name += "_";
  lines_.emplace_back(cat(name, " = ", text));
  return name;
}

std::string HostPrinter::number(Value* value) {
  const auto spell = [&](Value* each) {
    const auto operands = mapped(each->op->operands, [&](Value* x) { return texts_.at(x); });
    const std::string text = cat(
        "(",
        operands.empty() ? literal(each) : spell_host_op(each->op->kind, each->dtype(), operands),
        ")");
    texts_[each] = text.size() > kLongestInline ? variable("number", text) : text;
  };
  in_post_order(value, [&](const Value* each) { return texts_.contains(each); }, spell);
  return texts_.at(value);
}

std::string HostPrinter::geometry(Strided x) {
  const auto tuple = [&](const Values& values) {
    return py_tuple(mapped(values, [&](Value* x) { return PyExpression{number(x)}; })).text;
  };
  return join(std::array{x.sizes(), x.strides()}, ", ", tuple);
}

std::string HostPrinter::text_of(Value* value, std::string_view dtype) {
  if (!is_tensor(value)) return number(value);
  const Strided x{value};
  if (dtype.empty()) dtype = x.dtype().name;
  const std::string& base = texts_.at(x.buffer());
  if (!x.is_view() && dtype == x.dtype().name) return base;
  const std::string offset = x.is_view() ? number(x.offset()) : "0";
  return cat("_view(", base, ", torch.", dtype, ", ", geometry(x), ", ", offset, ")");
}

}  // namespace tile
