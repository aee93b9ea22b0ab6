// The backward pass of a traced call, and the forward pass that goes with it. docs/gradients.md
// gives the rules. The folders beside this file hold the steps:
//
//   nest/      A kernel whose grid is loops, and what can be said of its addresses.
//   reverse/   The backward kernel of each launch, in the loops of the forward one.
//   sums/      The order of its loops, and how its sums reach the gradients.
//   host/      Buffers, launches and ATen's calls.
#pragma once

#include <span>

#include "codegen/config/config.h"
#include "codegen/gradient/reverse/reverse.h"
#include "codegen/machine/target.h"
#include "codegen/trace/host/tracer.h"

namespace tile::gradient {

class Derivative {
 public:
  // `traced` still has its whole ops, and `configs` one for each of its kernels. `wanted` are the
  // places of the arguments that need a gradient, and `firsts` has for each argument the first that
  // is the very same tensor. Throws UserError if the call as a whole has none, and Untraceable if
  // only PyTorch can differentiate the host code.
  Derivative(const Program& traced, std::span<const Config> configs, Ints wanted,
             const Ints& firsts = {});

  const Program& program() const { return program_; }

  // Adds the call and its guards to a trace, for arguments that pass them. Gives the tensors that
  // it returns, other than arguments, and then further ones for the backward pass.
  std::vector<host::Tensor> forward(host::HostTracer& tracer,
                                    const std::vector<host::Operand>& arguments) const;
  // For one of the kernels that `forward` launches.
  const Config& config_for(const Function& kernel) const;

  // The numbers that the backward pass needs: an argument's place, and -1 for the number itself, or
  // which of a tensor's sizes and strides.
  const std::vector<std::pair<int64_t, int64_t>>& numbers() const { return numbers_; }
  // The tensors that it needs, by their places among the arguments and then the results of
  // `forward`.
  const Ints& kept() const { return kept_places_; }
  // The arguments that the call writes, and that autograd follows.
  const Ints& written() const { return written_; }
  // For each result and then each of those: whether it varies with a wanted argument.
  std::vector<bool> varying_outputs() const;
  // The arguments that `forward` needs the elements of to make what is kept.
  Ints sources_of_kept() const;

  struct Call {
    host::Symbols numbers;
    std::vector<host::Tensor> kept;
    std::vector<std::optional<host::Tensor>> gradients;  // As `varying_outputs`.
    Target target;
    bool is_deterministic = false;
  };
  // Adds the backward pass to a trace. Gives a gradient for each wanted argument that gets one.
  // Throws LocatedError for what has no derivative.
  std::vector<std::optional<host::Tensor>> backward(host::HostTracer& tracer,
                                                    const Call& call) const;

 private:
  class Backward;

  struct Step {
    Op* op;
    std::optional<Kernel> kernel;  // Prepared, if a gradient may flow through the step.
    Surroundings around;
    Ints saves;  // The numbers of the Saved buffers that are kept.
  };
  // A buffer of the program, its copy from before a step, or a Saved buffer of a step.
  struct Kept {
    Value* buffer = nullptr;
    int64_t step = -1;
    int64_t save = -1;
    bool operator==(const Kept&) const = default;
  };

  void prepare_steps();
  void choose_what_to_keep();
  // False if a gradient of these would meet what has no derivative.
  bool keep_for(const Values& outputs);
  Kept source_of(size_t step, const Binding& binding) const;
  Values outputs() const;
  // Adds the buffers that get a gradient by it.
  static Kernel reverse_of(const Step& step, ValueSet& with_gradient);

  Program program_;
  mutable host::HostBuilder host_;
  Ints wanted_;
  Ints written_;
  Values results_;
  ValueSet varying_;  // The buffers, at the end.
  std::vector<Step> steps_;
  std::vector<Kept> kept_;
  Ints kept_places_;
  std::vector<std::pair<int64_t, int64_t>> numbers_;
  std::vector<Config> configs_;
};

}  // namespace tile::gradient
