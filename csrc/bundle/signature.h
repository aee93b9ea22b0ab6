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
  enum class Type : uint8_t { Tensor, Int, Float, Bool, String };
  struct Parameter : Operator::Parameter {
    std::string name;
    Type type = Type::Tensor;

    DType number_dtype() const {
      return type == Type::Float ? DType::F64 : type == Type::Bool ? DType::Bool : DType::I64;
    }
  };

  // Throws Unreadable for a schema that register_op would not write.
  explicit Signature(const Bundle::Operator& exported);

  std::vector<Parameter> parameters;
  size_t result_count = 0;
};

// Where each fact of a tensor stands among its inputs. Sizes and then strides come last.
enum TensorInput : uint8_t { kRank, kDType, kDeviceType, kDeviceIndex, kAddress, kFirstSize };

// The number of each argument's first input to a plan, and then the number of inputs.
std::vector<size_t> first_inputs(const Signature& signature,
                                 const std::vector<Bundle::Argument>& arguments);

}  // namespace tile
