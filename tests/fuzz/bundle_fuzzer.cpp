// Any bytes are refused, or else hold a bundle whose plans can be checked and described. Its
// machine code is not loaded: that is trusted, as a shared library is.
#include "csrc/bundle/bundle.h"
#include "csrc/bundle/describe.h"
#include "csrc/bundle/loaded_bundle.h"
#include "csrc/bundle/targets.h"
#include "csrc/cache/seal.h"
#include "csrc/runtime/make_plan.h"

namespace tile {
namespace {

// All that a call does with a variant, short of allocating and launching.
void try_variant(const Signature& signature, const Bundle::Variant& variant) {
  describe_call(signature, variant.example);
  const std::vector<std::shared_ptr<const Executable>> none(variant.binaries.size());
  Plan plan = make_plan(program_on_device(variant, 1), none);
  std::vector<Scalar> inputs(plan.input_count, Scalar::of_int(16));
  broken_condition(signature, variant, plan, variant.example, inputs);
  for (const Plan::Guard& guard : plan.input_guards) inputs.at(guard.index) = guard.value;
  plan.input_guards.clear();
  broken_condition(signature, variant, plan, variant.example, inputs);
}

void try_bundle(std::string_view bytes) {
  Bundle bundle;
  try {
    bundle = bundle_from_bytes(bytes);
  } catch (const Unreadable&) {
    return;
  }
  explain(bundle, choose_cuda_target(bundle, "sm_86"));
  explain(bundle, choose_cpu_target(bundle, {"x86_64", "avx2"}));
  for (const Bundle::Operator& each : bundle.operators) {
    for (const Bundle::Variant& variant : each.variants) try_variant(Signature(each), variant);
  }
  const std::string written = bundle_to_bytes(bundle);
  TILE_CHECK(bundle_to_bytes(bundle_from_bytes(written)) == written, "writing changes a bundle");
}

}  // namespace
}  // namespace tile

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  const std::string_view bytes(reinterpret_cast<const char*>(data), size);
  tile::try_bundle(bytes);
  // No search would guess a checksum.
  for (const char* kind : {"torch-tile bundle 1", "torch-tile bundle 2"}) {
    tile::try_bundle(tile::seal(kind, bytes));
  }
  return 0;
}
