#include "csrc/runtime/operator.h"

#include <array>
#include <mutex>
#include <utility>

#include "codegen/support/error.h"

namespace tile {
namespace {

using BoxedKernel = void (*)(StableIValue* stack, uint64_t arguments, uint64_t results);

constexpr size_t kMaxOperators = 1024;
std::array<std::atomic<Operator*>, kMaxOperators> operators;
std::atomic<size_t> operator_count = 0;
std::atomic<void (*)(std::exception_ptr)> error_wrapper = std::rethrow_exception;
thread_local std::exception_ptr deferred_error;

template <class Work>
void wrapping_errors(const Work& work) {
  try {
    work();
  } catch (const std::exception&) {
    error_wrapper.load()(std::current_exception());
  }
}

[[gnu::noinline]] void call_operator(size_t index, StableIValue* stack, uint64_t result_count) {
  wrapping_errors([&] { operators[index].load()->call(stack, result_count); });
}

// The stable ABI takes a bare function pointer, so each operator needs a function of its own.
template <size_t Index>
void thunk(StableIValue* stack, uint64_t /*argument_count*/, uint64_t result_count) {
  call_operator(Index, stack, result_count);
}

template <size_t... Indices>
constexpr auto make_thunks(std::index_sequence<Indices...> /*indices*/) {
  return std::array<BoxedKernel, sizeof...(Indices)>{thunk<Indices>...};
}

void register_kernel(const std::string& space, const std::string& name, BoxedKernel kernel) {
  // The library is never deleted, and keeps pointing at the namespace's name.
  const auto* kept = new std::string(space);
  TorchLibraryHandle library = nullptr;
  check_torch(aoti_torch_library_init_impl(kept->c_str(), "CompositeExplicitAutograd", __FILE__,
                                           __LINE__, &library),
              "open a library");
  check_torch(torch_library_impl(library, name.c_str(), kernel, TORCH_ABI_VERSION),
              cat("register ", space, "::", name));
}

void replay_table(StableIValue* stack) {
  const std::shared_ptr<PlanTable> table = PlanTable::find(static_cast<int64_t>(stack[0]));
  if (!table) throw UserError("InvalidAPIUsage", "The kernel of this recorded call is gone.");
  const std::vector<bool>& is_tensor = table->is_tensor();
  Invocation call;
  std::pmr::vector<OwnedTensor> owned(is_tensor.size(), call.memory());
  for (size_t i = 0; i < is_tensor.size(); ++i) {
    if (is_tensor[i]) owned[i].reset(unbox<AtenTensorHandle>(stack[1 + i]));
  }
  for (size_t i = 0; i < is_tensor.size(); ++i) {
    is_tensor[i] ? call.add_tensor(owned[i].get())
                 : call.add_number(std::bit_cast<Scalar>(stack[1 + i]));
  }
  const std::shared_ptr<const Plan> plan = table->match(call);
  auto results = plan ? call.replay(*plan) : std::pmr::vector<OwnedTensor>();
  StableListHandle list = nullptr;
  check_torch(torch_new_list_reserve_size(results.size(), &list), "make a list");
  for (OwnedTensor& result : results) torch_list_push_back(list, box(result.release()));
  stack[0] = static_cast<StableIValue>(plan ? plan->tag : -1);
  stack[1] = box(list);
}

void add_to_key(std::pmr::string& key, uint64_t word) {
  key.append(std::bit_cast<std::array<char, sizeof word>>(word).data(), sizeof word);
}

void add_to_key(std::pmr::string& key, StringHandle text) {
  size_t length = 0;
  const char* letters = nullptr;
  torch_string_length(text, &length);
  torch_string_c_str(text, &letters);
  add_to_key(key, length);
  key.append(letters, length);
}

}  // namespace

Operator& Operator::implement(const std::string& space, const std::string& name,
                              std::string on_miss, std::vector<Parameter> parameters,
                              std::shared_ptr<LastPlan> last) {
  static constexpr auto kThunks = make_thunks(std::make_index_sequence<kMaxOperators>());
  const size_t index = operator_count++;
  if (index >= kMaxOperators) {
    throw UserError("InvalidAPIUsage",
                    cat("A process can register at most ", kMaxOperators, " operators."));
  }
  auto* made = new Operator;
  made->on_miss_ = std::move(on_miss);
  made->parameters_ = std::move(parameters);
  made->last_ = std::move(last);
  operators[index] = made;
  register_kernel(space, name, kThunks[index]);
  return *made;
}

void Operator::forget_plans() {
  const std::unique_lock lock(mutex_);
  tables_.clear();
}

void Operator::call(StableIValue* stack, size_t result_count) {
  Invocation call;
  std::pmr::vector<OwnedTensor> results(call.memory());
  std::shared_ptr<PlanTable> table;
  std::shared_ptr<const Plan> plan;
  try {
    std::pmr::string key(call.memory());
    read_arguments(stack, call, key);
    table = table_for(key);
    plan = table->match(call);
    if (plan) results = call.replay(*plan);
  } catch (...) {
    free_arguments(stack);
    throw;
  }
  if (!plan) return miss(*table, stack, result_count);
  free_arguments(stack);
  TILE_CHECK(results.size() == result_count, "a plan does not match its operator's schema");
  for (size_t i = 0; i < result_count; ++i) stack[i] = box(results[i].release());
}

void Operator::read_arguments(const StableIValue* stack, Invocation& call,
                              std::pmr::string& key) const {
  for (const auto [kind, is_optional] : parameters_) {
    StableIValue value = *stack++;
    if (is_optional) {
      key += value == 0 ? '0' : '1';
      if (value == 0) continue;
      value = *unbox<StableIValue*>(value);
    }
    switch (kind) {
      case Kind::Tensor: call.add_tensor(unbox<AtenTensorHandle>(value)); break;
      case Kind::Number: call.add_number(std::bit_cast<Scalar>(value)); break;
      case Kind::Constant: add_to_key(key, value); break;
      case Kind::String: add_to_key(key, unbox<StringHandle>(value)); break;
    }
  }
}

void Operator::free_arguments(const StableIValue* stack) const {
  for (const auto [kind, is_optional] : parameters_) {
    StableIValue value = *stack++;
    if (is_optional) {
      if (value == 0) continue;
      value = *std::unique_ptr<StableIValue>(unbox<StableIValue*>(value));
    }
    if (kind == Kind::Tensor) TensorDeleter()(unbox<AtenTensorHandle>(value));
    if (kind == Kind::String) torch_delete_string(unbox<StringHandle>(value));
  }
}

std::shared_ptr<PlanTable> Operator::table_for(std::string_view key) {
  {
    const std::shared_lock lock(mutex_);
    if (const auto found = tables_.find(key); found != tables_.end()) return found->second;
  }
  const std::unique_lock lock(mutex_);
  return tables_.try_emplace(std::string(key), PlanTable::create({}, last_)).first->second;
}

void Operator::miss(const PlanTable& table, StableIValue* stack, size_t result_count) const {
  std::vector<StableIValue> passed = {static_cast<StableIValue>(table.number())};
  passed.insert(passed.end(), stack, stack + parameters_.size());
  check_torch(torch_call_dispatcher(on_miss_.c_str(), "", passed.data(), TORCH_ABI_VERSION),
              cat("call ", on_miss_));
  const std::unique_ptr<StableListOpaque, decltype(&torch_delete_list)> results(
      unbox<StableListHandle>(passed[0]), torch_delete_list);
  if (deferred_error) std::rethrow_exception(std::exchange(deferred_error, nullptr));
  size_t size = 0;
  torch_list_size(results.get(), &size);
  TILE_CHECK(size == result_count, on_miss_, " does not match its operator's schema");
  for (size_t i = 0; i < size; ++i) torch_list_get_item(results.get(), i, &stack[i]);
}

void implement_replay(const std::string& space, const std::string& name) {
  register_kernel(space, name, [](StableIValue* stack, uint64_t, uint64_t) {
    wrapping_errors([&] { replay_table(stack); });
  });
}

void defer_error(std::exception_ptr error) { deferred_error = std::move(error); }

void set_error_wrapper(void (*rethrow)(std::exception_ptr)) { error_wrapper = rethrow; }

}  // namespace tile
