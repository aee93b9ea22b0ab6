// The boxed kernels through which PyTorch's dispatcher reaches launch plans.
#pragma once

#include <atomic>
#include <exception>
#include <functional>
#include <map>
#include <string>
#include <string_view>

#include "csrc/runtime/autograd.h"
#include "csrc/runtime/boxing.h"
#include "csrc/runtime/plan_table.h"

namespace tile {

// An operator that a user registered.
class Operator {
 public:
  using Kind = SchemaType::Kind;
  struct Schema {
    std::vector<SchemaType> parameters;
    std::vector<SchemaType> results;  // Of tensors.
  };

  // Implements the operator `name` of the namespace `space`. A call that no plan fits goes to the
  // operator `on_miss`, which takes the number of a table and then the same arguments, and returns
  // a Tensor[]. It takes over the kernels of an earlier operator of that name,
  // which is left with no plans. Both live as long as the process.
  static Operator& implement(const std::string& space, const std::string& name, std::string on_miss,
                             Schema schema, std::shared_ptr<LastPlan> last);

  // For an operator with no Python behind it. `planner` takes the place of `on_miss`: it adds plans
  // to the table and returns the one that the call last fitted, or throws.
  using Planner = std::function<std::shared_ptr<const Plan>(std::span<const FlatArgument>,
                                                            Invocation&, PlanTable&)>;
  static Operator& implement(const std::string& space, const std::string& name, Planner planner,
                             Schema schema);

  // Puts C++ in front of the operator's autograd kernel, on CPUs and GPUs. A call that needs a
  // gradient, or that Python takes part in anyway, goes to `in_python`, which is like `on_miss`.
  void bypass_autograd(const Autograd& autograd, std::string in_python);

  // For an operator with no autograd kernel: a call that would need one throws.
  void refuse_gradients() { refuses_gradients_ = true; }

  // From now on, plans serve a call only while `holds()`. Only the first of these calls counts, and
  // no two may overlap. An operator with no guard never waits for Python's lock.
  void guard_with(std::function<bool()> holds);
  // Ask before taking a table: plans are forgotten before the guard that they relied on.
  bool guard_holds() const { return !is_guarded_.load(std::memory_order_acquire) || guard_(); }

  const Schema& schema() const { return schema_; }
  // Gives `call` the tensors and numbers, and finds the table for the other arguments.
  std::shared_ptr<PlanTable> table_for(std::span<const FlatArgument> arguments, Invocation& call);

  void forget_plans();
  void call(StableIValue* stack);
  void call_above_autograd(StableIValue* stack) const;

 private:
  using Tables = std::map<std::string, std::shared_ptr<PlanTable>, std::less<>>;

  // Visits each FlatArgument.
  template <class Visit>
  void for_each_argument(const StableIValue* stack, const Visit& visit) const;
  void check_no_gradient(const StableIValue* stack) const;
  bool needs_python(const StableIValue* stack) const;
  std::shared_ptr<PlanTable> table_for(std::string_view key);
  void call_python(const std::string& name, int64_t table, StableIValue* stack) const;

  size_t index_ = 0;
  bool has_autograd_kernels_ = false;
  std::atomic<bool> refuses_gradients_ = false;
  std::string space_;
  std::string name_;  // With its namespace.
  std::string on_miss_;
  Planner planner_;
  std::function<bool()> guard_;
  std::atomic<bool> is_guarded_ = false;
  std::string in_python_;
  Autograd autograd_;
  Schema schema_;
  std::shared_ptr<LastPlan> last_;
  Tables tables_;
};

// Implements `name(int table, <tensors and numbers>) -> (int tag, Tensor[] results)`, which serves
// plain calls. The tag is -1 if no plan fits. Where they are too many for a schema, they come as
// `Tensor[] tensors, int[] numbers`, in which a float is its bits.
void implement_replay(const std::string& space, const std::string& name);

// The stable ABI drops exceptions, so an `on_miss` that fails leaves its error here and returns.
void defer_error(std::exception_ptr error);

// The stable ABI of 2.11 mixes up results of different types, so `on_miss` leaves the outline of
// its tensors here, if they have one.
void pass_outline(std::string outline);

// Each error that leaves a kernel passes through `rethrow`, which may change its type.
void set_error_wrapper(void (*rethrow)(std::exception_ptr));

}  // namespace tile
