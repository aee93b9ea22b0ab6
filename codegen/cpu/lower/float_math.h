// Functions of f32, and conversions of narrow floats, written in simple ops so that they vectorise.
#pragma once

#include <optional>

#include "codegen/ir/formula.h"

namespace tile::cpu {

// Within 3 ulp, denormals included. Empty for an op that has no such form. If it `may_flush`, an
// exponential under 2^-125 may be 0.
std::optional<Expr> approximate(OpKind kind, Expr x, bool may_flush);

// To and from f32, as PyTorch converts. Neither takes f16, which machines convert themselves.
Expr widen(Expr narrow);
Expr narrow(Expr wide, DType dtype);

}  // namespace tile::cpu
