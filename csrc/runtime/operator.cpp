#include "csrc/runtime/operator.h"

#include <algorithm>
#include <array>
#include <utility>

#include "codegen/support/error.h"
#include "codegen/support/fork_safe_mutex.h"

#include "csrc/keep_for_ever.h"

namespace tile {
namespace {

using BoxedKernel = void (*)(StableIValue* stack, uint64_t arguments, uint64_t results);

using Mutex = ForkSafeMutex<Operator>;

constexpr size_t kMaxTables = 256;
constexpr size_t kMaxOperators = 1024;
std::array<std::atomic<Operator*>, kMaxOperators> operators;
std::atomic<size_t> operator_count = 0;
std::atomic<void (*)(std::exception_ptr)> error_wrapper = std::rethrow_exception;
thread_local std::exception_ptr deferred_error;
thread_local std::string passed_outline;
// Whether the next kernel is reached through the stable ABI, and so must defer its error.
thread_local bool must_defer = false;

class MustDefer {
 public:
  explicit MustDefer(bool value) : before_(std::exchange(must_defer, value)) {}
  ~MustDefer() { must_defer = before_; }
  MustDefer(const MustDefer&) = delete;
  MustDefer& operator=(const MustDefer&) = delete;

 private:
  bool before_;
};

void rethrow_deferred() {
  if (deferred_error) std::rethrow_exception(std::exchange(deferred_error, nullptr));
}

template <class Work>
void wrapping_errors(const Work& work) {
  try {
    work();
  } catch (const std::exception&) {
    error_wrapper.load()(std::current_exception());
  }
}

// An error leaves as an exception, or is deferred if the stable ABI would drop it.
template <auto Serve>
[[gnu::noinline]] void call_operator(size_t index, StableIValue* stack) {
  Operator* called = operators[index].load();
  const auto serve = [&] { (called->*Serve)(stack); };
  if (!must_defer) return wrapping_errors(serve);
  const MustDefer nested(false);
  try {
    serve();
  } catch (const std::exception&) {
    defer_error(std::current_exception());
    box_nothing(called->schema().results, stack);
  }
}

// The stable ABI takes a bare function pointer, so each operator needs a function of its own.
template <auto Call, size_t Index>
void thunk(StableIValue* stack, uint64_t /*argument_count*/, uint64_t /*result_count*/) {
  Call(Index, stack);
}

template <auto Call, size_t... Indices>
constexpr auto make_thunks(std::index_sequence<Indices...> /*indices*/) {
  return std::array<BoxedKernel, sizeof...(Indices)>{thunk<Call, Indices>...};
}

void register_kernel(const std::string& space, const std::string& name, BoxedKernel kernel,
                     const char* key = "CompositeExplicitAutograd") {
  // The library is never deleted, and keeps pointing at the namespace's name.
  const auto* kept = keep_for_ever(new std::string(space));
  TorchLibraryHandle library = nullptr;
  check_torch(aoti_torch_library_init_impl(kept->c_str(), key, __FILE__, __LINE__, &library),
              "open a library");
  check_torch(torch_library_impl(keep_for_ever(library), name.c_str(), kernel, TORCH_ABI_VERSION),
              cat("register ", name));
}

// The tensors and numbers of a replay, boxed, in the order of the call.
std::pmr::vector<StableIValue> inputs_of_replay(const StableIValue* stack, size_t count,
                                                const std::vector<bool>& is_tensor,
                                                std::pmr::memory_resource* memory) {
  if (count == is_tensor.size()) return {stack, stack + count, memory};
  std::pmr::vector<StableIValue> inputs(is_tensor.size(), memory);
  for (const bool of_tensors : {true, false}) {
    const std::unique_ptr<StableListOpaque, decltype(&torch_delete_list)> list(
        unbox<StableListHandle>(stack[of_tensors ? 0 : 1]), torch_delete_list);
    for (size_t i = 0, taken = 0; i < inputs.size(); ++i) {
      if (is_tensor[i] != of_tensors) continue;
      check_torch(torch_list_get_item(list.get(), taken++, &inputs[i]), "read a list");
    }
  }
  return inputs;
}

void replay_table(StableIValue* stack, size_t argument_count) {
  const std::shared_ptr<PlanTable> table = PlanTable::find(static_cast<int64_t>(stack[0]));
  if (!table) throw UserError("InvalidAPIUsage", "The kernel of this recorded call is gone.");
  const std::vector<bool>& is_tensor = table->is_tensor();
  Invocation call;
  const auto inputs = inputs_of_replay(stack + 1, argument_count - 1, is_tensor, call.memory());
  std::pmr::vector<OwnedTensor> owned(is_tensor.size(), call.memory());
  for (size_t i = 0; i < is_tensor.size(); ++i) {
    if (is_tensor[i]) owned[i].reset(unbox<AtenTensorHandle>(inputs[i]));
  }
  for (size_t i = 0; i < is_tensor.size(); ++i) {
    is_tensor[i] ? call.add_tensor(owned[i].get())
                 : call.add_number(std::bit_cast<Scalar>(inputs[i]));
  }
  const std::shared_ptr<const Plan> plan = table->match(call);
  auto results = plan ? call.replay(*plan) : std::pmr::vector<OwnedTensor>();
  StableListHandle list = nullptr;
  check_torch(torch_new_list_reserve_size(results.size(), &list), "make a list");
  for (OwnedTensor& result : results) torch_list_push_back(list, box(result.release()));
  stack[0] = static_cast<StableIValue>(plan ? plan->tag : -1);
  stack[1] = box(list);
}

// The stable ABI cannot ask for `requires_grad`, but a view of such a tensor is no leaf.
bool is_recorded(AtenTensorHandle tensor) {
  AtenTensorHandle owned = nullptr;
  check_torch(aoti_torch_new_tensor_handle(tensor, &owned), "copy a handle");
  StableIValue value = box(owned);
  for (const char* name : {"aten::alias", "aten::is_leaf"}) {
    check_torch(torch_call_dispatcher(name, "", &value, TORCH_ABI_VERSION), name);
  }
  return value == 0;
}

void add_to_key(std::pmr::string& key, uint64_t word) {
  key.append(std::bit_cast<std::array<char, sizeof word>>(word).data(), sizeof word);
}

void add_to_key(std::pmr::string& key, std::string_view text) {
  add_to_key(key, text.size());
  key += text;
}

}  // namespace

Operator& Operator::implement(const std::string& space, const std::string& name,
                              std::string on_miss, Schema schema, std::shared_ptr<LastPlan> last) {
  static constexpr auto kThunks =
      make_thunks<call_operator<&Operator::call>>(std::make_index_sequence<kMaxOperators>());
  const std::string full_name = cat(space, "::", name);
  const auto found = std::ranges::find_if(
      operators, [&](const Operator* each) { return each && each->name_ == full_name; });
  Operator* replaced = found == operators.end() ? nullptr : found->load();
  const size_t index = replaced ? replaced->index_ : operator_count++;
  if (index >= kMaxOperators) {
    throw UserError("InvalidAPIUsage",
                    cat("A process can register at most ", kMaxOperators, " operators, so ",
                        full_name, " is one too many. Call its kernel without registering it."));
  }
  auto* made = new Operator;
  made->index_ = index;
  made->space_ = space;
  made->name_ = full_name;
  if (replaced) {  // Its autograd kernels stay registered, and reach the new one at once.
    made->has_autograd_kernels_ = replaced->has_autograd_kernels_;
    made->autograd_ = replaced->autograd_;
  }
  made->on_miss_ = std::move(on_miss);
  made->schema_ = std::move(schema);
  made->last_ = std::move(last);
  operators[index] = made;
  if (replaced) {
    replaced->forget_plans();
  } else {
    register_kernel(space, name, kThunks[index]);
  }
  return *made;
}

Operator& Operator::implement(const std::string& space, const std::string& name, Planner planner,
                              Schema schema) {
  Operator& made = implement(space, name, "", std::move(schema), std::make_shared<LastPlan>());
  made.planner_ = std::move(planner);
  return made;
}

void Operator::bypass_autograd(const Autograd& autograd, std::string in_python) {
  static constexpr auto kThunks = make_thunks<call_operator<&Operator::call_above_autograd>>(
      std::make_index_sequence<kMaxOperators>());
  autograd_ = autograd;
  in_python_ = std::move(in_python);
  if (std::exchange(has_autograd_kernels_, true)) return;
  for (const char* key : {"AutogradCPU", "AutogradCUDA"}) {
    register_kernel(space_, name_, kThunks[index_], key);
  }
}

void Operator::guard_with(std::function<bool()> holds) {
  if (is_guarded_) return;
  guard_ = std::move(holds);
  is_guarded_ = true;
}

void Operator::forget_plans() {
  Tables forgotten;  // They go once the lock is given back.
  const auto lock = Mutex::lock();
  forgotten.swap(tables_);
}

template <class Visit>
void Operator::for_each_argument(const StableIValue* stack, const Visit& visit) const {
  for (const SchemaType& type : schema_.parameters) for_each_flat(type, *stack++, visit);
}

void Operator::call(StableIValue* stack) {
  Invocation call;
  std::pmr::vector<OwnedTensor> results(call.memory());
  std::shared_ptr<PlanTable> table;
  std::shared_ptr<const Plan> plan;
  try {
    if (refuses_gradients_ && aoti_torch_grad_mode_is_enabled()) check_no_gradient(stack);
    std::pmr::vector<FlatArgument> arguments(call.memory());
    arguments.reserve(schema_.parameters.size());
    for_each_argument(stack, [&](const FlatArgument& each) { arguments.push_back(each); });
    const bool is_current = guard_holds();
    table = table_for(arguments, call);
    if (is_current) plan = table->match(call);
    if (!plan && planner_) plan = planner_(arguments, call, *table);
    if (plan) results = call.replay(*plan);
  } catch (...) {
    free_boxed(schema_.parameters, stack);
    throw;
  }
  if (!plan) return call_python(on_miss_, table->number(), stack);
  free_boxed(schema_.parameters, stack);
  box_results(plan->outline, schema_.results, results, stack);
}

void Operator::call_above_autograd(StableIValue* stack) const {
  if (needs_python(stack)) return call_python(in_python_, 0, stack);
  bool writes = false;
  try {
    for_each_argument(stack, [&](const FlatArgument& each) {
      if (!each.type.is_written || each.is_none) return;
      autograd_.bump_version(each.tensor());
      writes = true;
    });
  } catch (...) {
    free_boxed(schema_.parameters, stack);
    throw;
  }
  const Autograd::Below below(autograd_, writes);
  const MustDefer nested(true);
  const AOTITorchError status = torch_call_dispatcher(name_.c_str(), "", stack, TORCH_ABI_VERSION);
  if (deferred_error && status == AOTI_TORCH_SUCCESS) free_boxed(schema_.results, stack);
  rethrow_deferred();
  if (status != AOTI_TORCH_SUCCESS) check_torch(status, cat("call ", name_));
}

void Operator::check_no_gradient(const StableIValue* stack) const {
  for (size_t i = 0; i < schema_.parameters.size(); ++i) {
    for_each_flat(schema_.parameters[i], stack[i], [&](const FlatArgument& each) {
      if (!each.tensor() || !is_recorded(each.tensor())) return;
      throw UserError("UnsupportedOperation",
                      cat(name_, " has no gradient, but argument ", i,
                          " requires one. Call it under c10::InferenceMode or torch::NoGradGuard, "
                          "or detach its inputs."));
    });
  }
}

bool Operator::needs_python(const StableIValue* stack) const {
  const bool records = aoti_torch_grad_mode_is_enabled();
  bool is_needed = autograd_.has_mode();
  for_each_argument(stack, [&](const FlatArgument& each) {
    AtenTensorHandle tensor = each.tensor();
    if (!tensor) return;
    is_needed |= autograd_.is_subclass(tensor) || autograd_.has_tangent(tensor) ||
                 (records && autograd_.requires_grad(tensor));
  });
  return is_needed;
}

std::shared_ptr<PlanTable> Operator::table_for(std::span<const FlatArgument> arguments,
                                               Invocation& call) {
  std::pmr::string key(call.memory());
  for (const auto& [type, is_none, value, text] : arguments) {
    if (type.is_optional) key += is_none ? '0' : '1';
    if (is_none) continue;
    switch (type.kind) {
      case Kind::Tensor: call.add_tensor(unbox<AtenTensorHandle>(value)); break;
      case Kind::Number: call.add_number(std::bit_cast<Scalar>(value)); break;
      case Kind::Constant: add_to_key(key, value); break;
      case Kind::String: add_to_key(key, text); break;
    }
  }
  return table_for(key);
}

std::shared_ptr<PlanTable> Operator::table_for(std::string_view key) {
  {
    const auto lock = Mutex::share();
    if (const auto found = tables_.find(key); found != tables_.end()) return found->second;
  }
  const std::shared_ptr<PlanTable> made = PlanTable::create({}, last_);
  Tables forgotten;
  const auto lock = Mutex::lock();
  if (tables_.size() == kMaxTables) forgotten.swap(tables_);
  return tables_.try_emplace(std::string(key), made).first->second;
}

void Operator::call_python(const std::string& name, int64_t table, StableIValue* stack) const {
  const MustDefer nested(false);
  std::vector<StableIValue> passed = {static_cast<StableIValue>(table)};
  passed.insert(passed.end(), stack, stack + schema_.parameters.size());
  check_torch(torch_call_dispatcher(name.c_str(), "", passed.data(), TORCH_ABI_VERSION),
              cat("call ", name));
  const std::unique_ptr<StableListOpaque, decltype(&torch_delete_list)> list(
      unbox<StableListHandle>(passed[0]), torch_delete_list);
  const std::string outline = std::exchange(passed_outline, {});
  rethrow_deferred();
  std::vector<OwnedTensor> tensors(size_of(list.get()));
  for (size_t i = 0; i < tensors.size(); ++i) {
    tensors[i].reset(unbox<AtenTensorHandle>(item_of(list.get(), i)));
  }
  box_results(outline, schema_.results, tensors, stack);
}

void implement_replay(const std::string& space, const std::string& name) {
  register_kernel(space, name, [](StableIValue* stack, uint64_t argument_count, uint64_t) {
    wrapping_errors([&] { replay_table(stack, argument_count); });
  });
}

void defer_error(std::exception_ptr error) { deferred_error = std::move(error); }

void pass_outline(std::string outline) { passed_outline = std::move(outline); }

void set_error_wrapper(void (*rethrow)(std::exception_ptr)) { error_wrapper = rethrow; }

}  // namespace tile
