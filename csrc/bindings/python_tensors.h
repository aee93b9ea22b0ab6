// Takes tensors from Python and gives them back with no trip through PyTorch's dispatcher.
#pragma once

#include <nanobind/nanobind.h>

#include <optional>
#include <vector>

#include "csrc/runtime/autograd.h"

namespace tile {

// None of this is in the stable ABI. `find` checks each layout that it relies on against samples,
// and where one differs, every call goes through the dispatcher.
class PythonTensors {
 public:
  struct Sample {
    nanobind::object tensor;
    uintptr_t impl = 0;  // The address of its TensorImpl.
    uint64_t keys = 0;   // Its dispatch keys.
  };

  // `types` are the classes with no behaviour of their own, and `plain_keys` are the dispatch keys
  // that a dense tensor of one may have.
  static std::optional<PythonTensors> find(const Autograd& autograd,
                                           std::vector<nanobind::object> types, uint64_t plain_keys,
                                           const std::vector<Sample>& samples);

  // From now on, the dispatch keys that this thread has now included or excluded are harmless.
  void tolerate_thread_state();

  // Whether no mode, transform, autocast or profiler wants to see this thread's calls.
  bool is_unobserved() const;

  // Borrows the tensor. Null for anything but a plain dense one.
  AtenTensorHandle plain_tensor(nanobind::handle object) const;
  nanobind::object wrap(AtenTensorHandle tensor) const;

  const Autograd& autograd() const { return autograd_; }

 private:
  // How a thread's keys differ from the default.
  struct ThreadKeys {
    uint64_t included = 0;
    uint64_t excluded = 0;
  };

  static const ThreadKeys* thread_keys();

  Autograd autograd_;
  std::vector<nanobind::object> types_;
  uint64_t plain_keys_ = 0;
  size_t keys_word_ = 0;  // Where a TensorImpl holds its keys.
  ThreadKeys harmless_;
  PyObject* (*wrap_)(AtenTensorHandle) = nullptr;
  bool (*has_function_mode_)() = nullptr;
  bool (*has_observers_)() = nullptr;
};

}  // namespace tile
