#include "codegen/gradient/host/launcher.h"

#include "codegen/analysis/dependence.h"
#include "codegen/gradient/nest/tidy.h"
#include "codegen/ir/post_order.h"
#include "codegen/ir/verify.h"
#include "codegen/program/launch_editor.h"
#include "codegen/trace/host/facts.h"

namespace tile::gradient {
namespace {

using enum OpKind;
using host::Symbol, host::Symbols;

// Whether the size and the stride of each dimension pass a test, which sees the densest first.
bool all_by_stride(const Symbols& sizes, const Symbols& strides,
                   const std::function<Symbol(const Symbol&, const Symbol&)>& holds) {
  Ints order = ascending(std::ssize(sizes));
  std::ranges::stable_sort(
      order, {}, [&](int64_t dim) { return std::pair(strides[dim].hint().as_int(), -dim); });
  Symbol all{Scalar::of_int(1), DType::Bool};
  Symbol is_empty{Scalar::of_int(0), DType::Bool};
  for (const int64_t dim : order) {
    all = all & (holds(sizes[dim], strides[dim]) | (sizes[dim] == 1));
    is_empty = is_empty | (sizes[dim] == 0);
  }
  return static_cast<bool>(all | is_empty);
}

void check_is_computed(const Op* op) {
  TILE_CHECK(op->is(Constant) || is_elementwise(op->kind),
             "an input of the forward pass is missing");
}

}  // namespace

bool overlaps_itself(const Symbols& sizes, const Symbols& strides) {
  Symbol reach = 0;
  return !all_by_stride(sizes, strides, [&](const Symbol& size, const Symbol& stride) {
    return stride > std::exchange(reach, reach + (size - 1) * stride);
  });
}

bool is_dense(const Symbols& sizes, const Symbols& strides) {
  Symbol before = 1;
  return all_by_stride(sizes, strides, [&](const Symbol& size, const Symbol& stride) {
    return stride == std::exchange(before, before * size);
  });
}

Values used_tensors(const Kernel& kernel) {
  const Uses uses(*kernel.function.body);
  return filtered(
      mapped(find_all(*kernel.function.body, Tensor), [](const Op* op) { return op->result(); }),
      [&](const Value* tensor) { return !uses.of(tensor).empty(); });
}

Symbol Launcher::number(Value* old) {
  in_post_order(
      old, [&](const Value* x) { return map_.has(x); },
      [&](const Value* x) {
        const Op* op = x->op;
        check_is_computed(op);
        map_.set(x, op->is(Constant) ? host_.constant(value_of(op), x->dtype())
                                     : host_.apply(op->kind, x->dtype(), map_(op->operands)));
      });
  return {host_, map_(old)};
}

host::Tensor Launcher::view_of(Value* old, const host::Tensor& buffer) {
  const Strided tensor{old};
  if (!tensor.is_view()) return buffer;
  Values operands{buffer.buffer(), (buffer.start() + number(tensor.offset())).value_in(host_)};
  for (const Values& some : {tensor.sizes(), tensor.strides()}) {
    for (Value* each : some) operands.push_back(number(each).value_in(host_));
  }
  // A gradient may be kept in a wider dtype.
  const bool is_own = &tensor.dtype() == &Strided{tensor.buffer()}.dtype();
  Attributes attributes = old->op->attributes;
  if (is_own) attributes.set("dtype", std::string(buffer.dtype().name));
  return {
      {host_.steps().value(View, operands, is_own ? buffer.value->type : old->type, attributes)},
      &host_};
}

host::Tensor Launcher::allocate(const Symbols& sizes, const Symbols& strides, DType dtype,
                                const std::string& device) {
  return tracer_.allocate_strided(sizes, strides, std::string(torch_name_of(dtype)), device);
}

host::Tensor Launcher::allocate_like(Value* old) {
  const Strided tensor{old};
  return tracer_.allocate_strided(numbers(tensor.sizes()), numbers(tensor.strides()),
                                  std::string(tensor.dtype().name), tensor.device());
}

host::Tensor Launcher::with_strides(const host::Tensor& tensor, const Symbols& strides) {
  const Symbols sizes = tensor.shape();
  const Symbols own = tensor.stride();
  const auto agrees = [&](int64_t dim) {
    return static_cast<bool>(own[dim] == strides[dim]) || static_cast<bool>(sizes[dim] <= 1);
  };
  if (std::ranges::all_of(ascending(std::ssize(sizes)), agrees)) return tensor;
  const host::Tensor made =
      tracer_.allocate_strided(sizes, strides, std::string(tensor.dtype().name), tensor.device());
  copy(made, tensor);
  return made;
}

host::Tensor Launcher::snapshot(Value* buffer) {
  const host::Tensor made = allocate_like(buffer);
  copy(made, tensor(buffer));
  return made;
}

void Launcher::restride(Kernel& kernel, Value* tensor, const Symbols& strides) {
  const TensorOp own(tensor);
  Values operands = own.op->operands;
  for (int dim = 0; dim < own.rank(); ++dim) {
    const Symbol stride = strides[dim].simplest();
    if (constant_int(own.size(dim)) == 1 || are_identical(stride, on_host(kernel, own.stride(dim))))
      continue;
    const DType dtype = host::param_dtype(stride);
    operands[1 + own.rank() + dim] =
        stride.builder() ? kernel.add_param(Type::scalar(dtype), {.direct = stride.value_in(host_)},
                                            host::param_facts(stride))
                         : kernel.top().integer(stride.hint().as_int(), dtype);
  }
  own.op->operands = operands;
  own.op->move_before(grid_loops(kernel.function).at(0));
}

void Launcher::copy(const host::Tensor& to, const host::Tensor& from) {
  tracer_.call("aten::copy_", "",
               {{to, {{"written", 1}}}, {from, {}}, {std::nullopt, {{"boolean", 0}}}});
}

void Launcher::zero(const host::Tensor& tensor) {
  tracer_.call("aten::zero_", "", {{tensor, {{"written", 1}}}});
}

void Launcher::repeat_call(const Op* aten) {
  const auto operands = mapped(aten->body().snapshot(), [&](const Op* operand) {
    std::optional<host::Operand> value;
    for (Value* x : operand->operands) value = this->operand(x);
    return std::pair(value, operand->attributes);
  });
  tracer_.call(aten->attributes.text("name"), aten->attributes.text("overload"), operands);
}

Symbol Launcher::on_host(const Kernel& kernel, const Value* integer) {
  return tile::on_host(host_, integer, kernel.block_sizes, [&](const Op* param) {
    return number(kernel.binding_of(param->result())).value_in(host_);
  });
}

host::Tensor Launcher::allocate_for(const Kernel& kernel, const Value* tensor,
                                    const std::string& device) {
  const TensorOp own(tensor);
  const Ints dims = ascending(own.rank());
  return allocate(mapped(dims, [&](int64_t dim) { return on_host(kernel, own.size(dim)); }),
                  mapped(dims, [&](int64_t dim) { return on_host(kernel, own.stride(dim)); }),
                  own.dtype(), device);
}

void Launcher::launch(Kernel kernel, const Tensors& tensors) {
  Function& function = kernel.function;
  tidy(function);
  close_grid(function);
  remove_dead_code(*function.body);
  const Uses uses(*function.body);
  const Ops params = function.params();
  std::vector<host::Operand> arguments;
  Ops unused;
  for (Op* param : params) {
    const Ops& users = uses.of(param->result());
    if (users.empty()) {
      unused.push_back(param);
    } else if (param->result()->type.kind != TypeKind::Pointer) {
      arguments.emplace_back(number(kernel.binding_of(param->result())));
    } else {
      const host::Tensor tensor = tensors(kernel.binding_of(param->result()));
      param->attributes = host::pointer_facts(tensor);
      for (Op* view : users)
        view->attributes = host::is_wide(tensor) ? Attributes{{"wide", 1}} : Attributes{};
      arguments.emplace_back(tensor);
    }
  }
  for (Op* param : unused) param->erase();
  verify(function);
  tracer_.launch(std::move(function), arguments);
}

}  // namespace tile::gradient
