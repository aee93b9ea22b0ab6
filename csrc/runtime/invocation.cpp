#include "csrc/runtime/invocation.h"

#include "codegen/support/address_ranges.h"
#include "codegen/support/error.h"
#include "csrc/out_of_memory.h"
#include "csrc/runtime/determinism.h"

namespace tile {
namespace {

int64_t address_of(AtenTensorHandle tensor) {
  void* data = nullptr;
  check_torch(aoti_torch_get_data_ptr(tensor, &data), "give the address of a tensor");
  return std::bit_cast<int64_t>(data);
}

template <class Result>
Result property(AOTITorchError (*getter)(AtenTensorHandle, Result*), AtenTensorHandle tensor) {
  Result result{};
  check_torch(getter(tensor, &result), "describe a tensor");
  return result;
}

MemoryRange storage_of(AtenTensorHandle tensor) {
  const auto address = static_cast<uintptr_t>(address_of(tensor));
  if (address == 0) return {};
  const size_t element = aoti_torch_dtype_element_size(property(aoti_torch_get_dtype, tensor));
  return {address - property(aoti_torch_get_storage_offset, tensor) * element,
          static_cast<size_t>(property(aoti_torch_get_storage_size, tensor))};
}

// FSDP, for one, frees the storage of a tensor and keeps its shape.
void check_storage(AtenTensorHandle tensor, std::span<const int64_t> sizes, const int64_t* strides,
                   int32_t dtype) {
  int64_t elements = property(aoti_torch_get_storage_offset, tensor) + 1;
  for (size_t i = 0; i < sizes.size(); ++i) {
    if (sizes[i] == 0) return;
    elements += (sizes[i] - 1) * strides[i];
  }
  const int64_t needed = elements * static_cast<int64_t>(aoti_torch_dtype_element_size(dtype));
  const int64_t held = property(aoti_torch_get_storage_size, tensor);
  if (held >= needed) return;
  throw UserError("InvalidAPIUsage",
                  cat("An argument of shape [", join(sizes, ", "), "] needs ", needed,
                      " bytes, but its storage has ", held, ": it was freed or made smaller."));
}

class NoGrad {
 public:
  NoGrad() { aoti_torch_grad_mode_set_enabled(false); }
  ~NoGrad() { aoti_torch_grad_mode_set_enabled(was_enabled_); }
  NoGrad(const NoGrad&) = delete;
  NoGrad& operator=(const NoGrad&) = delete;

