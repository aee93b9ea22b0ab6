#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "csrc/bundle/bundle.h"
#include "csrc/runtime/operator.h"

namespace tile {

// What an operator's schema says. It is read from the very text that PyTorch is given, so that the
// two cannot disagree on what the dispatcher's stack holds.
struct Signature {
  enum class Type : uint8_t { Tensor, Int, Float, Bool, String, ScalarType };
  struct Parameter : SchemaType {
    std::string name;
    Type type = Type::Tensor;

    DType number_dtype() const {
      return type == Type::Float ? DType::F64 : type == Type::Bool ? DType::Bool : DType::I64;
    }
  };

  // Throws Unreadable for a schema that register_op would not write.
  explicit Signature(const Bundle::Operator& exported);

  // With a parameter for each of these arguments, such as `len(xs)` and `xs[0]` for a list.
  // Throws Unreadable if they do not suit this one.
  Signature flattened(const std::vector<Bundle::Argument>& arguments) const;

  Operator::Schema schema() const { return {{parameters.begin(), parameters.end()}, results}; }

  std::vector<Parameter> parameters;
  std::vector<SchemaType> results;
};

// Where each fact of a tensor stands among its inputs. Sizes and then strides come last.
enum TensorInput : uint8_t { kRank, kDType, kDeviceType, kDeviceIndex, kAddress, kFirstSize };

// The number of each argument's first input to a plan, and then the number of inputs.
// The signature is flattened.
std::vector<size_t> first_inputs(const Signature& signature,
                                 const std::vector<Bundle::Argument>& arguments);

}  // namespace tile
