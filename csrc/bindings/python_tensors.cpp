#include "csrc/bindings/python_tensors.h"

#include <algorithm>

#include "csrc/runtime/exported.h"

namespace nb = nanobind;

namespace tile {
namespace {

constexpr size_t kMostImplWords = 26;  // PyTorch asserts this of sizeof(TensorImpl).

// A Python tensor holds an at::Tensor after its header, and a handle is a pointer to one.
AtenTensorHandle handle_in(nb::handle tensor) {
  return reinterpret_cast<AtenTensorHandle>(tensor.ptr() + 1);
}

const uint64_t* impl_words(nb::handle tensor) {
  return *reinterpret_cast<const uint64_t**>(handle_in(tensor));
}

}  // namespace

std::optional<PythonTensors> PythonTensors::find(const Autograd& autograd,
                                                 std::vector<nb::object> types, uint64_t plain_keys,
                                                 const std::vector<Sample>& samples) {
  PythonTensors found;
  found.autograd_ = autograd;
  found.types_ = std::move(types);
  found.plain_keys_ = plain_keys;
  void* bindings = dlopen("libtorch_python.so", RTLD_LAZY | RTLD_NOLOAD);
  const bool is_complete =
      bindings && thread_keys() &&
      load_exported(found.wrap_, "_Z16THPVariable_WrapRKN2at10TensorBaseE", bindings) &&
      load_exported(found.has_function_mode_, "_ZN2at4impl27torch_function_mode_enabledEv") &&
      load_exported(found.has_observers_, "_ZN2at12hasCallbacksEv") &&
      std::ranges::all_of(samples, [](const Sample& sample) {
        return std::bit_cast<uintptr_t>(impl_words(sample.tensor)) == sample.impl;
      });
  if (!is_complete) return std::nullopt;
  for (; found.keys_word_ < kMostImplWords; ++found.keys_word_) {
    const auto holds_keys = [&](const Sample& sample) {
      return impl_words(sample.tensor)[found.keys_word_] == sample.keys;
    };
    if (std::ranges::all_of(samples, holds_keys)) return found;
  }
  return std::nullopt;
}

const PythonTensors::ThreadKeys* PythonTensors::thread_keys() {
  // Looking up a thread-local variable gives the calling thread's.
  thread_local const auto* const keys =
      exported<const ThreadKeys>("_ZN3c104impl26raw_local_dispatch_key_setE");
  return keys;
}

void PythonTensors::tolerate_thread_state() {
  harmless_.included |= thread_keys()->included;
  harmless_.excluded |= thread_keys()->excluded;
}

bool PythonTensors::is_unobserved() const {
  const ThreadKeys& keys = *thread_keys();
  return (keys.included & ~harmless_.included) == 0 && (keys.excluded & ~harmless_.excluded) == 0 &&
         !has_function_mode_() && !has_observers_();
}

AtenTensorHandle PythonTensors::plain_tensor(nb::handle object) const {
  const bool is_plain =
      std::ranges::any_of(types_, [&](nb::handle type) { return object.type().is(type); }) &&
      (impl_words(object)[keys_word_] & ~plain_keys_) == 0;
  return is_plain ? handle_in(object) : nullptr;
}

nb::object PythonTensors::wrap(AtenTensorHandle tensor) const {
  PyObject* wrapped = wrap_(tensor);
  if (!wrapped) nb::raise_python_error();
  return nb::steal(wrapped);
}

}  // namespace tile
