// The host's part of a backward pass: the steps in reverse, and a gradient for each buffer.
#include <map>

#include "codegen/analysis/axes.h"
#include "codegen/gradient/derivative.h"
#include "codegen/gradient/host/aten_kernels.h"
#include "codegen/gradient/host/launcher.h"
#include "codegen/gradient/reverse/activity.h"
#include "codegen/gradient/sums/exchange.h"
#include "codegen/gradient/sums/plan_sums.h"
#include "codegen/trace/host/facts.h"

namespace tile::gradient {
namespace {

using enum OpKind;
using host::Symbol, host::Symbols;

// Has a tensor of a kernel hold another dtype. What is loaded from it keeps its own.
void retype(const Kernel& kernel, Value* tensor, DType dtype) {
  tensor->type.dtype = TensorOp(tensor).pointer()->type.dtype = dtype;
  for (Op* access : find_all(*kernel.function.body, [&](const Op* op) {
         return is_access(op) && op->operand(0) == tensor && !is_sum(op);
       })) {
    if (has_trait(access->kind, kWrites))
      access->operands[1] = Builder::before(access).cast(access->operand(1), dtype);
    if (access->results.empty() || access->result()->dtype() == dtype) continue;
    Op* back = Builder::after(access).create(Cast, {}, {access->result()->type});
    replace_uses(access->result(), back->result());
    back->operands = {access->result()};
    access->result()->type.dtype = dtype;
  }
}

}  // namespace

class Derivative::Backward {
 public:
  Backward(const Derivative& derivative, host::HostTracer& tracer, const Call& call)
      : d_(derivative), call_(call), launcher_(tracer) {
    const Values arguments = d_.program_.arguments();
    for (size_t i = 0; i < d_.numbers_.size(); ++i) {
      const auto [place, entry] = d_.numbers_[i];
      launcher_.set(arguments[place]->op->result(entry < 0 ? 0 : entry + 2), call.numbers.at(i));
    }
    for (const Op* op : find_all(*d_.program_.body, [](const Op* each) {
           return each->is(TensorArgument, NumberArgument);
         })) {
      for (Value* input : op->result_values()) {
        Value* fixed = is_tensor(input) ? nullptr : d_.host_.resolve(input);
        if (fixed && is_constant(fixed)) launcher_.set(input, launcher_.number(fixed));
      }
    }
    policy_ = {
        call.target, call.is_deterministic,
        [&](const Kernel& kernel, const Value* x) {
          const Symbol number = launcher_.on_host(kernel, x);
          return number.builder() ? host::size_class(number) : number.hint().as_int();
        },
        [&](const Kernel& kernel, const Value* x, const Value* y) {
          return static_cast<bool>(launcher_.on_host(kernel, x) == launcher_.on_host(kernel, y));
        },
        [&](const Kernel& kernel, const Op* op) {
          Value* tensor = kernel.binding_of(op->operand(0)).host;
          return Strided{tensor}.is_view() &&
                 overlaps_itself(sizes_in(op->operand(0), tensor), strides_of(tensor));
        }};
  }

  std::vector<std::optional<host::Tensor>> run() {
    const Values outputs = d_.outputs();
    for (size_t i = 0; i < outputs.size(); ++i) {
      if (call_.gradients.at(i) && d_.varying_.contains(tracked_buffer(outputs[i])))
        seed(outputs[i], static_cast<int64_t>(i));
    }
    for (step_ = d_.steps_.size(); step_-- > 0;) {
      ValueSet with_gradient;
      for (const auto& [buffer, gradient] : gradients_) with_gradient.insert(buffer);
      if (!d_.steps_[step_].kernel) continue;
      scratch_.clear();
      for (Kernel& kernel : exchange_loops(reverse_of(d_.steps_[step_], with_gradient), policy_))
        launch(std::move(kernel));
    }
    const Values arguments = d_.program_.arguments();
    return mapped(d_.wanted_, [&](int64_t place) -> std::optional<host::Tensor> {
      Value* argument = arguments[place];
      if (!gradients_.contains(argument)) return std::nullopt;
      return own_gradient(argument, argument->dtype());
    });
  }

 private:
  struct Gradient {
    host::Tensor tensor;
    bool is_own;  // Else it is the caller's, and is only read.
  };

  Symbols sizes_of(Value* tensor) { return launcher_.numbers(Strided{tensor}.sizes()); }
  Symbols strides_of(Value* tensor) { return launcher_.numbers(Strided{tensor}.strides()); }

  // With 1 for the dimensions that a kernel's tensor has collapsed.
  Symbols sizes_in(const Value* own, Value* tensor) {
    Symbols sizes = sizes_of(tensor);
    for (int dim = 0; std::ssize(sizes) == TensorOp(own).rank() && dim < std::ssize(sizes); ++dim) {
      if (constant_int(TensorOp(own).size(dim)) == 1) sizes[dim] = 1;
    }
    return sizes;
  }