 private:
  bool was_enabled_ = aoti_torch_grad_mode_is_enabled();
};

StableIValue box_list(const Ints& numbers) {
  StableListHandle list = nullptr;
  check_torch(torch_new_list_reserve_size(numbers.size(), &list), "make a list");
  for (const int64_t number : numbers) torch_list_push_back(list, number);
  return box(list);
}

}  // namespace

Invocation::Invocation() {
  inputs_.reserve(96);
  slots_.reserve(384);
  buffers_.reserve(12);
}

void Invocation::add_tensor(AtenTensorHandle tensor) {
  if (property(aoti_torch_get_layout, tensor) != aoti_torch_layout_strided()) {
    throw UserError("InvalidAPIUsage", "A kernel takes only strided tensors, not sparse ones.");
  }
  const int64_t rank = property(aoti_torch_get_dim, tensor);
  const int64_t address = address_of(tensor);
  const int32_t dtype = property(aoti_torch_get_dtype, tensor);
  const int64_t* sizes = property(aoti_torch_get_sizes, tensor);
  const int64_t* strides = property(aoti_torch_get_strides, tensor);
  check_storage(tensor, std::span(sizes, rank), strides, dtype);
  inputs_.insert(inputs_.end(), {{rank},
                                 {dtype},
                                 {property(aoti_torch_get_device_type, tensor)},
                                 {property(aoti_torch_get_device_index, tensor)},
                                 {address}});
  for (const int64_t* values : {sizes, strides}) {
    for (int64_t i = 0; i < rank; ++i) inputs_.push_back({values[i]});
  }
  buffers_.push_back({tensor, address, nullptr});
}

bool Invocation::fits(const Plan& plan) {
  if (plan.input_count != inputs_.size() || first_broken(plan.input_guards, inputs_)) return false;
  slots_.resize(plan.program.steps.size());
  plan.program.run(inputs_, slots_);
  return !first_broken(plan.guards, slots_) && (plan.ranges.empty() || are_apart(plan.ranges));
}

bool Invocation::are_apart(std::span<const Plan::Range> ranges) const {
  std::vector<AddressRange> found;
  found.reserve(ranges.size());
  for (const auto& [begin, end, alias, is_written] : ranges) {
    found.push_back({slots_[begin].as_int(), slots_[end].as_int(), alias, is_written});
  }
  bool holds = true;
  for_each_overlap(found, [&](int a, int b) { holds = holds && a == b; });
  return holds;
}

std::pmr::vector<OwnedTensor> Invocation::replay(const Plan& plan) {
  if (!plan.nondeterministic.empty()) alert_nondeterministic(plan.nondeterministic);
  for (const auto& step : plan.steps) std::visit([&](const auto& each) { run(each); }, step);
  std::pmr::vector<OwnedTensor> results(&memory_);
  results.reserve(plan.results.size());
  for (const Plan::Tensor& result : plan.results) {
    // The handle stays valid for later views, since `results` keeps it.
    OwnedTensor& owner = buffers_[result.buffer].owner;
    results.push_back(!result.view && owner ? std::move(owner) : make_tensor(result));
  }
  return results;
}

void Invocation::run(const Plan::Allocate& step) {
  const auto sizes = values_of(step.sizes);
  const auto strides = values_of(step.strides);
  AtenTensorHandle tensor = nullptr;
  if (aoti_torch_empty_strided(std::ssize(sizes), sizes.data(), strides.data(), step.dtype,
                               step.device_type, step.device_index,
                               &tensor) != AOTI_TORCH_SUCCESS) {
    throw OutOfMemory(cat("A kernel's host code could not allocate a tensor of size [",
                          join(sizes, ", "),
                          "]: the device is out of memory. PyTorch has logged the details."));
  }
  OwnedTensor owner(tensor);
  buffers_.push_back({tensor, address_of(tensor), std::move(owner)});
}

void Invocation::run(const Plan::Call& step) {
  std::pmr::vector<StableIValue> stack(&memory_);
  stack.reserve(step.operands.size());
  for (const Plan::Operand& operand : step.operands) stack.push_back(box_operand(operand));
  const NoGrad no_grad;
  if (torch_call_dispatcher(step.name.c_str(), step.overload.c_str(), stack.data(),
                            TORCH_ABI_VERSION) != AOTI_TORCH_SUCCESS) {
    throw std::runtime_error(cat(step.name, " failed in the host code of a kernel"));
  }
  TensorDeleter()(unbox<AtenTensorHandle>(stack[0]));
}

void Invocation::run(const Plan::Launch& step) {
  std::pmr::vector<Scalar> arguments(&memory_);
  arguments.reserve(step.arguments.size());
  for (const auto [slot, buffer] : step.arguments) {
    arguments.push_back({slots_[slot].bits + (buffer < 0 ? 0 : buffers_[buffer].address)});
  }
  const Executable& executable = *step.executable;
  if (step.count == 1 && !executable.checks_bounds()) return executable.launch(arguments);
  std::vector<MemoryRange> tensors;
  if (executable.checks_bounds()) {
    for (const Buffer& buffer : buffers_) {
      if (buffer.tensor) tensors.push_back(storage_of(buffer.tensor));
    }
  }
  executable.launch_merged(arguments, step.count, tensors);
}

void Invocation::run(const Plan::Free& step) { buffers_[step.buffer] = {}; }

std::pmr::vector<int64_t> Invocation::values_of(const std::vector<Plan::Slot>& slots) {
  std::pmr::vector<int64_t> values(&memory_);
  values.reserve(slots.size());
  for (const Plan::Slot slot : slots) values.push_back(slots_[slot].as_int());
  return values;
}

OwnedTensor Invocation::make_tensor(const Plan::Tensor& tensor) {
  AtenTensorHandle base = buffers_[tensor.buffer].tensor;
  AtenTensorHandle made = nullptr;
  if (!tensor.view) {
    check_torch(aoti_torch_new_tensor_handle(base, &made), "share a tensor");
    return OwnedTensor(made);
  }
  const auto sizes = values_of(tensor.view->sizes);
  const auto strides = values_of(tensor.view->strides);
  check_torch(aoti_torch__reinterpret_tensor(base, std::ssize(sizes), sizes.data(), strides.data(),
                                             slots_[tensor.view->offset].as_int(), &made),
              "view a tensor");
  return OwnedTensor(made);
}

OwnedTensor Invocation::make_tensor(const Plan::Number& number) const {
  const Scalar value = slots_[number.slot];
  AtenTensorHandle made = nullptr;
  const auto wrap = [&] {
    switch (number.dtype) {
      case DType::Bool: return aoti_torch_scalar_to_tensor_bool(value.bits != 0, &made);
      case DType::I64: return aoti_torch_scalar_to_tensor_int64(value.as_int(), &made);
      case DType::F32:
        return aoti_torch_scalar_to_tensor_float32(static_cast<float>(value.as_float()), &made);
      default: return aoti_torch_scalar_to_tensor_float64(value.as_float(), &made);
    }
  };
  check_torch(wrap(), "make a tensor of a number");
  return OwnedTensor(made);
}

StableIValue Invocation::box_operand(const Plan::Operand& operand) {
  StableIValue boxed = 0;
  if (const auto* tensor = std::get_if<Plan::Tensor>(&operand.value)) {
    boxed = box(make_tensor(*tensor).release());
  } else if (const auto* number = std::get_if<Plan::Number>(&operand.value)) {
    boxed = box(make_tensor(*number).release());
  } else if (const auto* integer = std::get_if<int64_t>(&operand.value)) {
    boxed = *integer;
  } else if (const auto* list = std::get_if<Ints>(&operand.value)) {
    boxed = box_list(*list);
  } else {
    return 0;
  }
  return operand.is_optional ? box(new StableIValue(boxed)) : boxed;
}

}  // namespace tile
