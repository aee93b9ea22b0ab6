#include "codegen/ir/builder.h"
#include "codegen/ir/text.h"
#include "csrc/bundle/fields.h"
#include "csrc/bundle/signature.h"

namespace tile {
namespace {

// What version 1 stored. A slot is a step of the plan's arithmetic. Buffers are numbered, the
// tensor arguments first. Dtypes and device types are PyTorch's codes.
namespace v1 {

using Slots = std::vector<int>;
struct Guard {
  int index = 0;
  Scalar value;
};
struct Geometry {
  Slots sizes, strides;
  int offset = 0;
};
struct Tensor {
  int buffer = 0;
  std::optional<Geometry> view;
};
struct Allocate {
  Geometry geometry;
  int32_t dtype = 0, device_type = 0, device_index = -1;
};
struct Number {
  int slot = 0;
  DType dtype = DType::F64;
};
struct Operand {
  std::variant<std::monostate, Tensor, Number, int64_t, Ints> value;
  bool is_optional = false;
};
struct Call {
  std::string name, overload;
  std::vector<Operand> operands;
};
struct Argument {
  int slot = 0, buffer = -1;  // With a buffer, the slot is an offset in bytes.
};
struct Launch {
  std::monostate executable;
  std::vector<Argument> arguments;
};
struct Plan {
  int tag = 0;
  size_t input_count = 0;
  std::vector<Guard> input_guards;
  ScalarProgram arithmetic;
  std::vector<Guard> guards;
  std::vector<std::variant<Allocate, Call, Launch>> steps;
  std::vector<Tensor> results;
  std::string nondeterministic;
};
struct Variant {
  int target = 0;
  std::vector<Bundle::Argument> example;
  Plan plan;
  std::vector<int> binaries;
};
struct Operator {
  std::string space, name, schema;
  std::vector<int> constants;
  std::string autocast;
  std::vector<Variant> variants;
};
struct Contents {
  std::vector<Bundle::Target> targets;
  std::vector<Binary> binaries;
  std::vector<Operator> operators;
};

}  // namespace v1
}  // namespace

// NOLINTBEGIN(bugprone-macro-parentheses)
#define STORED(Struct, ...)                        \
  template <>                                      \
  inline constexpr auto kFields<v1::Struct> = [] { \
    using T = v1::Struct;                          \
    return fields(__VA_ARGS__);                    \
  }()
// NOLINTEND(bugprone-macro-parentheses)
STORED(Guard, &T::index, &T::value);
STORED(Geometry, &T::sizes, &T::strides, &T::offset);
STORED(Tensor, &T::buffer, &T::view);
STORED(Allocate, &T::geometry, &T::dtype, &T::device_type, &T::device_index);
STORED(Number, &T::slot, &T::dtype);
STORED(Operand, &T::value, &T::is_optional);
STORED(Call, &T::name, &T::overload, &T::operands);
STORED(Argument, &T::slot, &T::buffer);
STORED(Launch, &T::executable, &T::arguments);
STORED(Plan, &T::tag, &T::input_count, &T::input_guards, &T::arithmetic, &T::guards, &T::steps,
       &T::results, &T::nondeterministic);
STORED(Variant, &T::target, &T::example, &T::plan, &T::binaries);
STORED(Operator, &T::space, &T::name, &T::schema, &T::constants, &T::autocast, &T::variants);
STORED(Contents, &T::targets, &T::binaries, &T::operators);
#undef STORED

namespace {

Value* at(const Values& values, int index, std::string_view of) {
  check_index(index, values.size(), of);
  require(values[index] != nullptr, "it computes with a tensor's rank, dtype or device");
  return values[index];
}

// A plan kept neither aliases nor the example's addresses and strides, which only tracing needs. So
// all buffers may alias, and those hints are 0.
class Migration {
 public:
  Migration(const Signature& signature, const v1::Variant& variant, bool is_cuda)
      : plan_(variant.plan) {
    require(variant.example.size() == signature.parameters.size(),
            "an example does not suit its schema");
    for (size_t i = 0; i < variant.example.size(); ++i) {
      add_argument(variant.example[i], signature.parameters[i], is_cuda);
    }
    check_bounds(plan_.arithmetic, inputs_.size());
    for (const ScalarProgram::Step& step : plan_.arithmetic.steps) slots_.push_back(scalar(step));
    for (const auto& [index, value] : plan_.input_guards) {
      check_index(index, inputs_.size(), "input");
      if (inputs_[index]) add_guard(inputs_[index], value);
    }
    for (const auto& [index, value] : plan_.guards) add_guard(slot(index), value);
    for (const auto& step : plan_.steps) std::visit([this](const auto& each) { add(each); }, step);
    const Values results = mapped(plan_.results, [&](const v1::Tensor& x) { return tensor(x); });
    builder_.create(OpKind::Return, results);
  }

  std::string text() const { return print(program_); }

 private:
  Op* add_buffer(OpKind kind, Values operands, int32_t code, bool is_cuda) {
    const TorchDType* dtype = find_torch_dtype(torch_dtype_name(code));
    require(dtype != nullptr, "no dtype is ", code);
    Op* op = builder_.create(kind, std::move(operands), {Type::tensor(dtype->stored)},
                             {{"dtype", std::string(dtype->name)},
                              {"device", is_cuda ? "cuda:0" : "cpu"},
                              {"alias", 0}});
    buffers_.push_back(op->result());
    return op;
  }

