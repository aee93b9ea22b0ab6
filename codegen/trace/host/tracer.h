// Builds the program of one call while the front end runs its host code. symbol.h and views.h hold
// what the user's operations mean.
#pragma once

#include <variant>

#include "codegen/ir/rewrite.h"
#include "codegen/trace/host/views.h"

namespace tile::host {

// From an argument to the first that shares its memory, where that is another.
using Aliases = std::map<int64_t, int64_t>;

using Operand = std::variant<Tensor, Symbol>;

class HostTracer {
 public:
  // Kernels are traced as if `aliases` were the arguments that overlap one that is written.
  HostTracer(std::string name, Generality generality, Aliases aliases);

  // Dtypes and devices go by PyTorch's names. What may not vary is guarded.
  Symbol add_number(const Symbol& example, bool may_vary);
  // A number that is as far from the limits of 64 bits as a tensor's size is.
  Symbol add_size(int64_t example);
  // `geometry` is the sizes, then the strides.
  Tensor add_tensor(const std::string& dtype, const std::string& device, int64_t address,
                    const Ints& geometry, const std::vector<bool>& may_vary);

  // It is contiguous, unless its dimensions are to lie in the order of those of `like`.
  Tensor allocate(const Symbols& sizes, const std::string& dtype, const std::string& device,
                  const std::optional<Tensor>& like);

  Tensor allocate_strided(const Symbols& sizes, const Symbols& strides, const std::string& dtype,
                          const std::string& device);

  // Each operand has the attributes of its `operand` op.
  void call(const std::string& name, const std::string& overload,
            const std::vector<std::pair<std::optional<Operand>, Attributes>>& operands);
  void launch(Function kernel, const std::vector<Operand>& arguments);

  // For a loop that runs many times, and is traced once as a program of its own. `add_kernel` takes
  // a copy of its kernel, and gives that a number. `inline_call` adds its guards and steps for
  // these arguments. If they break one of its guards, it adds none and gives false.
  int64_t add_kernel(const Program& loop);
  bool inline_call(const Program& loop, int64_t kernel, const std::vector<Operand>& arguments);

  // Guards which arguments overlap one that is written. If that is not what was assumed, the front
  // end must trace again.
  Aliases find_aliases();

  HostBuilder& builder() const { return builder_; }

  // The program takes the kernels. Symbols and tensors stay valid, but are not part of it.
  Program finish(const std::vector<Operand>& results);

 private:
  // Each calls `join` with the places of the arguments that overlap.
  using Join = std::function<void(int64_t, int64_t)>;
  void guard_each_pair(const Ints& places, const Ints& written, const Join& join);
  Op* guard_all_at_once(const Ints& places, const Ints& written, const Join& join);

  void inline_step(const Op& step, int64_t kernel, ValueMap& map);
  Values values_of(const std::vector<Operand>& operands);
  Attributes buffer_attributes(const std::string& dtype, const std::string& device, int64_t owner);

  // Whoever keeps a symbol may share in this, through its builder.
  struct Trace : Program, HostBuilder {
    Trace() : HostBuilder(static_cast<Program&>(*this)) {}
  };

  std::shared_ptr<Trace> trace_ = std::make_shared<Trace>();
  Program& program_ = *trace_;
  HostBuilder& builder_ = *trace_;
  Aliases aliases_;
  std::map<int64_t, int64_t> alias_numbers_;  // By the first argument, or a negative number.
  int64_t arguments_ = 0;
};

// For a tensor that a plan hands to PyTorch, whose stable ABI cannot view it as another dtype.
void require_own_dtype(const Tensor& x);

}  // namespace tile::host
