#pragma once

#include "codegen/config/config.h"
#include "codegen/ir/access.h"
#include "codegen/machine/target.h"
#include "codegen/print/python/printer.h"

namespace tile {

// Takes a function whose grid is mapped, and whose masks and boxes are expanded but for its blocks.
class TritonPrinter final : public PythonPrinter {
 public:
  TritonPrinter(const Function& function, const Config& config, const Target& target);

  SourceKernel run();

 private:
  // A parameter of the kernel that the launcher makes.
  struct Descriptor {
    std::string name;
    std::string source;
  };

  // printer.cpp: the kernel, its launch and control flow.
  PyExpression compute(const Op& op) override;
  PyExpression range_of(ForOp loop) override;
  PyExpression pick(const Op& op);
  PyExpression escape(const Op& op);
  void print_kernel(const std::string& name);
  void print_launch(const std::string& kernel);
  PyExpression argument(const Value* param);

  // arithmetic.cpp
  PyExpression constant(Scalar value, DType dtype) override;
  PyExpression full(Scalar value, DType dtype, const Ints& shape) override;
  PyExpression type_of(DType dtype) const;
  // An fp8 format that the card lacks is held as its bytes.
  bool is_emulated(DType dtype) const { return is_float8(dtype) && !target_.multiplies(dtype); }
  PyExpression cast(const PyExpression& value, DType from, DType to);
  PyExpression bitcast(const PyExpression& value, DType to) const;
  PyExpression operand(const Op& op, size_t i);
  PyExpression elementwise(const Op& op);
  PyExpression divide(const Op& op);
  PyExpression math(const Op& op);
  PyExpression reduce(const Op& op);
  PyExpression dot(const Op& op);
  std::string combiner(const std::string& combine, DType dtype);

  // memory.cpp
  PyExpression pointers(IndexedAccess access);
  PyExpression move_lanes(IndexedAccess access);
  PyExpression atomic(IndexedAccess access);
  PyExpression move_block(BoxAccess box);
  const Descriptor& descriptor_for(BoxAccess box);

  const Config& config_;
  const Target& target_;
  const bool is_fast_;
  std::vector<Descriptor> descriptors_;
};

}  // namespace tile