  void add_argument(const Bundle::Argument& example, const Signature::Parameter& parameter,
                    bool is_cuda) {
    if (const auto* given = std::get_if<Bundle::TensorArgument>(&example)) {
      Op* op = add_buffer(OpKind::TensorArgument, {}, given->dtype, is_cuda);
      Ints hints(1 + 2 * given->sizes.size());
      std::ranges::copy(given->sizes, hints.begin() + 1);
      op->attributes.set("hints", hints);
      inputs_.resize(inputs_.size() + 4);  // Its rank, dtype and device, which the op itself says.
      while (op->results.size() <= hints.size()) {
        inputs_.push_back(op->add_result(Type::scalar(DType::I64)));
      }
    } else if (std::holds_alternative<Scalar>(example) &&
               parameter.kind == Operator::Kind::Number) {
      const DType dtype = parameter.number_dtype();
      inputs_.push_back(
          builder_.value(OpKind::NumberArgument, {}, Type::scalar(dtype),
                         {{"value", to_attribute(std::get<Scalar>(example), dtype)}}));
    }
  }

  Value* scalar(const ScalarProgram::Step& step) {
    const Type type = Type::scalar(step.to);
    if (step.kind == OpKind::Constant) return builder_.constant(step.immediate, type);
    if (step.kind == OpKind::Param)
      return at(inputs_, static_cast<int>(step.immediate.bits), "input");
    const auto* first = step.operands.begin();
    return builder_.value(step.kind, slots({first, first + operand_count(step.kind)}), type);
  }

  void add_guard(Value* value, Scalar wanted) {
    builder_.create(OpKind::Guard, {value, builder_.constant(wanted, value->type)});
  }

  void add(const v1::Allocate& step) {
    add_buffer(OpKind::Allocate, sizes_and_strides(step.geometry), step.dtype,
               step.device_type != aoti_torch_device_type_cpu());
  }

  void add(const v1::Call& step) {
    Op* call =
        builder_.create(OpKind::Aten, {}, {}, {{"name", step.name}, {"overload", step.overload}});
    Builder inside(call->add_block());
    builder_ = Builder::before(call);
    for (const auto& [value, is_optional] : step.operands) {
      Op* op = inside.create(OpKind::Operand, {}, {}, {{"optional", int64_t{is_optional}}});
      if (const auto* each = std::get_if<v1::Tensor>(&value)) op->operands = {tensor(*each)};
      if (const auto* each = std::get_if<int64_t>(&value)) op->attributes.set("integer", *each);
      if (const auto* each = std::get_if<Ints>(&value)) op->attributes.set("integers", *each);
      if (const auto* each = std::get_if<v1::Number>(&value)) {
        op->operands = {slot(each->slot)};
        op->attributes.set("dtype", std::string(torch_name_of(each->dtype)));
      }
    }
    builder_ = Builder::after(call);
  }

  void add(const v1::Launch& step) {
    Values arguments;
    for (const auto [number, buffer] : step.arguments) {
      arguments.push_back(buffer == -1 ? slot(number) : view(buffer, {{}, {}, number}, "uint8"));
    }
    Op* op = builder_.create(OpKind::Launch, arguments, {}, {{"kernel", launches_++}});
    if (!plan_.nondeterministic.empty())
      op->attributes.set("nondeterministic", plan_.nondeterministic);
  }

  Value* tensor(const v1::Tensor& stored) {
    Value* buffer = at(buffers_, stored.buffer, "buffer");
    return stored.view ? view(stored.buffer, *stored.view, Strided{buffer}.dtype().name) : buffer;
  }

  Value* view(int buffer, const v1::Geometry& geometry, std::string_view dtype) {
    Values operands = sizes_and_strides(geometry);
    operands.insert(operands.begin(), {at(buffers_, buffer, "buffer"), slot(geometry.offset)});
    return builder_.value(OpKind::View, operands, Type::tensor(find_torch_dtype(dtype)->stored),
                          {{"dtype", std::string(dtype)}});
  }

  Values sizes_and_strides(const v1::Geometry& geometry) const {
    require(geometry.sizes.size() == geometry.strides.size(), "sizes and strides do not pair up");
    v1::Slots both = geometry.sizes;
    both.insert(both.end(), geometry.strides.begin(), geometry.strides.end());
    return slots(both);
  }

  Value* slot(int index) const { return at(slots_, index, "slot"); }

  Values slots(const v1::Slots& indices) const {
    return mapped(indices, [&](int index) { return slot(index); });
  }

  const v1::Plan& plan_;
  Program program_{"migrated"};
  Builder builder_{*program_.body};
  Values inputs_;
  Values slots_;
  Values buffers_;
  int64_t launches_ = 0;
};

}  // namespace

Bundle migrate_version_1(std::string_view contents) {
  auto old = decode<v1::Contents>(contents);
  Bundle bundle{std::move(old.targets), std::move(old.binaries), {}};
  for (const auto& [space, name, schema, constants, autocast, variants] : old.operators) {
    Bundle::Operator exported{space, name, schema, constants, autocast, {}};
    const Signature signature(exported);
    require(std::ranges::none_of(signature.parameters, &SchemaType::is_list),
            "the schema of an operator cannot be read");
    for (const v1::Variant& variant : variants) {
      check_index(variant.target, bundle.targets.size(), "target");
      const Migration migrated(signature, variant, bundle.targets[variant.target].is_cuda());
      exported.variants.push_back(
          {variant.target, variant.example, migrated.text(), variant.binaries, {}});
    }
    bundle.operators.push_back(std::move(exported));
  }
  return bundle;
}

}  // namespace tile
