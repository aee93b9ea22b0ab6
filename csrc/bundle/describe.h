// Calls and guards in the words of Python, for the error of a call that was not exported.
#pragma once

#include <span>
#include <string>

#include "csrc/bundle/signature.h"
#include "csrc/runtime/plan.h"

namespace tile {

// Such as "(x=float32[8, 96], causal=True)".
std::string describe_call(const Signature& signature,
                          const std::vector<Bundle::Argument>& arguments);

// The first condition of a variant that a call breaks, such as "x.size(1) <= 96". Empty if it fits.
// `plan` is the variant's, for the device of the call.
std::string broken_condition(const Signature& signature, const Bundle::Variant& variant,
                             const Plan& plan, const std::vector<Bundle::Argument>& arguments,
                             std::span<const Scalar> inputs);

// The first argument that selects other code than the example's, if there is one.
std::optional<size_t> find_other_constant(const Signature& signature,
                                          const std::vector<Bundle::Argument>& example,
                                          const std::vector<Bundle::Argument>& arguments);

}  // namespace tile
