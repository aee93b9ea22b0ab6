#include "codegen/trace/host/tracer.h"

#include <algorithm>

#include "codegen/analysis/buffers.h"
#include "codegen/analysis/determinism.h"
#include "codegen/ir/names.h"
#include "codegen/ir/rewrite.h"
#include "codegen/ir/variants.h"
#include "codegen/ir/verify.h"
#include "codegen/support/address_ranges.h"

namespace tile::host {
namespace {

// Up to so many tensors, a guard on each pair is quicker than sorting their addresses.
constexpr size_t kMostPaired = 16;

Symbol end_of(const Tensor& x) {
  const Symbol bytes = (x.last_offset() + 1) * x.dtype().bytes;
  return x.address() + bytes;
}

bool overlap(const Tensor& a, const Tensor& b) {
  const auto begins_before_end = [](const Tensor& x, const Tensor& of) {
    const Symbol end = end_of(of);
    return x.address() < end;
  };
  const Symbol first = begins_before_end(a, b);
  return static_cast<bool>(first & begins_before_end(b, a));
}

}  // namespace

HostTracer::HostTracer(std::string name, Generality generality, Aliases aliases)
    : aliases_(std::move(aliases)) {
  program_.name = Names::identifier(std::move(name));
  if (program_.name.empty()) program_.name = "call";
  if (generality != Generality::Exact) {
    program_.attributes.set("generality", static_cast<int64_t>(generality));
  }
}

Symbol HostTracer::add_number(const Symbol& example, bool may_vary) {
  ++arguments_;
  const Op* op = builder_.add_argument(OpKind::NumberArgument, {Type::scalar(example.dtype())},
                                       {{"value", to_attribute(example.hint(), example.dtype())}});
  if (!may_vary) builder_.guard(op->result());
  return {builder_, op->result()};
}

Symbol HostTracer::add_size(int64_t example) {
  const Symbol size = add_number(example, true);
  builder_.take_as_size(size.value_in(builder_));
  return size;
}

Tensor HostTracer::add_tensor(const std::string& dtype, const std::string& device, int64_t address,
                              const Ints& geometry, const std::vector<bool>& may_vary) {
  const int64_t place = arguments_++;
  Attributes attributes =
      buffer_attributes(dtype, device, aliases_.contains(place) ? aliases_.at(place) : place);
  Ints hints{address};
  hints.insert(hints.end(), geometry.begin(), geometry.end());
  std::vector types(1 + hints.size(), Type::scalar(DType::I64));
  types[0] = Type::tensor(dtype_named(dtype).stored);
  attributes.set("hints", std::move(hints));
  const Op* op = builder_.add_argument(OpKind::TensorArgument, types, std::move(attributes));
  for (size_t i = 0; i < geometry.size(); ++i) {
    if (!may_vary.at(i)) builder_.guard(op->result(2 + i));
  }
  const Tensor tensor{{op->result()}, &builder_};
  // Code always depends on which dimensions are contiguous.
  for (const Symbol& stride : tensor.stride()) (stride == 1).specialize();
  return tensor;
}

Tensor HostTracer::allocate(const Symbols& sizes, const std::string& dtype,
                            const std::string& device, const std::optional<Tensor>& like) {
  Symbols strides = like && !is_contiguous(*like) ? dense_strides(*like) : Symbols();
  for (const Symbol& size : sizes) {
    if (size.dtype() != DType::I64) throw Untraceable("a size is not an int");
    require(size >= 0);
  }
  if (strides.empty()) strides = contiguous_strides(sizes);
  return allocate_strided(sizes, strides, dtype, device);
}

Tensor HostTracer::allocate_strided(const Symbols& sizes, const Symbols& strides,
                                    const std::string& dtype, const std::string& device) {
  std::vector<Operand> geometry(sizes.begin(), sizes.end());
  geometry.insert(geometry.end(), strides.begin(), strides.end());
  const Attributes attributes = buffer_attributes(dtype, device, -1 - std::ssize(alias_numbers_));
  return {{builder_.steps().value(OpKind::Allocate, values_of(geometry),
                                  Type::tensor(dtype_named(dtype).stored), attributes)},
          &builder_};
}

void HostTracer::call(const std::string& name, const std::string& overload,
                      const std::vector<std::pair<std::optional<Operand>, Attributes>>& operands) {
  std::vector<Values> values;
  for (const auto& [operand, attributes] : operands) {
    if (const auto* tensor = operand ? std::get_if<Tensor>(&*operand) : nullptr) {
      require_own_dtype(*tensor);
    } else if (operand && !attributes.text("dtype").starts_with("float")) {
      // Such an int arrives as the nearest float.
      if (is_float(std::get<Symbol>(*operand).dtype())) throw Untraceable(kPasses64Bits);
    }
    values.push_back(operand ? values_of({*operand}) : Values());
  }
  Op* op = builder_.steps().create(OpKind::Aten, {}, {}, {{"name", name}, {"overload", overload}});
  Builder inside(op->add_block());
  for (size_t i = 0; i < operands.size(); ++i) {
    inside.create(OpKind::Operand, values[i], {}, operands[i].second);
  }
}

void HostTracer::launch(Function kernel, const std::vector<Operand>& arguments) {
  Op* op = builder_.steps().create(OpKind::Launch, values_of(arguments), {},
                                   {{"kernel", std::ssize(program_.kernels)}});
  if (std::string cause = describe_nondeterminism(kernel); !cause.empty()) {
    op->attributes.set("nondeterministic", std::move(cause));
  }
  program_.kernels.push_back(std::move(kernel));
}

Aliases HostTracer::find_aliases() {
  const Values arguments = program_.arguments();
  const BufferUses uses(program_);
  Ints first = numbers_below(std::ssize(arguments));
  const Ints places = filtered(first, [&](int64_t i) { return is_tensor(arguments[i]); });
  const Ints written =
      mapped(places, [&](int64_t i) -> int64_t { return uses.is_written(arguments[i]); });
  const Join join = [&](int64_t i, int64_t j) {
    const auto [low, high] = std::minmax({first[i], first[j]});
    if (low != high) std::ranges::replace(first, high, low);
  };
  if (places.size() <= kMostPaired) {
    guard_each_pair(places, written, join);
  } else if (contains(written, 1)) {
    Op* guard = guard_all_at_once(places, written, join);
    guard->attributes.set("aliases", mapped(places, [&](int64_t i) { return first[i]; }));
  }
  Aliases found;
  for (int64_t i = 0; i < std::ssize(first); ++i) {
    if (first[i] != i) found[i] = first[i];
  }
  return found;
}

void HostTracer::guard_each_pair(const Ints& places, const Ints& written, const Join& join) {
  const Values arguments = program_.arguments();
  for (size_t i = 0; i < places.size(); ++i) {
    for (size_t j = i + 1; j < places.size(); ++j) {
      const Tensor a{{arguments[places[i]]}, &builder_};
      const Tensor b{{arguments[places[j]]}, &builder_};
      const bool matters = a.device() == b.device() && written[i] + written[j] > 0;
      if (matters && overlap(a, b)) join(places[i], places[j]);
    }
  }
}

// Code for tensors that may overlap is also right if they do not, so that is not guarded.
Op* HostTracer::guard_all_at_once(const Ints& places, const Ints& written, const Join& join) {
  const Values arguments = program_.arguments();
  Values bounds(2 * places.size());
  std::vector<AddressRange> ranges;
  for (size_t i = 0; i < places.size(); ++i) {
    const Tensor x{{arguments[places[i]]}, &builder_};
    const Symbol begin = x.address();
    const Symbol end = end_of(x);
    bounds[i] = begin.value_in(builder_);
    bounds[places.size() + i] = end.value_in(builder_);
    ranges.push_back(
        {begin.hint().as_int(), end.hint().as_int(), static_cast<int>(places[i]), written[i] != 0});
  }
  for_each_overlap(ranges, join);
  return builder_.steps().create(OpKind::GuardApart, std::move(bounds), {},
                                 {{"writable", written}});
}

Program HostTracer::finish(const std::vector<Operand>& results) {
  program_.body->last()->operands = values_of(results);
  builder_.resolve_steps();
  Program finished = clone_host(program_);
  finished.kernels = std::move(program_.kernels);
  merge_variants(finished);
  remove_dead_code(*finished.body);
  verify_host(finished);
  return finished;
}

Values HostTracer::values_of(const std::vector<Operand>& operands) {
  return mapped(operands, [&](const Operand& operand) {
    const auto* tensor = std::get_if<Tensor>(&operand);
    if (tensor && tensor->builder != &builder_)
      throw Untraceable("a tensor comes from another call");
    return tensor ? tensor->value : std::get<Symbol>(operand).value_in(builder_);
  });
}

Attributes HostTracer::buffer_attributes(const std::string& dtype, const std::string& device,
                                         int64_t owner) {
  const int64_t alias = alias_numbers_.try_emplace(owner, alias_numbers_.size()).first->second;
  return {{"dtype", dtype}, {"device", device}, {"alias", alias}};
}

void require_own_dtype(const Tensor& x) {
  if (&x.dtype() != &Strided{x.buffer()}.dtype()) {
    throw Untraceable("a view with another dtype is used outside the device loops");
  }
}

}  // namespace tile::host
