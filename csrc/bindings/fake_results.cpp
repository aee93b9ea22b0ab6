#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>

#include <unordered_map>

#include "codegen/ir/post_order.h"
#include "csrc/bindings/bindings.h"

namespace nb = nanobind;

namespace tile {
namespace {

nb::object function_of(const char* module, const std::string& name) {
  return nb::module_::import_(module).attr(name.c_str());
}

// The function of Python that computes the op on plain and symbolic numbers alike.
nb::object function_for(OpKind kind) {
  const std::string name(kind == OpKind::Div   ? "truediv"
                         : kind == OpKind::Shr ? "rshift"
                                               : name_of(kind));
  if (kind == OpKind::Min || kind == OpKind::Max) return function_of("torch", "sym_" + name);
  if (has_trait(kind, kFloatOnly)) return function_of("math", name);
  return function_of("operator", cat("__", name, "__"));
}

bool is_true(nb::handle value) { return static_cast<bool>(nb::bool_(value)); }

// It computes a value only once that is needed. Arithmetic may raise unless the guards before it
// hold, and on symbolic sizes it adds guards to the graph that is being compiled.
class FakeRun {
 public:
  explicit FakeRun(nb::callable allocate) : allocate_(std::move(allocate)) {}

  bool take(Value* argument, nb::handle given) {
    values_[argument] = nb::borrow(given);
    if (!is_tensor(argument)) return true;
    const Strided x{argument};
    const auto bind = [&](const Values& numbers, const nb::object& from) {
      for (size_t i = 0; i < numbers.size(); ++i) values_[numbers[i]] = from[i];
    };
    if (nb::cast<size_t>(given.attr("ndim")) != x.sizes().size() ||
        !given.attr("dtype").is(function_of("torch", std::string(x.dtype().name)))) {
      return false;
    }
    values_[x.buffer_address()] = nb::none();
    bind(x.sizes(), given.attr("shape"));
    bind(x.strides(), given.attr("stride")());
    return true;
  }

  bool holds(const Op& guard) {
    const nb::list sides = all(guard.operands);
    if (sides[0].is_none()) return true;
    if (guard.operand(0)->dtype() != DType::Bool) return sides[0].equal(sides[1]);
    return is_true(sides[0]) == is_true(sides[1]);
  }

  nb::list all(const Values& values) {
    const auto is_known = [&](const Value* value) { return values_.contains(value); };
    nb::list found;
    for (Value* value : values) {
      in_post_order(value, is_known, [&](Value* each) { values_[each] = compute(*each->op); });
      found.append(values_.at(value));
    }
    return found;
  }

 private:
  nb::object compute(const Op& op) {
    const nb::list operands = all(op.operands);
    for (const nb::handle operand : operands) {
      if (operand.is_none()) return nb::none();
    }
    if (!is_tensor(op.result())) return scalar(op, operands);
    const Strided x{op.result()};
    if (!x.is_view())
      return allocate_(all(x.sizes()), all(x.strides()), x.dtype().name, x.device());
    return operands[0].attr("as_strided")(all(x.sizes()), all(x.strides()), operands[1]);
  }

  static nb::object scalar(const Op& op, const nb::list& operands) {
    const DType dtype = op.result()->dtype();
    if (op.is(OpKind::Constant)) return to_python(value_of(&op), dtype);
    if (op.is(OpKind::Select)) return operands[is_true(operands[0]) ? 1 : 2];
    nb::object result = op.is(OpKind::Cast) ? operands[0] : function_for(op.kind)(*operands);
    if (dtype == DType::Bool) return result;
    if (op.operands.back()->dtype() == DType::Bool) result = nb::int_(is_true(result) ? 1 : 0);
    return function_of("torch", is_float(dtype) ? "sym_float" : "sym_int")(result);
  }

  nb::callable allocate_;
  std::unordered_map<const Value*, nb::object> values_;  // None for what depends on an address.
};

}  // namespace

nb::object fake_results(const Program& program, const nb::list& arguments,
                        const nb::callable& allocate) {
  FakeRun run(allocate);
  size_t place = 0;
  for (Value* argument : program.arguments()) {
    if (!run.take(argument, arguments[place++])) return nb::none();
  }
  for (const Op* guard : find_all(*program.body, OpKind::Guard)) {
    if (!run.holds(*guard)) return nb::none();
  }
  return run.all(program.results());
}

}  // namespace tile
