// The committed bundle of version 1 has `statistics` and `accumulate` of test_bundle.py for
// x86-64-v3, and `product` for sm_90a.
#include <gmock/gmock.h>

#include <numeric>
#include <random>

#include "codegen/cpu/llvm/jit.h"
#include "csrc/binary/fields.h"
#include "csrc/bundle/describe.h"
#include "csrc/bundle/loaded_bundle.h"
#include "csrc/bundle/targets.h"
#include "csrc/cache/files.h"
#include "csrc/runtime/make_plan.h"
#include "tests/environment.h"
#include "torch_tile/bundle.h"

namespace tile {
namespace {

struct Older {
  int first = 0;
};
struct Newer {
  int first = 0;
  std::optional<bool> second = true;
};

}  // namespace

template <>
inline constexpr auto kFields<Older> = fields(&Older::first);
template <>
inline constexpr auto kFields<Newer> = fields(&Newer::first, &Newer::second);

namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using testing::ThrowsMessage;

std::string stored() { return read_file(VERSION_1_BUNDLE, kMaxBundleBytes); }

Bundle for_targets(std::vector<Bundle::Target> targets) { return {std::move(targets), {}, {}}; }

Plan plan_on_device(const Bundle::Variant& variant, int ordinal) {
  const std::vector<std::shared_ptr<const Executable>> none(variant.binaries.size());
  return make_plan(program_on_device(variant, ordinal), none);
}

TEST(Archive, NumbersSurviveAndMustFitTheirTypes) {
  const Ints numbers = {0, -1, 63, 64, -65, INT64_MAX, INT64_MIN};
  EXPECT_EQ(decode<Ints>(encode(numbers)), numbers);
  EXPECT_THROW(decode<int>(encode(int64_t{1} << 31)), Unreadable);
  EXPECT_THROW(decode<bool>(encode(2)), Unreadable);
  EXPECT_THROW(decode<int64_t>(std::string(11, '\xFF')), Unreadable);
  EXPECT_THROW(decode<int>(encode(1, 2)), Unreadable);
}

TEST(Archive, AStructMayGainFields) {
  EXPECT_THAT(decode<Newer>(encode(Older{7})), testing::FieldsAre(7, true));
  EXPECT_THAT([] { decode<Older>(encode(Newer{})); },
              ThrowsMessage<Unreadable>(HasSubstr("a newer torch-tile")));
}

TEST(Archive, AShortInputCannotClaimMuchMemory) {
  EXPECT_THROW(decode<std::string>(encode(int64_t{1} << 40)), Unreadable);
  EXPECT_THROW(decode<Ints>(encode(-1)), Unreadable);
  EXPECT_THROW(decode<std::vector<GpuKernel>>(encode(1 << 20) + std::string(1 << 20, '\0')),
               Unreadable);
}

TEST(Bundle, Version1KeepsItsMeaningForAGpu) {
  const Bundle bundle = bundle_from_bytes(bundle_to_bytes(bundle_from_bytes(stored())));
  const Bundle::Operator& product = bundle.operators.back();
  const Bundle::Variant& variant = product.variants.at(0);
  EXPECT_EQ(product.name + describe_call(Signature(product), variant.example),
            "product(a=bfloat16[64, 64], b=bfloat16[64, 64])");
  const auto& [kernel, code] = std::get<DeviceKernel>(bundle.binaries.at(variant.binaries.at(0)));
  EXPECT_THAT(code.image, testing::StartsWith("\177ELF"));
  EXPECT_EQ(kernel.params, std::vector(3, Type::pointer(DType::BF16)));
  EXPECT_THAT(kernel.tensor_maps.at(0),
              testing::FieldsAre(2, DType::BF16, testing::SizeIs(2), testing::SizeIs(1),
                                 ElementsAre(32, 16), 64));
  EXPECT_THAT(std::tuple(kernel.cluster, kernel.threads, kernel.shared_bytes, kernel.registers),
              testing::FieldsAre(1, 256, 28736, 0));
}

TEST(Bundle, ACudaPlanMovesToAnyDevice) {
  const Bundle bundle = bundle_from_bytes(stored());
  const Signature signature(bundle.operators.back());
  const Bundle::Variant& variant = bundle.operators.back().variants.at(0);
  const Plan plan = plan_on_device(variant, 3);
  const auto broken = [&](int first_device, int second_device) {
    std::vector<Scalar> inputs;
    for (const int64_t device : {first_device, second_device}) {
      for (const int64_t input : Ints{2, aoti_torch_dtype_bfloat16(), aoti_torch_device_type_cuda(),
                                      device, 4096, 64, 64, 64, 1}) {
        inputs.push_back({input});
      }
    }
    return broken_condition(signature, variant, plan, variant.example, inputs);
  };
  EXPECT_EQ(broken(3, 3), "");
  EXPECT_EQ(broken(3, 0), "b on the device of the first tensor");
  EXPECT_EQ(std::get<Plan::Allocate>(plan.steps.at(0)).device_index, 3);
}

// With its checksum made right again, as only a bug or a forger would leave it.
void expect_changes_refused_or_in_bounds(std::string_view kind, const std::string& whole,
                                         const std::vector<size_t>& places) {
  std::mt19937 random(0);  // NOLINT(bugprone-random-generator-seed)
  int accepted = 0;
  for (const size_t place : places) {
    std::string changed = whole;
    changed[place] =
        random() % 2 == 0 ? whole[random() % whole.size()] : static_cast<char>(random() % 16);
    try {
      const Bundle bundle = bundle_from_bytes(seal(kind, changed));
      choose_cuda_target(bundle, "sm_86");
      for (const Bundle::Operator& each : bundle.operators) {
        for (const Bundle::Variant& variant : each.variants) {
          Plan plan = plan_on_device(variant, 1);
          plan.input_guards.clear();
          const std::vector<Scalar> inputs(plan.input_count);
          broken_condition(Signature(each), variant, plan, variant.example, inputs);
        }
      }
      ++accepted;
    } catch (const Unreadable&) {
      EXPECT_THROW(bundle_from_bytes(seal(kind, whole.substr(0, place))), Unreadable);
    }
  }
  EXPECT_GT(accepted, 0);
}

std::vector<size_t> from_to(size_t begin, size_t end) {
  std::vector<size_t> places(end - begin);
  std::iota(places.begin(), places.end(), begin);
  return places;
}

TEST(Bundle, AnyChangedContentsAreRefusedOrInBounds) {
  Bundle small = bundle_from_bytes(stored());
  for (Binary& binary : small.binaries) {
    if (auto* cpu = std::get_if<CpuKernel>(&binary)) cpu->object.clear();
    if (auto* device = std::get_if<DeviceKernel>(&binary)) device->code = {};
  }
  for (Bundle::Operator& each : small.operators) each.variants.resize(1);
  const std::string whole(unseal("torch-tile bundle 2", bundle_to_bytes(small)));
  expect_changes_refused_or_in_bounds("torch-tile bundle 2", whole, from_to(0, whole.size()));
}

TEST(Bundle, SoAreThePlansOfVersion1) {
  const std::string whole(unseal("torch-tile bundle 1", stored()));
  expect_changes_refused_or_in_bounds("torch-tile bundle 1", whole,
                                      from_to(whole.rfind("statistics"), whole.size()));
}

TEST(Bundle, EachKindOfIndexIsChecked) {
  const Bundle good = bundle_from_bytes(stored());
  const auto refusal = [&](const auto& spoil) -> std::string {
    Bundle bundle = good;
    spoil(bundle, bundle.operators.back().variants.at(0));
    try {
      bundle_to_bytes(bundle);
    } catch (const Unreadable& error) {
      return error.what();
    }
    return "";
  };
#define EDIT(from, to) v.program.replace(v.program.find(from), std::size(from) - 1, to)
#define EXPECT_REFUSED(change, words)                                                           \
  EXPECT_THAT(                                                                                  \
      refusal([]([[maybe_unused]] Bundle& b, [[maybe_unused]] Bundle::Variant& v) { change; }), \
      HasSubstr(words))
  EXPECT_REFUSED(v.target = 9, "target 9");
  EXPECT_REFUSED(v.target = 0, "another device");
  EXPECT_REFUSED(v.binaries[0] = -1, "binary -1");
  EXPECT_REFUSED(v.binaries[0] = 0, "does not suit its binary");
  EXPECT_REFUSED(v.binaries.clear(), "kernel 0");
  EXPECT_REFUSED(v.example[0] = Scalar{}, "does not suit its schema");
  EXPECT_REFUSED(std::get<Bundle::TensorArgument>(v.example[0]).sizes.clear(),
                 "does not suit its example");
  EXPECT_REFUSED(EDIT("guard %", "guard %nothing"), "is not defined");
  EXPECT_REFUSED(EDIT("guard %", "dot %"), "wrong number of operands");
  EXPECT_REFUSED(EDIT("cuda:0", "cuda:1"), "another device");
  EXPECT_REFUSED(EDIT("return", "return %0 //"), "returns an argument");
  EXPECT_REFUSED(EDIT("return", "return //"), "wrong results");
  EXPECT_REFUSED(std::get<DeviceKernel>(b.binaries.back()).kernel.tensor_maps[0].pointer = 3,
                 "param");
  EXPECT_REFUSED(b.operators[0].schema = "(Tensor[][] x) -> Tensor", "schema");
  EXPECT_REFUSED(b.operators[0].name = "a(b", "a name");
#undef EXPECT_REFUSED
#undef EDIT
}

TEST(Targets, AProcessorTakesTheBestCodeThatItCanRun) {
  const Bundle bundle = for_targets({{"sim:sm_90a", {}},
                                     {"x86-64-v4", {"x86_64", "avx2", "avx512f", "avx512vl"}},
                                     {"x86-64-v3", {"x86_64", "avx2"}}});
  EXPECT_EQ(choose_cpu_target(bundle, {"x86_64", "avx2", "avx512f", "avx512vl"}).target, 1);
  EXPECT_EQ(choose_cpu_target(bundle, {"x86_64", "avx2", "avx512f"}).target, 2);
  EXPECT_EQ(choose_cpu_target(bundle, {"aarch64", "avx2"}).target, 0);

  std::vector<std::string> features = host_features();
  features.emplace_back("avx9000");
  EXPECT_THAT(
      [&] { check_this_computer(for_targets({{"cpu", features}})); },
      ThrowsMessage<Unreadable>(testing::StrEq("it is for cpu, but this processor lacks "
                                               "features that the code for cpu needs: avx9000")));
}

TEST(Targets, AGpuTakesOnlyCodeOfItsGenerationThatFits) {
  const Bundle bundle =
      for_targets({{"sm_80", {}}, {"sm_86", {}}, {"sm_90", {}}, {"sm_90a", {}}, {"sm_100a", {}}});
  EXPECT_EQ(choose_cuda_target(bundle, "sm_80").target, 0);
  EXPECT_EQ(choose_cuda_target(bundle, "sm_89").target, 1);
  EXPECT_EQ(choose_cuda_target(bundle, "sm_90a").target, 3);
  EXPECT_EQ(choose_cuda_target(bundle, "sm_103").target, std::nullopt);
  const Bundle with_more_shared_memory = for_targets({{"sm_80", {}}});
  const TargetChoice none = choose_cuda_target(with_more_shared_memory, "sm_86");
  EXPECT_EQ(none.target, std::nullopt);
  EXPECT_EQ(explain(with_more_shared_memory, none), "it is for sm_80, but the GPU is sm_86");
}

TEST(Library, RegistersAllOfABundleOrNothing) {
  const TemporaryFolder folder;
  Bundle bundle = bundle_from_bytes(stored());
  bundle.targets[0].features = host_features();  // Nothing is run.
  const auto load = [&] {
    write_atomically(folder.path() + "/part", bundle_to_bytes(bundle));
    return torch_tile::load_bundle(folder.path() + "/part", "library");
  };
  const std::vector<Bundle::Operator> all = bundle.operators;
  bundle.operators = {all[1]};
  EXPECT_THAT(load(), ElementsAre("library::accumulate"));
  bundle.operators = all;
  EXPECT_THAT(load, ThrowsMessage<std::runtime_error>(HasSubstr("library::accumulate")));
  bundle.operators = {all[0]};
  EXPECT_THAT(load(), ElementsAre("library::statistics"));
}

TEST(Library, RefusesAnArgumentThatRequiresAGradient) {
  const TemporaryFolder folder;
  Bundle bundle = bundle_from_bytes(stored());
  bundle.targets[0].features = host_features();
  bundle.operators = {bundle.operators[1]};
  write_atomically(folder.path() + "/part", bundle_to_bytes(bundle));
  torch_tile::load_bundle(folder.path() + "/part", "gradients");
  const auto accumulate = [](bool requires_grad) {
    std::array<StableIValue, 2> stack{};
    for (StableIValue& each : stack) {
      const int64_t size = 8;
      const int64_t stride = 1;
      AtenTensorHandle tensor = nullptr;
      aoti_torch_empty_strided(1, &size, &stride, aoti_torch_dtype_float32(),
                               aoti_torch_device_type_cpu(), 0, &tensor);
      aoti_torch_zero_(tensor);
      each = box(tensor);
    }
    torch_set_requires_grad(unbox<AtenTensorHandle>(stack[1]), requires_grad);
    return torch_call_dispatcher("gradients::accumulate", "", stack.data(), TORCH_ABI_VERSION);
  };
  EXPECT_EQ(accumulate(false), AOTI_TORCH_SUCCESS);
  EXPECT_NE(accumulate(true), AOTI_TORCH_SUCCESS);
  aoti_torch_grad_mode_set_enabled(false);
  EXPECT_EQ(accumulate(true), AOTI_TORCH_SUCCESS);
  aoti_torch_grad_mode_set_enabled(true);
}

}  // namespace
}  // namespace tile
