#include "csrc/bundle/bundle.h"

#include <charconv>

#include "csrc/binary/fields.h"
#include "csrc/bundle/check.h"

namespace tile {

// As in fields.h, these lists can only grow at their ends.
template <>
inline constexpr auto kFields<Plan::Guard> = fields(&Plan::Guard::index, &Plan::Guard::value);
template <>
inline constexpr auto kFields<Plan::Geometry> =
    fields(&Plan::Geometry::sizes, &Plan::Geometry::strides, &Plan::Geometry::offset);
template <>
inline constexpr auto kFields<Plan::Tensor> = fields(&Plan::Tensor::buffer, &Plan::Tensor::view);
template <>
inline constexpr auto kFields<Plan::Allocate> =
    fields(&Plan::Allocate::geometry, &Plan::Allocate::dtype, &Plan::Allocate::device_type,
           &Plan::Allocate::device_index);
template <>
inline constexpr auto kFields<Plan::Number> = fields(&Plan::Number::slot, &Plan::Number::dtype);
template <>
inline constexpr auto kFields<Plan::Operand> =
    fields(&Plan::Operand::value, &Plan::Operand::is_optional);
template <>
inline constexpr auto kFields<Plan::Call> =
    fields(&Plan::Call::name, &Plan::Call::overload, &Plan::Call::operands);
template <>
inline constexpr auto kFields<Plan::Argument> =
    fields(&Plan::Argument::slot, &Plan::Argument::buffer);
template <>
inline constexpr auto kFields<Plan::Launch> =
    fields(&Plan::Launch::executable, &Plan::Launch::arguments);
template <>
inline constexpr auto kFields<Plan> =
    fields(&Plan::tag, &Plan::input_count, &Plan::input_guards, &Plan::program, &Plan::guards,
           &Plan::steps, &Plan::results, &Plan::nondeterministic);
template <>
inline constexpr auto kFields<Bundle::Target> =
    fields(&Bundle::Target::name, &Bundle::Target::features);
template <>
inline constexpr auto kFields<Bundle::TensorArgument> =
    fields(&Bundle::TensorArgument::dtype, &Bundle::TensorArgument::sizes);
template <>
inline constexpr auto kFields<Bundle::Variant> =
    fields(&Bundle::Variant::target, &Bundle::Variant::example, &Bundle::Variant::plan,
           &Bundle::Variant::binaries);
template <>
inline constexpr auto kFields<Bundle::Operator> =
    fields(&Bundle::Operator::space, &Bundle::Operator::name, &Bundle::Operator::schema,
           &Bundle::Operator::constants, &Bundle::Operator::autocast, &Bundle::Operator::variants);
template <>
inline constexpr auto kFields<Bundle> =
    fields(&Bundle::targets, &Bundle::binaries, &Bundle::operators);

namespace {

constexpr std::string_view kMagic = "torch-tile bundle ";
constexpr int kVersion = 1;

}  // namespace

std::string bundle_to_bytes(const Bundle& bundle) {
  check_bounds(bundle);
  std::string bytes = seal(cat(kMagic, kVersion), encode(bundle));
  if (bytes.size() > kMaxBundleBytes) throw Unreadable("it is larger than the limit of 1 GiB");
  return bytes;
}

Bundle bundle_from_bytes(std::string_view bytes) {
  if (!bytes.starts_with(kMagic)) {
    throw Unreadable(bytes.empty() ? "it is empty" : "it is not a bundle from torch_tile.export");
  }
  int version = 0;
  std::from_chars(bytes.begin() + kMagic.size(), bytes.end(), version);
  if (version > kVersion) {
    throw Unreadable(cat("its format has version ", version, ", and this release reads up to ",
                         kVersion, "; it needs a newer torch-tile"));
  }
  auto bundle = decode<Bundle>(unseal(cat(kMagic, kVersion), bytes));
  check_bounds(bundle);
  return bundle;
}

}  // namespace tile
