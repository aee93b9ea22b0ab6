#include "codegen/gradient/derivative.h"

#include <ranges>

#include "codegen/analysis/axes.h"
#include "codegen/analysis/buffers.h"
#include "codegen/analysis/effects.h"
#include "codegen/analysis/guesses.h"
#include "codegen/gradient/host/aten_kernels.h"
#include "codegen/gradient/host/launcher.h"
#include "codegen/gradient/reverse/activity.h"
#include "codegen/program/new_buffers.h"
#include "codegen/support/located_error.h"

namespace tile::gradient {
namespace {

using enum OpKind;

Values tensors_of(const Op* step) { return filtered(all_operands(step), is_tensor); }

Values buffers_written_by(const Program& program, const Op* step) {
  if (step->is(Aten)) return {Strided{written_by(step)}.buffer()};
  const Function& kernel = program.kernel_of(step);
  const Effects effects(*kernel.body);
  const Ops params = kernel.params();
  Values found;
  for (size_t i = 0; i < params.size(); ++i) {
    if (is_tensor(step->operand(i)) && effects.writes(params[i]))
      found.push_back(Strided{step->operand(i)}.buffer());
  }
  return found;
}

Kernel kernel_of(const Program& program, const Op* launch, const Config& config) {
  Kernel kernel{tile::clone(program.kernel_of(launch))};
  kernel.bindings =
      mapped(launch->operands, [](Value* host) { return Binding{Binding::Forward, host}; });
  kernel.block_sizes = block_sizes_of(kernel.function, config);
  kernel.function.attributes.erase("variant_of");
  // What data says of a loop's length is easier to guess before the loops are rearranged.
  if (std::ranges::any_of(lengths_by_data(kernel.function), std::identity())) {
    const std::vector<Axis> axes = kernel.function.axes;
    guess_unknowns(kernel.function);
    kernel.function.axes = axes;
  }
  // Empty tensors all lie at address 0, but share nothing.
  for (Op* param : kernel.function.params()) {
    Value* host = kernel.binding_of(param->result()).host;
    const Op* buffer =
        is_tensor(host) ? Strided{host}.buffer()->defined_by(TensorArgument) : nullptr;
    if (buffer && buffer->attributes.ints("hints")[0] == 0)
      param->attributes.set("alias", unused_alias(*kernel.function.body));
  }
  open_grid(kernel.function);
  return kernel;
}

}  // namespace

Derivative::Derivative(const Program& traced, std::span<const Config> configs, Ints wanted,
                       const Ints& firsts)
    : program_(tile::clone(traced)),
      host_(program_),
      wanted_(std::move(wanted)),
      configs_(configs.begin(), configs.end()) {
  const Values arguments = program_.arguments();
  for (size_t place = 0; place < firsts.size(); ++place)
    replace_uses(arguments.at(place), arguments.at(firsts[place]));
  const BufferUses uses(program_);
  for (int64_t place = 0; place < std::ssize(arguments); ++place) {
    Value* argument = arguments[place];
    if (!is_tensor(argument)) {
      numbers_.emplace_back(place, -1);
      continue;
    }
    if (uses.is_written(argument) && uses.is_differentiated(argument) && tracked_buffer(argument))
      written_.push_back(place);
    for (int64_t i = 2; i < std::ssize(argument->op->results); ++i)
      numbers_.emplace_back(place, i - 2);
    const auto shares_it = [&](const Value* other) {
      return other != argument && is_tensor(other) && uses.is_differentiated(other) &&
             other->op->attributes.integer("alias") == argument->op->attributes.integer("alias");
    };
    // Only empty tensors lie at address 0.
    const bool has_memory = host_.hint(Strided{argument}.buffer_address()).as_int() != 0;
    if (contains(written_, place) && has_memory && std::ranges::any_of(arguments, shares_it))
      throw UserError(
          "UnsupportedOperation",
          "It writes to an argument that shares memory with another. Pass a copy of one.");
  }
  std::erase_if(numbers_, [&](const auto& number) {
    return is_constant(host_.resolve(
        arguments[number.first]->op->result(number.second < 0 ? 0 : number.second + 2)));
  });
  results_ =
      filtered(program_.results(), [](const Value* x) { return is_tensor(x) && !is_argument(x); });
  prepare_steps();
  choose_what_to_keep();
}

const Config& Derivative::config_for(const Function& kernel) const {
  const auto is_its_loop = [&](const Function& own) {
    return own.name == kernel.name.substr(0, kernel.name.find("_variant")) ||
           own.name == kernel.name;
  };
  return configs_.at(std::ranges::find_if(program_.kernels, is_its_loop) -
                     program_.kernels.begin());
}

Values Derivative::outputs() const {
  Values all = results_;
  const Values arguments = program_.arguments();
  for (const int64_t place : written_) all.push_back(arguments[place]);
  return all;
}

std::vector<bool> Derivative::varying_outputs() const {
  return mapped(outputs(), [&](Value* x) { return varying_.contains(tracked_buffer(x)); });
}

void Derivative::prepare_steps() {
  const Values arguments = program_.arguments();
  for (const int64_t place : wanted_) varying_.insert(arguments.at(place));
  for (Op* op : find_all(*program_.body, [](const Op* each) { return each->is(Aten, Launch); })) {
    Step& step = steps_.emplace_back(Step{op, std::nullopt, {varying_}});
    const Config* config = op->is(Launch) ? &configs_[op->attributes.integer("kernel")] : nullptr;
    const auto varies = [&](Value* x) { return varying_.contains(tracked_buffer(x)); };
    if (std::ranges::none_of(tensors_of(op), varies) ||
        (!config && !tracked_buffer(written_by(op))))
      continue;
    step.kernel = config ? kernel_of(program_, op, *config) : kernel_like(host_, op);
    if (step.kernel->function.attributes.flag("follows_addresses"))
      throw UserError("UnsupportedOperation",
                      "No gradient follows the addresses of a StackTensor.");
    prepare(*step.kernel, /*may_save=*/config != nullptr);
    active_values(*step.kernel, varying_);
  }
  const BufferUses uses(program_);
  ValueSet rewritten;
  for (const Value* argument : arguments) {
    if (uses.is_written(argument)) rewritten.insert(argument);
  }
  for (Step& step : steps_ | std::views::reverse) {
    step.around.rewritten = rewritten;
    for (const Value* buffer : buffers_written_by(program_, step.op)) rewritten.insert(buffer);
  }
}

Derivative::Kept Derivative::source_of(size_t step, const Binding& binding) const {
  const auto number = static_cast<int64_t>(step);
  if (binding.role == Binding::Saved) return {nullptr, number, binding.number};
  Value* buffer = Strided{binding.host}.buffer();
  return {buffer, steps_[step].around.rewritten.contains(buffer) ? number : -1};
}

Kernel Derivative::reverse_of(const Step& step, ValueSet& with_gradient) {
  Surroundings around = step.around;
  around.with_gradient = with_gradient;
  try {
    Kernel kernel = reversed(step.kernel.value(), around);
    for (const Op* sum : find_all(*kernel.function.body, is_sum))
      with_gradient.insert(tracked_buffer(kernel.binding_of(sum->operand(0)).host));
    return kernel;
  } catch (const UserError& error) {
    rethrow_located(error, step.kernel->function.files);
  }
}

bool Derivative::keep_for(const Values& outputs) {
  ValueSet with_gradient;
  for (Value* output : outputs) with_gradient.insert(tracked_buffer(output));
  std::vector<Kept> needed = kept_;
  for (size_t i = steps_.size(); i-- > 0;) {
    if (!steps_[i].kernel) continue;
    std::optional<Kernel> backward;
    try {
      backward = reverse_of(steps_[i], with_gradient);
    } catch (const UserError&) {
      return false;  // The backward pass raises it again, if it is asked for.
    }
    for (const Value* tensor : used_tensors(*backward)) {
      const Binding& binding = backward->binding_of(tensor);
      const bool is_kept = binding.role == Binding::Saved || binding.role == Binding::Forward;
      if (is_kept && !contains(needed, source_of(i, binding)))
        needed.push_back(source_of(i, binding));
    }
  }
  kept_ = std::move(needed);
  return true;
}

void Derivative::choose_what_to_keep() {
  if (!keep_for(outputs())) {
    for (Value* output : outputs()) keep_for({output});
  }
  for (const Kept& each : kept_) {
    if (each.save >= 0) steps_[each.step].saves.push_back(each.save);
  }
  Values known = program_.arguments();
  known.insert(known.end(), results_.begin(), results_.end());
  int64_t further = std::ssize(known);
  for (const Kept& each : kept_) {
    const bool is_known = each.step < 0 && contains(known, each.buffer);
    kept_places_.push_back(is_known ? std::ranges::find(known, each.buffer) - known.begin()
                                    : further++);
  }
}

Ints Derivative::sources_of_kept() const {
  ValueSet needed;
  for (const Kept& each : kept_) needed.insert(each.buffer);
  for (size_t i = steps_.size(); i-- > 0;) {
    const auto is_needed = [&](const Value* buffer) { return needed.contains(buffer); };
    if (steps_[i].saves.empty() &&
        std::ranges::none_of(buffers_written_by(program_, steps_[i].op), is_needed))
      continue;
    for (Value* tensor : tensors_of(steps_[i].op)) needed.insert(Strided{tensor}.buffer());
  }
  const Values arguments = program_.arguments();
  return filtered(ascending(std::ssize(arguments)),
                  [&](int64_t place) { return needed.contains(arguments[place]); });
}

std::vector<host::Tensor> Derivative::forward(host::HostTracer& tracer,
                                              const std::vector<host::Operand>& arguments) const {
  Launcher launcher(tracer);
  const Values own = program_.arguments();
  for (size_t i = 0; i < own.size(); ++i) {
    const auto* tensor = std::get_if<host::Tensor>(&arguments.at(i));
    if (!tensor) {
      launcher.set(own[i], std::get<host::Symbol>(arguments[i]));
      continue;
    }
    const auto views_it = [&](const Op* op) {
      return op->is(View) && tracked_buffer(op->result()) == own[i];
    };
    if (contains(wanted_, static_cast<int64_t>(i)) && has_op(*program_.body, views_it) &&
        overlaps_itself(tensor->shape(), tensor->stride()))
      throw host::Untraceable("it takes a view of a tensor whose elements share memory");
    launcher.set(own[i], *tensor);
    launcher.set(Strided{own[i]}.buffer_address(), tensor->address());
    for (size_t dim = 0; dim < Strided{own[i]}.sizes().size(); ++dim) {
      launcher.set(Strided{own[i]}.sizes()[dim], tensor->shape()[dim]);
      launcher.set(Strided{own[i]}.strides()[dim], tensor->stride()[dim]);
    }
  }
  std::vector<std::optional<host::Tensor>> made(kept_.size());
  const auto place_of = [&](const Kept& each) {
    return std::ranges::find(kept_, each) - kept_.begin();
  };
  int64_t number = 0;
  for (Op* op : program_.body->snapshot()) {
    if (op->is(Guard)) launcher.number(op->operand(0)).specialize();
    if (op->is(Allocate)) launcher.set(op->result(), launcher.allocate_like(op->result()));
    if (!op->is(Aten, Launch)) continue;
    for (const Kept& each : kept_) {
      if (each.step == number && each.buffer) made[place_of(each)] = launcher.snapshot(each.buffer);
    }
    const Step& step = steps_[number];
    if (op->is(Aten)) {
      launcher.repeat_call(op);
    } else if (step.saves.empty()) {
      Function kernel = tile::clone(program_.kernel_of(op));
      kernel.attributes.erase("variant_of");
      tracer.launch(std::move(kernel),
                    mapped(op->operands, [&](Value* x) { return launcher.operand(x); }));
    } else {
      Kernel kernel = clone(step.kernel.value());
      remove_saves(kernel, step.saves);
      for (const Value* tensor : used_tensors(kernel)) {
        const Binding& binding = kernel.binding_of(tensor);
        if (binding.role == Binding::Saved)
          made[place_of(source_of(number, binding))] =
              launcher.allocate_for(kernel, tensor, Strided{tensors_of(op).at(0)}.device());
      }
      launcher.launch(std::move(kernel), [&](const Binding& binding) {
        return binding.role == Binding::Saved ? made[place_of(source_of(number, binding))].value()
                                              : launcher.tensor(binding.host);
      });
    }
    ++number;
  }
  std::vector<host::Tensor> results =
      mapped(results_, [&](Value* x) { return launcher.tensor(x); });
  for (size_t i = 0; i < kept_.size(); ++i) {
    if (kept_places_[i] >= std::ssize(own) + std::ssize(results_))
      results.push_back(made[i] ? *made[i] : launcher.tensor(kept_[i].buffer));
  }
  return results;
}

}  // namespace tile::gradient
