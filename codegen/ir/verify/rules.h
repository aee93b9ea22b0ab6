// The type rules of each level. They take an op whose counts and attributes are already checked.
#pragma once

#include "codegen/ir/ir.h"

namespace tile::declared {

#define ATTRIBUTES(name, ...) inline constexpr auto name = list(__VA_ARGS__);
#include "codegen/ir/attributes.def"
#undef ATTRIBUTES

}  // namespace tile::declared

namespace tile::rules {

void check_attributes(const Attributes& attributes, std::span<const AttributeRule> allowed,
                      std::span<const AttributeRule> common = {});

void check_tile_op(Op& op);
void check_scheduled_op(Op& op);
void check_low_op(const Op& op);
void check_host_op(const Op& op);

// That host code may hold the op where it stands.
void check_in_program(const Op& op);
void check_launch(const Op& launch, const Function& kernel);

// That the fills, takes and releases of a ring pair up, in a function whose ops are valid.
void check_ring(const Function& function, const Op& ring);

// ---- What the levels share ----

void check_yields(const Op& op);
void check_dot(const Op& op);
void check_access(Op& op);

inline void require(bool condition, const char* rule) {
  if (!condition) throw InternalError(rule);
}

inline bool is_index(const Value* value) {
  return value->type.is_scalar() && is_int(value->dtype());
}

// A scalar, or a tile with the lanes of `like`.
inline bool spreads_over(const Value* value, const Type& like) {
  const Type& type = value->type;
  return type.is_scalar() ||
         (type.is_tile() && type.shape == like.shape && type.layout == like.layout);
}

inline int64_t checked_dim(const Op& op) {
  const int64_t dim = op.attributes.integer("dim");
  require(dim >= 0 && dim < op.operand(0)->type.rank(), "dim is out of range");
  return dim;
}

inline void check_combine(const Op& op) {
  require(is_elementwise(combine_of(&op)), "unknown combine");
}

}  // namespace tile::rules
