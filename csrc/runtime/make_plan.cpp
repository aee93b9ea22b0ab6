#include "csrc/runtime/make_plan.h"

#include <unordered_map>
#include <utility>

#include "csrc/runtime/shim.h"

namespace tile {
namespace {

int32_t code_of(std::string_view dtype) {
  if (const auto code = torch_dtype_code(dtype)) return *code;
  TILE_FAIL("PyTorch has no dtype ", dtype);
}

// From each step to the allocations that no later one uses.
std::unordered_multimap<const Op*, Value*> find_last_uses(const Program& program) {
  std::unordered_map<Value*, const Op*> users;
  Values buffers;
  walk(*program.body, [&](Op* op) {
    for (Value* operand : op->operands) {
      if (!is_tensor(operand)) continue;
      Value* buffer = Strided{operand}.buffer();
      if (users.insert_or_assign(buffer, program.body->ancestor_of(op)).second) {
        buffers.push_back(buffer);
      }
    }
  });
  std::unordered_multimap<const Op*, Value*> last_uses;
  for (Value* buffer : buffers) {
    if (!is_argument(buffer)) last_uses.emplace(users.at(buffer), buffer);
  }
  return last_uses;
}

class Planner {
 public:
  explicit Planner(const Program& program) : program_(program) {
    for (Value* argument : program.arguments()) add_argument(argument);
    for (const Op* op : find_all(*program.body, OpKind::Guard)) {
      const Scalar value = value_of(op->operand(1)->op);
      if (is_argument(op->operand(0))) {
        plan.input_guards.push_back({inputs_.at(op->operand(0)), value});
      } else {
        plan.guards.push_back({slot(op->operand(0)), value});
      }
    }
    for (const Op* op : find_all(*program.body, OpKind::GuardApart)) add_ranges(*op);
  }

  void add_steps(Executables executables) {
    const auto last_uses = find_last_uses(program_);
    Values dead;
    for (const auto& op : program_.body->ops) {
      if (op->is(OpKind::Allocate)) {
        for (Value* each : std::exchange(dead, {})) {
          plan.steps.emplace_back(Plan::Free{buffers_.at(each)});
        }
        add_allocation({op->result()});
      }
      if (op->is(OpKind::Aten)) add_call(*op);
      if (op->is(OpKind::Launch)) add_launch(*op, executables);
      const auto [first, last] = last_uses.equal_range(op.get());
      for (auto each = first; each != last; ++each) dead.push_back(each->second);
    }
    for (Value* result : program_.results()) {
      TILE_CHECK(is_tensor(result), "a plan cannot return a number");
      if (!is_argument(result)) plan.results.push_back(tensor({result}));
    }
  }

  Plan plan;

 private:
  // The inputs are those of Invocation::add_tensor, in its order.
  void add_argument(Value* argument) {
    const auto next = [&] { return static_cast<int>(plan.input_count++); };
    if (is_tensor(argument)) {
      const Strided x{argument};
      const auto [device_type, device_index] = parse_device(x.device());
      for (const int64_t fact :
           Ints{std::ssize(x.sizes()), code_of(x.dtype().name), device_type, device_index}) {
        plan.input_guards.push_back({next(), {fact}});
      }
      buffers_.emplace(argument, buffers_.size());
    }
    for (const Value* number : argument->op->result_values()) {
      if (!is_tensor(number)) inputs_[number] = next();
    }
  }

  void add_ranges(const Op& op) {
    const Ints& aliases = op.attributes.ints("aliases");
    const Ints& writable = op.attributes.ints("writable");
    for (size_t i = 0; i < aliases.size(); ++i) {
      plan.ranges.push_back({slot(op.operand(i)), slot(op.operand(aliases.size() + i)),
                             static_cast<int>(aliases[i]), writable[i] != 0});
    }
  }

  void add_allocation(Strided x) {
    const auto [device_type, device_index] = parse_device(x.device());
    plan.steps.emplace_back(Plan::Allocate{slots(x.sizes()), slots(x.strides()),
                                           code_of(x.dtype().name), device_type, device_index});
    buffers_.emplace(x.value, buffers_.size());
  }

  void add_call(const Op& op) {
    Plan::Call call{op.attributes.text("name"), op.attributes.text("overload"), {}};
    for (const auto& each : op.body().ops) {
      call.operands.push_back({operand(*each), each->attributes.flag("optional")});
    }
    plan.steps.emplace_back(std::move(call));
  }

  decltype(Plan::Operand::value) operand(const Op& op) {
    const Attributes& given = op.attributes;
    if (!op.operands.empty()) {
      if (is_tensor(op.operand(0))) return tensor({op.operand(0)});
      return Plan::Number{slot(op.operand(0)), find_torch_dtype(given.text("dtype"))->stored};
    }
    if (given.has("dtype")) return code_of(given.text("dtype"));
    if (given.has("integers")) return given.ints("integers");
    if (given.has("integer")) return given.integer("integer");
    if (given.has("boolean")) return given.integer("boolean");
    return {};
  }

  void add_launch(const Op& op, Executables executables) {
    const auto& executable = executables[op.attributes.integer("kernel")];
    const auto* last = plan.steps.empty() ? nullptr : std::get_if<Plan::Launch>(&plan.steps.back());
    if (!(op.attributes.flag("merged") && last && last->executable == executable)) {
      plan.steps.emplace_back(Plan::Launch{executable, {}, 0});
    }
    auto& launch = std::get<Plan::Launch>(plan.steps.back());
    ++launch.count;
    for (Value* value : op.operands) {
      launch.arguments.push_back(is_tensor(value) ? pointer({value}) : Plan::Argument{slot(value)});
    }
    if (plan.nondeterministic.empty() && op.attributes.has("nondeterministic")) {
      plan.nondeterministic = op.attributes.text("nondeterministic");
    }
  }

  Plan::Argument pointer(Strided x) {
    const auto constant = [&](uint64_t bits) {
      return plan.program.constant({static_cast<int64_t>(bits)}, DType::I64);
    };
    const uint64_t bytes = x.dtype().bytes;
    const auto known = x.is_view() ? constant_int(x.offset()) : 0;
    return {known ? constant(*known * bytes)
                  : plan.program.apply(OpKind::Mul, DType::I64,
                                       std::array{slot(x.offset()), constant(bytes)}),
            buffers_.at(x.buffer())};
  }

  Plan::Tensor tensor(Strided x) {
    Plan::Tensor made{buffers_.at(x.buffer()), std::nullopt};
    if (x.is_view()) made.view = {slots(x.sizes()), slots(x.strides()), slot(x.offset())};
    return made;
  }

  Plan::Slot slot(Value* value) {
    return plan.program.add(value, slots_, [&](const Value* input) { return inputs_.at(input); });
  }

  std::vector<Plan::Slot> slots(const Values& values) {
    return mapped(values, [&](Value* value) { return slot(value); });
  }

  const Program& program_;
  std::unordered_map<const Value*, int> inputs_;
  std::unordered_map<const Value*, int> buffers_;
  ScalarProgram::Slots slots_;
};

}  // namespace

Plan make_plan(const Program& program, Executables executables) {
  Planner planner(program);
  planner.add_steps(executables);
  return std::move(planner.plan);
}

Plan make_plan_of_guards(const Program& program) { return std::move(Planner(program).plan); }

}  // namespace tile