  // Those of the buffer, which its views count in. An argument with none has no need of its gaps.
  Symbols gradient_strides(Value* buffer) {
    const Symbols sizes = sizes_of(buffer);
    Symbols strides = strides_of(buffer);
    if (is_dense(sizes, strides)) return strides;
    const auto views_it = [&](const Op* op) {
      return op->is(View) && tracked_buffer(op->result()) == buffer;
    };
    if (!has_op(*d_.program_.body, views_it)) return host::contiguous_strides(sizes);
    TILE_CHECK(!overlaps_itself(sizes, strides),
               "an argument that needs a gradient overlaps itself");
    return strides;
  }

  host::Tensor new_gradient(Value* buffer, DType dtype) {
    return launcher_.allocate(sizes_of(buffer), gradient_strides(buffer), dtype,
                              Strided{buffer}.device());
  }

  // One that may be written. What it holds stays, or is 0.
  host::Tensor own_gradient(Value* buffer, DType dtype) {
    const auto found = gradients_.find(buffer);
    if (found != gradients_.end() && found->second.is_own &&
        found->second.tensor.value->dtype() == dtype)
      return found->second.tensor;
    const host::Tensor made = new_gradient(buffer, dtype);
    found == gradients_.end() ? launcher_.zero(made) : launcher_.copy(made, found->second.tensor);
    gradients_.insert_or_assign(buffer, Gradient{made, true});
    return made;
  }

  bool spans_buffer(Value* tensor, const Symbols& sizes) {
    const Strided view{tensor};
    if (!view.is_view()) return true;
    return is_dense(sizes, strides_of(tensor)) &&
           is_dense(sizes_of(view.buffer()), strides_of(view.buffer())) &&
           static_cast<bool>(host::product(sizes) == host::product(sizes_of(view.buffer())));
  }

  void seed(Value* output, int64_t number) {
    Value* buffer = Strided{output}.buffer();
    const host::Tensor& given = call_.gradients[number].value();
    if (gradients_.contains(buffer) || !spans_buffer(output, sizes_of(output)))
      return launch(seed_kernel(d_.host_, output, number));
    const host::Tensor laid_out = launcher_.with_strides(
        given, output == buffer ? gradient_strides(buffer) : strides_of(output));
    const bool is_own = laid_out.value != given.value;
    const host::Tensor whole = output == buffer
                                   ? laid_out
                                   : host::restride(laid_out, sizes_of(buffer), strides_of(buffer));
    gradients_.emplace(buffer, Gradient{whole, is_own});
  }

  // Readies the buffer that some sums write. Gives whether they may overwrite what it holds.
  bool ready_for(const Kernel& kernel, const Writes& writes) {
    const Value* tensor = writes.sums[0]->operand(0);
    const Binding& binding = kernel.binding_of(tensor);
    if (binding.role == Binding::Scratch) {
      const host::Tensor copies =
          scratch_.emplace(binding.number, launcher_.allocate_for(kernel, tensor, device_))
              .first->second;
      if (!writes.first_spans) launcher_.zero(copies);
      return true;
    }
    Value* buffer = Strided{binding.host}.buffer();
    const bool is_new = !gradients_.contains(buffer);
    const bool is_wide =
        writes.is_repeated ||
        (!is_new && gradients_.at(buffer).tensor.value->dtype() != buffer->dtype());
    const DType dtype = is_wide ? wide(buffer->dtype()) : buffer->dtype();
    if (is_new && writes.first_spans &&
        spans_buffer(binding.host, sizes_in(tensor, binding.host))) {
      gradients_.emplace(buffer, Gradient{new_gradient(buffer, dtype), true});
    } else {
      own_gradient(buffer, dtype);
    }
    return is_new;
  }

  host::Tensor kept(const Binding& binding) {
    const Kept source = d_.source_of(step_, binding);
    const host::Tensor& tensor =
        call_.kept.at(std::ranges::find(d_.kept_, source) - d_.kept_.begin());
    if (!source.buffer) return tensor;
    // A hook of autograd may have laid it out anew.
    auto [entry, is_new] = laid_out_.try_emplace(tensor.value, tensor);
    if (is_new) entry->second = launcher_.with_strides(tensor, strides_of(source.buffer));
    return launcher_.view_of(binding.host, entry->second);
  }

