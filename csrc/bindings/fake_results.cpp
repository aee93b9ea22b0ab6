#include "csrc/bindings/fake_results.h"

#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>

#include <algorithm>
#include <unordered_map>

#include "codegen/ir/rewrite.h"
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

class FakeRun {
 public:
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
    bind(x.sizes(), given.attr("shape"));
    bind(x.strides(), given.attr("stride")());
    return true;
  }

  // False if it is a guard that is broken.
  bool run(const Op& op, const nb::callable& allocate) {
    const auto is_known = [&](const Value* value) { return values_.contains(value); };
    if (!std::ranges::all_of(op.operands, is_known)) return true;
    const nb::list operands = all(op.operands);
    if (op.is(OpKind::Guard)) {
      if (op.operand(0)->dtype() != DType::Bool) return operands[0].equal(operands[1]);
      return is_true(operands[0]) == is_true(operands[1]);
    }
    if (op.results.empty() || is_argument(op.result())) return true;
    const Strided x{op.result()};
    if (op.is(OpKind::Allocate)) {
      values_[x.value] = allocate(all(x.sizes()), all(x.strides()), x.dtype().name, x.device());
    } else if (op.is(OpKind::View)) {
      values_[x.value] =
          operands[0].attr("as_strided")(all(x.sizes()), all(x.strides()), operands[1]);
    } else {
      values_[x.value] = scalar(op, operands);
    }
    return true;
  }

  nb::list all(const Values& values) const {
    nb::list found;
    for (const Value* value : values) found.append(values_.at(value));
    return found;
  }

 private:
  static nb::object scalar(const Op& op, const nb::list& operands) {
    const DType dtype = op.result()->dtype();
    if (op.is(OpKind::Constant))
      return to_python(to_scalar(op.attributes.get("value"), dtype), dtype);
    if (op.is(OpKind::Select)) return operands[is_true(operands[0]) ? 1 : 2];
    nb::object result = op.is(OpKind::Cast) ? operands[0] : function_for(op.kind)(*operands);
    if (dtype == DType::Bool) return result;
    if (op.operands.back()->dtype() == DType::Bool) result = nb::int_(is_true(result) ? 1 : 0);
    return function_of("torch", is_float(dtype) ? "sym_float" : "sym_int")(result);
  }

  std::unordered_map<const Value*, nb::object> values_;  // What depends on an address is absent.
};

}  // namespace

nb::object fake_results(Program program, const nb::list& arguments, const nb::callable& allocate) {
  // What only a launch needs might add guards to the graph that is being compiled.
  for (Op* op : program.body->snapshot()) {
    if (op->is(OpKind::Launch) || op->is(OpKind::Aten)) op->erase();
  }
  remove_dead_code(*program.body);
  FakeRun run;
  size_t place = 0;
  for (Value* argument : program.arguments()) {
    if (!run.take(argument, arguments[place++])) return nb::none();
  }
  for (const auto& op : program.body->ops) {
    if (!run.run(*op, allocate)) return nb::none();
  }
  return run.all(program.results());
}

}  // namespace tile
