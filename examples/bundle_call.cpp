// Calls the operator that bundle_export.py wrote, through LibTorch's dispatcher and with no Python.
// docs/deployment.md has the command that builds it.
//
// Usage: bundle_call FILE [DEVICE]
#include <ATen/core/Tensor.h>
#include <ATen/core/dispatch/Dispatcher.h>
#include <ATen/ops/randn.h>
#include <torch_tile/bundle.h>

#include <iostream>

int main(int count, char** words) try {
  if (count < 2) throw std::invalid_argument("Usage: bundle_call FILE [DEVICE]");
  for (const std::string& name : torch_tile::load_bundle(words[1])) {
    std::cout << "loaded " << name << '\n';
  }
  const auto scaled_rows = c10::Dispatcher::singleton()
                               .findSchemaOrThrow("example::scaled_rows", "")
                               .typed<at::Tensor(const at::Tensor&, double)>();

  const at::Tensor x = at::randn({1000, 256}, at::Device(count > 2 ? words[2] : "cpu"));
  const at::Tensor result = scaled_rows.call(x, 0.5);
  const bool agrees = result.allclose(x.mul(0.5).div(x.abs().amax(-1, true)));
  std::cout << result.sizes() << (agrees ? " agrees with" : " differs from") << " ATen\n";
  return agrees ? 0 : 1;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 2;
}
