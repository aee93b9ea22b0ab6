#include "csrc/runtime/autograd.h"

#include "csrc/runtime/exported.h"

namespace tile {
namespace {

// A handle points at an at::Tensor, whose one member points at its TensorImpl.
const void* impl_of(AtenTensorHandle tensor) { return *reinterpret_cast<void**>(tensor); }

}  // namespace

std::optional<Autograd> Autograd::find(const Keys& keys) {
  Autograd found;
  found.keys_ = keys;
  const bool is_complete =
      load_exported(found.dispatch_mode_enabled_, "_ZN3c104impl21dispatch_mode_enabledEv") &&
      load_exported(found.tensor_has_dispatch_, "_ZN2at4impl19tensor_has_dispatchERKNS_6TensorE") &&
      load_exported(found.requires_grad_, "_ZNK3c1010TensorImpl13requires_gradEv") &&
      load_exported(found.tangent_, "_ZNK3c1010TensorImpl8_fw_gradEmRKN2at10TensorBaseE") &&
      load_exported(found.bump_version_, "_ZN5torch8autograd4impl12bump_versionERKN2at6TensorE") &&
      load_exported(found.is_excluded_,
                    "_ZN3c104impl28tls_is_dispatch_key_excludedENS_11DispatchKeyE") &&
      load_exported(found.set_excluded_,
                    "_ZN3c104impl29tls_set_dispatch_key_excludedENS_11DispatchKeyEb");
  return is_complete ? std::optional(found) : std::nullopt;
}

bool Autograd::requires_grad(AtenTensorHandle tensor) const {
  return requires_grad_(impl_of(tensor));
}

bool Autograd::has_tangent(AtenTensorHandle tensor) const {
  bool is_defined = false;
  aoti_torch_is_defined(tangent_(impl_of(tensor), 0, tensor), &is_defined);
  return is_defined;
}

Autograd::Below::Below(const Autograd& autograd, bool skips_versions) : autograd_(autograd) {
  for (const uint16_t key : autograd.keys_.autograd) exclude(key);
  if (skips_versions) exclude(autograd.keys_.in_place);
}

Autograd::Below::~Below() {
  for (size_t i = 0; i < count_; ++i) autograd_.set_excluded_(excluded_[i], false);
}

void Autograd::Below::exclude(uint16_t key) {
  if (autograd_.is_excluded_(key)) return;
  autograd_.set_excluded_(key, true);
  excluded_[count_++] = key;
}

}  // namespace tile
