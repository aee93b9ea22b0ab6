#include "codegen/print/python/printer.h"

#include <algorithm>
#include <sstream>
#include <utility>

#include "codegen/ir/access.h"

namespace tile {
namespace {

// A value with one use is printed there, unless it is longer than this.
constexpr size_t kLongestInline = 56;
constexpr size_t kLongestList = 88;

// A variable may get such a name from an attribute, a key, or the loss of its other letters.
constexpr std::string_view kReserved =
    "False None True and as assert async await break class continue def del elif else except "
    "finally for from global if import in is lambda nonlocal not or pass raise return try while "
    "with yield __debug__ _ abs bool float int len list max min print range tuple";

std::vector<std::string_view> pieces_of(std::string_view module) {
  constexpr std::string_view kGap = "\n\n\n";
  std::vector<std::string_view> pieces;
  while (!module.empty()) {
    const size_t end = std::min(module.find(kGap), module.size() - 1);
    pieces.push_back(module.substr(0, end + 1));
    module.remove_prefix(std::min(end + kGap.size(), module.size()));
  }
  return pieces;
}

// What a piece defines, past its comments and decorators.
std::string_view name_in(std::string_view piece) {
  while (piece.starts_with('#') || piece.starts_with('@'))
    piece.remove_prefix(piece.find('\n') + 1);
  if (piece.starts_with("def ") || piece.starts_with("class ")) {
    piece.remove_prefix(piece.find(' ') + 1);
  }
  return piece.substr(0, piece.find_first_of("(: "));
}

}  // namespace

PythonPrinter::PythonPrinter(const Function& function, std::string library,
                             std::string_view prelude, std::string_view reserved)
    : function_(function),
      uses_(*function.body),
      library_(std::move(library)),
      prelude_(pieces_of(prelude)) {
  std::string taken = cat(kReserved, " ", reserved, " ", prelude_.at(0));
  std::ranges::replace_if(taken, [](char letter) { return letter == ',' || letter == '.'; }, ' ');
  std::istringstream words(taken);
  for (std::string word; words >> word;) names_.reserve(word);
  for (size_t i = 1; i < prelude_.size(); ++i) names_.reserve(std::string(name_in(prelude_[i])));
  for (const Op* param : function.params()) name_param(param->result());
}

// One with no name is often a size.
void PythonPrinter::name_param(const Value* param) {
  std::string name = param->name;
  for (const Op* user : uses_.of(param)) {
    if (!name.empty() || !user->is(OpKind::Tensor)) continue;
    const TensorOp tensor(user->result());
    const int64_t place = std::ranges::find(user->operands, param) - user->operands.begin() - 1;
    if (place < 0) continue;
    name = cat(tensor.pointer()->name, place < tensor.rank() ? "_size" : "_stride",
               place % tensor.rank());
  }
  variables_[param] = fresh_name(name);
}

std::string PythonPrinter::fresh_name(const std::string& wanted) {
  const auto is_letter = [](unsigned char c) { return c < 128 && (std::isalpha(c) || c == '_'); };
  return names_.fresh(std::string(std::ranges::find_if(wanted, is_letter), wanted.end()));
}

const std::string& PythonPrinter::name_of(const Value* value) {
  auto [entry, is_new] = variables_.try_emplace(value);
  if (is_new) entry->second = fresh_name(value->name);
  return entry->second;
}

void PythonPrinter::bind(const Value* value, PyExpression expression) {
  bound_[value] = std::move(expression);
}

void PythonPrinter::assign(const Value* value, const PyExpression& expression) {
  line(cat(name_of(value), " = ", expression.text));
}

Ints PythonPrinter::shape_of(const Value* value) { return mapped(value->type.shape, &Dim::size); }

Ints PythonPrinter::held_shape(const Value* value) const {
  const Op* op = value->op;
  if (!op || !value->type.is_tile()) return shape_of(value);
  if (op->is(OpKind::Constant)) return {};
  if (!op->is(OpKind::Arrange) && !is_elementwise(op->kind)) return shape_of(value);
  if (const auto known = held_shapes_.find(value); known != held_shapes_.end())
    return known->second;
  Ints shape;
  for (const Value* operand : op->operands) {
    const Ints held = held_shape(operand);
    for (int dim = 0; dim < value->type.rank() && !held.empty(); ++dim) {
      const int64_t from = op->is(OpKind::Arrange) ? op->attributes.ints("dims")[dim] : dim;
      if (from < 0) continue;
      shape.resize(value->type.rank(), 1);
      shape[dim] = std::max(shape[dim], held[from]);
    }
  }
  return held_shapes_[value] = shape;
}

PyExpression PythonPrinter::use(const Value* value) {
  if (is_constant(value)) return constant(value_of(value->op), value->dtype());
  const auto found = bound_.find(value);
  return found == bound_.end() ? PyExpression{name_of(value)} : found->second;
}

PyExpression PythonPrinter::full(Scalar value, DType dtype, const Ints& shape) {
  return shape.empty() ? constant(value, dtype) : broadcast(constant(value, dtype), shape);
}

PyExpression PythonPrinter::use_whole(const Value* value) {
  const Ints shape = shape_of(value);
  if (is_constant(value)) return full(value_of(value->op), value->dtype(), shape);
  return held_shape(value) == shape ? use(value) : broadcast(use(value), shape);
}

PyExpressions PythonPrinter::use_whole(const Values& values) {
  return mapped(values, [&](const Value* value) { return use_whole(value); });
}

PyExpression PythonPrinter::use_weakly(const Value* value) {
  return is_constant(value) ? py_number(value_of(value->op), value->dtype()) : use(value);
}

PyExpression PythonPrinter::host_expression(const Value* value) {
  const Op& op = *value->op;
  if (op.is(OpKind::Param)) return {name_of(value)};
  if (op.is(OpKind::Constant)) return use_weakly(value);
  const auto refusal = [&] {
    return Unsupported(
        cat("The backend cannot work out this grid or shape before the launch: ", "it needs '",
            tile::name_of(op.kind), "' on ", tile::name_of(value->dtype()), "."),
        op.location);
  };
  if (!is_elementwise(op.kind) || is_float(value->dtype())) throw refusal();
  PyExpressions in;
  for (const Value* operand : op.operands) in.push_back(host_expression(operand));
  const auto choose = [](const PyExpression& test, const PyExpression& a, const PyExpression& b) {
    constexpr int kLeast = PyExpression::kComparison;
    return PyExpression{cat(a.within(kLeast), " if ", test.within(kLeast), " else ", b.text),
                        PyExpression::kChoice};
  };
  const auto divide = [&](std::string_view sign, bool truncates) {
    PyExpression result = infix(in[0], sign, in[1]);
    if (op.attributes.flag("natural")) return result;
    if (truncates) {
      const PyExpression agree = infix(infix(in[0], "*", in[1]), ">=", {"0"});
      result = choose(agree, result, prefix("-", infix(prefix("-", in[0]), sign, in[1])));
    }
    return constant_int(op.operand(1)).value_or(0) != 0 ? result : choose(in[1], result, {"0"});
  };
  switch (op.kind) {
    case OpKind::Div: return divide("//", true);
    case OpKind::Rem: return divide("%", true);
    case OpKind::FloorDiv: return divide("//", false);
    case OpKind::Mod: return divide("%", false);
    case OpKind::Min:
    case OpKind::Max:
    case OpKind::Abs: return call(tile::name_of(op.kind), in);
    case OpKind::Neg: return prefix("-", in[0]);
    case OpKind::Not: return infix(in[0], "^", {value->dtype() == DType::Bool ? "True" : "-1"});
    case OpKind::Select: return choose(in[0], in[1], in[2]);
    case OpKind::Cast:
      if (value->dtype() == DType::Bool) return call("bool", in);
      return is_int(op.operand(0)->dtype()) ? in[0] : call("int", in);
    default: break;
  }
  const std::string_view sign = sign_of(op.kind, op.operand(0)->dtype());
  if (sign.empty()) throw refusal();
  return infix(in[0], sign, in[1]);
}

PyExpression PythonPrinter::host_tuple(const Values& values) {
  return py_tuple(mapped(values, [&](const Value* value) { return host_expression(value); }));
}

void PythonPrinter::line(const std::string& text) {
  const std::string indent(4 * depth_, ' ');
  if (!pending_mark_.empty() && pending_mark_ != last_mark_) {
    last_mark_ = pending_mark_;
    lines_ += cat(indent, last_mark_, "\n");
  }
  pending_mark_.clear();
  lines_ += cat(indent, text, "\n");
}

void PythonPrinter::nest(const std::string& header, const std::function<void()>& body) {
  line(header);
  ++depth_;
  const size_t before = lines_.size();
  body();
  pending_mark_.clear();
  if (lines_.size() == before) line("pass");
  --depth_;
}

void PythonPrinter::list_items(const std::vector<std::string>& items) {
  std::string text;
  for (const std::string& item : items) {
    if (!text.empty() && text.size() + item.size() > kLongestList) line(std::exchange(text, {}));
    text += cat(text.empty() ? "" : " ", item, ",");
  }
  if (!text.empty()) line(text);
}

void PythonPrinter::define_function(const std::string& name,
                                    const std::vector<std::string>& parameters,
                                    const std::function<void()>& body) {
  const std::string header = cat("def ", name, "(", join(parameters, ", "), "):");
  if (header.size() <= kLongestList || parameters.empty()) return nest(header, body);
  nest(cat("def ", name, "("), [&] { list_items(parameters); });
  nest("):", body);
}

void PythonPrinter::mark_source(const Location& location) {
  if (location.line == 0 || location.file >= std::ssize(function_.files)) return;
  const std::string& path = function_.files[location.file];
  const std::string file = quoted(path.substr(path.rfind('/') + 1)).text;
  pending_mark_ = cat("# ", file.substr(1, file.size() - 2), ":", location.line);
}

void PythonPrinter::print_ops(const Block& block) {
  for (const auto& op : block.ops) print_op(*op);
}

void PythonPrinter::print_op(Op& op) {
  const bool is_implied = op.is(OpKind::Param, OpKind::Tensor, OpKind::Grid, OpKind::Constant);
  if (is_implied) return;
  if (op.is(OpKind::Yield)) return print_yield(op);
  mark_source(op.location);
  if (op.is(OpKind::For)) return print_for({&op});
  if (op.is(OpKind::If)) return print_if(op);
  const PyExpression expression = op.is(OpKind::Arrange) ? arrange(op) : compute(op);
  if (op.results.size() == 1) return define(op.result(), expression);
  const std::string targets =
      join(op.result_values(), ", ", [&](const Value* result) { return name_of(result); });
  if (!expression.text.empty()) line(cat(targets, targets.empty() ? "" : " = ", expression.text));
}

void PythonPrinter::define(const Value* value, const PyExpression& expression) {
  const Op* user = uses_.only(value);
  const bool may_move = !has_effect(value->op, kReads | kWrites | kPinned);
  const bool is_beside = user && user->parent == value->block();
  const bool is_slight = value->name.empty() && expression.text.size() <= kLongestInline;
  const bool is_view =
      value->op->is(OpKind::Arrange) && expression.text.find('(') == std::string::npos;
  if (is_view || (may_move && is_beside && (is_slight || user->is(OpKind::Yield)))) {
    return bind(value, expression);
  }
  assign(value, expression);
}

PyExpression PythonPrinter::arrange(const Op& op) {
  const Ints& dims = op.attributes.ints("dims");
  const Ints held = held_shape(op.operand(0));
  PyExpression tile = use(op.operand(0));
  if (held.empty()) return tile;
  Ints order = dims;
  std::erase(order, -1);
  Ints kept = order;
  std::ranges::sort(kept);
  if (kept.size() < held.size()) {
    Ints shape;
    for (const int64_t dim : kept) shape.push_back(held[dim]);
    tile = reshape(tile, shape);
    for (int64_t& dim : order) dim = std::ranges::find(kept, dim) - kept.begin();
  }
  if (!std::ranges::is_sorted(order)) tile = permute(tile, order);
  return order.empty() || order.size() == dims.size() ? tile : unsqueeze(tile, dims);
}

PyExpression PythonPrinter::broadcast(const PyExpression& value, const Ints& shape) {
  return call(library_ + ".broadcast_to", {value, py_tuple(shape)});
}

PyExpression PythonPrinter::permute(const PyExpression& tile, const Ints& order) {
  return call(library_ + ".permute", {tile, py_tuple(order)});
}

PyExpression PythonPrinter::reshape(const PyExpression& tile, const Ints& shape) {
  return call(library_ + ".reshape", {tile, py_tuple(shape)});
}

PyExpression PythonPrinter::unsqueeze(const PyExpression& tile, const Ints& dims) {
  const auto index = [](int64_t dim) { return dim < 0 ? "None" : ":"; };
  return {cat(tile.within(PyExpression::kAtom), "[", join(dims, ", ", index), "]")};
}

PyExpression PythonPrinter::range_of(ForOp loop) {
  PyExpressions bounds{use_weakly(loop.begin()), use_weakly(loop.end())};
  if (constant_int(loop.step()) != 1) bounds.push_back(use_weakly(loop.step()));
  return call("range", bounds);
}

void PythonPrinter::print_for(ForOp loop) {
  for (size_t i = 0; i < loop.carried_count(); ++i) {
    const Value* result = loop.op->result(i);
    if (result->name.empty()) variables_[result] = name_of(loop.carried(i));
    assign(result, use_whole(loop.initial(i)));
    bind(loop.carried(i), {name_of(result)});
  }
  const PyExpression index{name_of(loop.index())};
  if (!loop.is_while()) {
    return nest(cat("for ", index.text, " in ", range_of(loop).text, ":"),
                [&] { print_ops(loop.op->body()); });
  }
  assign(loop.index(), use(loop.begin()));
  const PyExpression has_trips = infix(index, "<", use_weakly(loop.end()));
  nest(cat("while ", infix(use(loop.carried(0)), "&", has_trips).text, ":"), [&] {
    print_ops(loop.op->body());
    assign(loop.index(), infix(index, "+", use_weakly(loop.step())));
  });
}

void PythonPrinter::print_if(const Op& op) {
  nest(cat("if ", use(op.operand(0)).text, ":"), [&] { print_ops(op.body(0)); });
  if (op.results.empty() && op.body(1).ops.size() == 1) return;
  nest("else:", [&] { print_ops(op.body(1)); });
}

// Carried values change all at once, so one is assigned alone only if no other still reads it.
void PythonPrinter::print_yield(const Op& op) {
  struct Change {
    std::string target;
    std::string value;
  };
  std::vector<Change> changes;
  for (size_t i = 0; i < op.operands.size(); ++i) {
    const Change change{name_of(op.parent->parent->result(i)), use_whole(op.operand(i)).text};
    if (change.target != change.value) changes.push_back(change);
  }
  const auto is_free = [&](const Change& change) {
    return std::ranges::none_of(changes, [&](const Change& other) {
      return &other != &change && mentions(other.value, change.target);
    });
  };
  for (auto next = changes.end();
       (next = std::ranges::find_if(changes, is_free)) != changes.end();) {
    line(cat(next->target, " = ", next->value));
    changes.erase(next);
  }
  if (changes.empty()) return;
  line(cat(join(changes, ", ", std::mem_fn(&Change::target)), " = ",
           join(changes, ", ", std::mem_fn(&Change::value))));
}

std::string PythonPrinter::require(std::string_view name) {
  const auto piece = std::ranges::find(prelude_.begin() + 1, prelude_.end(), name, name_in);
  TILE_CHECK(piece != prelude_.end(), "the prelude has no ", name);
  if (required_.insert(piece - prelude_.begin()).second) {
    for (size_t i = 1; i < prelude_.size(); ++i) {
      if (mentions(*piece, name_in(prelude_[i]))) require(name_in(prelude_[i]));
    }
  }
  return std::string(name);
}

PyExpression PythonPrinter::helper(std::string_view name, const PyExpressions& arguments) {
  return call(require(name), arguments);
}

void PythonPrinter::end_definition() {
  pending_mark_.clear();
  definitions_.push_back(std::exchange(lines_, {}));
}

SourceKernel::Param PythonPrinter::describe(const Value* param) {
  const Attributes& facts = param->op->attributes;
  SourceKernel::Param made{.name = name_of(param)};
  if (param->type.is_scalar()) {
    made.divisor = facts.integer("multiple_of", 1);
  } else if (!facts.flag("anywhere")) {
    made.is_tensor = true;
    made.divisor = facts.integer("align", bytes_of(param->dtype()));
    made.geometry = "(0,), (1,)";  // If nothing touches it.
    for (const Op* tensor : uses_.of(param)) {
      const auto strides = tensor->operands.end() - TensorOp(tensor->result()).rank();
      made.geometry = cat(host_tuple({tensor->operands.begin() + 1, strides}).text, ", ",
                          host_tuple({strides, tensor->operands.end()}).text);
    }
  }
  return made;
}

SourceKernel PythonPrinter::finish(const std::function<void()>& launcher_body) {
  SourceKernel kernel{.launcher = fresh_name("launch_" + function_.name)};
  std::vector<std::string> names;
  for (const Op* param : function_.params()) {
    kernel.params.push_back(describe(param->result()));
    names.push_back(kernel.params.back().name);
  }
  define_function(kernel.launcher, names, launcher_body);
  end_definition();
  for (const size_t piece : required_) kernel.definitions.emplace_back(prelude_[piece]);
  kernel.definitions.insert(kernel.definitions.end(), definitions_.begin(), definitions_.end());
  return kernel;
}

}  // namespace tile