  // The host's tensor for each of the kernel's, which takes on its dtype and strides.
  host::Tensor bind(Kernel& kernel, Value* tensor) {
    const Binding binding = kernel.binding_of(tensor);
    if (binding.role == Binding::Forward || binding.role == Binding::Saved) return kept(binding);
    if (binding.role == Binding::Scratch) {
      if (!scratch_.contains(binding.number))
        scratch_.emplace(binding.number, launcher_.allocate_for(kernel, tensor, device_));
      return scratch_.at(binding.number);
    }
    const host::Tensor made =
        binding.role == Binding::Given
            ? call_.gradients[binding.number].value()
            : launcher_.view_of(binding.host, gradients_.at(Strided{binding.host}.buffer()).tensor);
    retype(kernel, tensor, made.value->dtype());
    // The kernel of a reduction sees its result with more dimensions, but that has no gaps.
    if (made.rank() == TensorOp(tensor).rank()) launcher_.restride(kernel, tensor, made.stride());
    return made;
  }

  void launch(Kernel kernel) {
    for (const Binding& binding : kernel.bindings) {
      if (binding.host && is_tensor(binding.host)) device_ = Strided{binding.host}.device();
    }
    kernel.function.name =
        cat(d_.program_.name, "_backward", launches_++ == 0 ? "" : cat("_", launches_));
    // Each kernel numbers its further buffers by itself.
    for (const auto& [number, tensor] : scratch_)
      kernel.first_unused = std::max(kernel.first_unused, number + 1);
    PlannedSums planned = plan_sums(kernel, policy_);
    const std::vector<bool> is_new =
        mapped(planned.writes, [&](const Writes& writes) { return ready_for(kernel, writes); });
    for (const Op* op : find_all(*kernel.function.body, [&](const Op* each) {
           return kernel.accesses(each, Binding::Gradient);
         })) {
      Value* buffer = Strided{kernel.binding_of(op->operand(0)).host}.buffer();
      const auto found = gradients_.find(buffer);
      if (found == gradients_.end() || (has_trait(op->kind, kWrites) && !found->second.is_own))
        own_gradient(buffer, buffer->dtype());
    }
    std::vector<std::pair<Binding, host::Tensor>> bound;
    for (Value* tensor : used_tensors(kernel))
      bound.emplace_back(kernel.binding_of(tensor), bind(kernel, tensor));
    for (size_t i = 0; i < is_new.size(); ++i) write_sums(planned.writes[i], is_new[i]);
    number_axes(kernel);
    launcher_.launch(std::move(kernel), [&](const Binding& binding) {
      return std::ranges::find(bound, binding, &std::pair<Binding, host::Tensor>::first)->second;
    });
    for (Kernel& later : planned.later) launch(std::move(later));
  }

  // Gives each axis that the kernel still has its entries in the config of the backward pass.
  void number_axes(Kernel& kernel) {
    Function& function = kernel.function;
    remove_dead_code(*function.body);
    std::vector<bool> is_used(function.axes.size());
    std::vector<bool> is_reduced(function.axes.size());
    for_each_value(*function.body, [&](const Value* x) {
      for (const Dim dim : x->type.shape) {
        if (dim.is_axis()) is_used[dim.axis] = true;
      }
      if (const Op* size = x->defined_by(BlockSize))
        is_used[size->attributes.integer("axis")] = true;
      const Op* sum = x->defined_by(Reduce);
      const Dim along = sum ? sum->operand(0)->type.shape[sum->attributes.integer("dim")] : Dim(1);
      if (along.is_axis()) is_reduced[along.axis] = true;
    });
    int64_t programs = 1;
    for (Op* loop : grid_loops(function)) {
      if (axis_of(loop) < 0 && !is_constant(ForOp{loop}.end()))
        programs *= policy_.estimate(kernel, ForOp{loop}.end());
    }
    for (size_t i = 0; i < function.axes.size(); ++i) {
      Attributes& facts = function.axes[i].attributes;
      facts.erase("reduction_slot");
      if (!is_used[i]) facts = {{"size", 1}};
      if (facts.has("slot")) facts.set("slot", slots_++);
      if (facts.flag("whole") && is_reduced[i]) facts.set("reduction_slot", reduction_slots_++);
    }
    if (programs > 1)
      function.axes[kernel.add_axis("programs", 1).axis].attributes = {
          {"size", 1}, {"counts_programs", 1}, {"hint", programs}};
  }

  const Derivative& d_;
  const Call& call_;
  Launcher launcher_;
  Policy policy_;
  size_t step_ = 0;
  std::string device_;
  std::map<const Value*, Gradient> gradients_;  // None stands for 0.
  std::map<int64_t, host::Tensor> scratch_;
  std::map<const Value*, host::Tensor> laid_out_;
  int64_t launches_ = 0;
  int64_t slots_ = 0;
  int64_t reduction_slots_ = 0;
};

std::vector<std::optional<host::Tensor>> Derivative::backward(host::HostTracer& tracer,
                                                              const Call& call) const {
  return Backward(*this, tracer, call).run();
}

}  // namespace tile::gradient
