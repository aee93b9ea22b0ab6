#include "codegen/gradient/host/aten_kernels.h"

#include "codegen/gradient/nest/indexed.h"
#include "codegen/gradient/sums/whole_tensors.h"
#include "codegen/ir/pointwise.h"
#include "codegen/program/new_buffers.h"
#include "codegen/trace/host/facts.h"

namespace tile::gradient {
namespace {

using enum OpKind;

std::string name_of_call(const Op* aten) {
  const std::string& name = aten->attributes.text("name");
  return name.substr(name.rfind(':') + 1);
}

Value* number_of(Kernel& kernel, Value* host) {
  if (!is_constant(host)) return kernel.add_param(host->type, {Binding::Forward, host});
  const bool is_narrow =
      host->dtype() == DType::I64 && std::abs(*constant_int(host)) < host::kNarrowLimit;
  return kernel.top().constant(value_of(host->op),
                               is_narrow ? Type::scalar(DType::I32) : host->type);
}

// Its dimensions are those that `places` gives, or new ones of size 1 where that has -1.
Value* tensor_of(Kernel& kernel, Value* host, Binding binding, std::optional<Ints> places = {}) {
  const Strided tensor{host};
  const auto numbers = [&](const Values& all) {
    return mapped(places ? *places : ascending(std::ssize(all)), [&](int64_t dim) {
      return dim < 0 ? kernel.top().integer(1) : number_of(kernel, all[dim]);
    });
  };
  const Values sizes = numbers(tensor.sizes());
  const int64_t alias = binding.role == Binding::Forward
                            ? tensor.buffer()->op->attributes.integer("alias")
                            : unused_alias(*kernel.function.body);
  return kernel.add_tensor(host->dtype(), sizes, numbers(tensor.strides()), binding,
                           host->name.empty() ? "x" : host->name, alias);
}

Value* tensor_of(Kernel& kernel, Value* host, std::optional<Ints> places = {}) {
  return tensor_of(kernel, host, {Binding::Forward, host}, std::move(places));
}

Tiling tiling_of(Kernel& kernel, host::HostBuilder& host, Value* like, const Value* tensor) {
  const Values sizes = mapped(ascending(TensorOp(tensor).rank()),
                              [&](int64_t dim) { return TensorOp(tensor).size(dim); });
  return {kernel, sizes, mapped(Strided{like}.sizes(), [&](const Value* size) {
            const int64_t hint = host.hint(size).as_int();
            return is_constant(size) ? hint : host::size_class(hint);
          })};
}

// Each element adds its share to the result, so that no loop is needed.
void reduce(Kernel& kernel, host::HostBuilder& host, const Op* aten) {
  Value* from = read_by(aten).at(0);
  const Ops operands = aten->body().snapshot();
  const Ints& dims = operands.at(1)->attributes.ints("integers");
  const bool keeps_dims = operands.at(2)->attributes.integer("boolean") != 0;
  int64_t next = 0;
  const Ints places =
      mapped(ascending(std::ssize(Strided{from}.sizes())), [&](int64_t dim) -> int64_t {
        if (!contains(dims, dim)) return next++;
        next += keeps_dims ? 1 : 0;
        return -1;
      });
  Value* source = tensor_of(kernel, from);
  Value* result = tensor_of(kernel, written_by(aten), places);
  const Tiling tiling = tiling_of(kernel, host, from, source);
  Builder b = tiling.builder();
  Expr share = Expr{&b, tiling.load(b, source)}.to(wide(result->dtype()));
  if (name_of_call(aten) == "mean") {
    for (const int64_t dim : dims)
      share = share / Expr{&b, TensorOp(source).size(dim)}.to(share.dtype());
  }
  make_atomic(indexed(tiling.store(b, result, share.to(result->dtype()).value)), "add");
}

}  // namespace

Value* written_by(const Op* aten) {
  return find_all(aten->body(),
                  [](const Op* operand) { return operand->attributes.flag("written"); })
      .at(0)
      ->operand(0);
}

Values read_by(const Op* aten) {
  Values found;
  for (const Op* operand : aten->body().snapshot()) {
    if (!operand->attributes.flag("written") && !operand->operands.empty())
      found.push_back(operand->operand(0));
  }
  return found;
}

Kernel kernel_like(host::HostBuilder& host, const Op* aten) {
  const std::string name = name_of_call(aten);
  Kernel kernel;
  kernel.function.name = name;
  if (name == "amax" || name == "amin")
    throw host::Untraceable(cat("the gradient of its ", name, " is PyTorch's"));
  if (name == "sum" || name == "mean") {
    reduce(kernel, host, aten);
    return kernel;
  }
  Value* result = tensor_of(kernel, written_by(aten));
  const Values given = mapped(read_by(aten), [&](Value* x) {
    return is_tensor(x) ? tensor_of(kernel, x) : number_of(kernel, x);
  });
  const Tiling tiling = tiling_of(kernel, host, written_by(aten), result);
  Builder b = tiling.builder();
  const Type type = Type::tile(wide(result->dtype()), tiling.shape());
  const Values operands = mapped(given, [&](Value* x) {
    return b.cast(x->defined_by(Tensor) ? tiling.load(b, x) : x, type.dtype);
  });
  Value* value = filled(b, type, 0);
  if (name == "copy_" || name == "fill_") {
    value = b.add(value, operands.at(0));
  } else if (!name.ends_with('_')) {
    value = find_pointwise(name, operands.size()).build(b, operands);
  }
  tiling.store(b, result, b.cast(value, result->dtype()));
  return kernel;
}

Kernel seed_kernel(host::HostBuilder& host, Value* result, int64_t number) {
  Kernel kernel;
  kernel.function.name = "result";
  Value* given = tensor_of(kernel, result, {Binding::Given, result, number});
  Value* gradient = tensor_of(kernel, result, {Binding::Gradient, result});
  const Tiling tiling = tiling_of(kernel, host, result, gradient);
  Builder b = tiling.builder();
  tiling.store(b, gradient, b.cast(tiling.load(b, given), wide(given->dtype())))
      ->attributes.set("adds", 1);
  return kernel;
}

}  // namespace tile::gradient
