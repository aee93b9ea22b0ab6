#include "codegen/ir/builder.h"
#include "codegen/ir/verify.h"
#include "codegen/program/passes.h"

namespace tile {

void fill_allocations(Program& program, double real, int64_t other) {
  for (Op* allocation : find_all(*program.body, OpKind::Allocate)) {
    Builder builder = Builder::after(allocation);
    const bool is_real =
        Strided{allocation->result()}.dtype().name.find("float") != std::string_view::npos;
    Value* number = is_real ? builder.real(real, DType::F64) : builder.integer(other, DType::I64);
    Op* fill =
        builder.create(OpKind::Aten, {}, {}, {{"name", "aten::fill_"}, {"overload", "Tensor"}});
    Builder operands(fill->add_block());
    operands.create(OpKind::Operand, {allocation->result()}, {}, {{"written", 1}});
    operands.create(OpKind::Operand, {number}, {},
                    {{"dtype", std::string(torch_name_of(number->dtype()))}});
  }
  verify_host(program);
}

}  // namespace tile
