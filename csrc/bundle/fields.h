// What is stored of a bundle. As in csrc/binary/fields.h, these lists can only grow at their ends.
#pragma once

#include "csrc/binary/fields.h"
#include "csrc/bundle/bundle.h"

namespace tile {

template <>
inline constexpr auto kFields<Bundle::Target> =
    fields(&Bundle::Target::name, &Bundle::Target::features);
template <>
inline constexpr auto kFields<Bundle::TensorArgument> =
    fields(&Bundle::TensorArgument::dtype, &Bundle::TensorArgument::sizes);
template <>
inline constexpr auto kFields<Bundle::Variant> =
    fields(&Bundle::Variant::target, &Bundle::Variant::example, &Bundle::Variant::program,
           &Bundle::Variant::binaries, &Bundle::Variant::outline);
template <>
inline constexpr auto kFields<Bundle::Operator> =
    fields(&Bundle::Operator::space, &Bundle::Operator::name, &Bundle::Operator::schema,
           &Bundle::Operator::constants, &Bundle::Operator::autocast, &Bundle::Operator::variants);
template <>
inline constexpr auto kFields<Bundle> =
    fields(&Bundle::targets, &Bundle::binaries, &Bundle::operators);

}  // namespace tile
