#include "codegen/legalize/tileir/passes.h"

#include <algorithm>

#include "codegen/analysis/integers.h"
#include "codegen/cpu/lower/float_math.h"
#include "codegen/ir/rewrite.h"
#include "codegen/legalize/boxes.h"

namespace tile::tileir {

bool is_tile_of_its_tensor(BoxAccess box) {
  for (int dim = 0; dim < box.tensor().rank(); ++dim) {
    Value* origin = box.origin(dim);
    if (constant_int(origin) == 0) continue;
    if (!is_multiple_of(origin, std::max<int64_t>(run_of(box, dim), 1)) ||
        !provably_at_most(0, Affine::of(origin)) ||
        !provably_at_most(Affine::of(origin) + 1, Affine::of(box.tensor().size(dim)))) {
      return false;
    }
  }
  return box.rank() > 0 && (box.op->is(OpKind::Load) || ends_with_its_tensor(box));
}

void narrow_float_params(Function& function) {
  const Uses uses(*function.body);
  const auto narrows = [](const Op* user) {
    return user->is(OpKind::Cast) && user->result()->dtype() == DType::F32;
  };
  for (const Op* param : function.params()) {
    Value* value = param->result();
    if (value->type != Type::scalar(DType::F64) || !std::ranges::all_of(uses.of(value), narrows))
      continue;
    value->type.dtype = DType::F32;
    for (Op* cast : uses.of(value)) replace_op(cast, {value});
  }
}

void round_float8_in_integers(Function& function) {
  for (Op* cast : find_all(*function.body, OpKind::Cast)) {
    const DType dtype = cast->result()->dtype();
    if (!is_float8(dtype)) continue;
    Builder builder = Builder::before(cast);
    replace_op(cast, {cpu::narrow({&builder, cast->operand(0)}, dtype).value});
  }
}

}  // namespace tile::tileir
