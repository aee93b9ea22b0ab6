#include "codegen/gpu/lower/tiles.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <numbers>
#include <numeric>

#include "codegen/analysis/integers.h"
#include "codegen/analysis/lane_values.h"
#include "codegen/gpu/layout/layouts.h"
#include "codegen/gpu/lower/divisions.h"
#include "codegen/gpu/lower/narrow_numbers.h"

namespace tile {
namespace {

bool is_pointwise(const Op* op) {
  const bool has_kind = is_elementwise(op->kind) ||
                        op->is(OpKind::Mask, OpKind::Iota, OpKind::Constant, OpKind::Arrange);
  return has_kind && op->result()->type.kind == TypeKind::Tile;
}

bool is_rounded_in_pairs(const Value* tile) {
  return tile->defined_by(OpKind::Cast) && is_narrow_float(tile->dtype()) &&
         registers_of(tile->type) % 2 == 0;
}

// Only an array can be rounded in pairs, so that is made even for one user that widens it again.
bool is_needed_as_array(const Value* tile, const Op* user) {
  return user->is(OpKind::Arrange) || (user->is(OpKind::Cast) && is_rounded_in_pairs(tile) &&
                                       registers_of(tile->type) <= kMostUnrolled);
}

// A sum with a constant that is not tiny is 0 or a normal number, even if it is fused with a
// product.
bool is_never_subnormal(const Value* value) {
  const Op* sum = value->defined_by(OpKind::Add);
  return sum && std::abs(constant_number(sum->operand(1)).value_or(0)) >= 0x1p-70;
}

// A u64 that is known to fit a u32.
bool is_widened_word(const Value* value) {
  if (value->dtype() != DType::U64) return false;
  if (const auto number = constant_int(value)) return *number >= 0 && *number <= UINT32_MAX;
  return value->defined_by(OpKind::Cast) && value->op->operand(0)->dtype() == DType::U32;
}

// A digit of an id that is below `limit`.
Expr digit_of(const Expr& id, const Digit& digit, int64_t limit) {
  const Expr above = id / digit.stride;
  return digit.size * digit.stride >= limit ? above : above % digit.size;
}

Expr part_of_coordinate(const Layout& layout, int64_t dim, Owner owner, const Expr& id,
                        int64_t limit) {
  Expr sum = 0;
  int64_t weight = 1;
  for (const Digit& digit : layout.dims.at(dim)) {
    if (digit.owner == owner) sum = sum + digit_of(id, digit, limit) * weight;
    weight *= digit.size;
  }
  return sum;
}

}  // namespace

Expr map_register(const Layout& from, const Layout& to, const Ints& dims, const Expr& i) {
  const int64_t limit = count_owned(from, Owner::Register);
  bool unchanged = limit == count_owned(to, Owner::Register);
  Expr sum = 0;
  for (size_t dim = 0; dim < dims.size(); ++dim) {
    if (dims[dim] < 0) continue;
    unchanged &= from.dims[dim] == to.dims[dims[dim]];
    for (size_t k = 0; k < from.dims[dim].size(); ++k) {
      const Digit& digit = from.dims[dim][k];
      if (digit.owner != Owner::Register) continue;
      sum = sum + digit_of(i, digit, limit) * to.dims[dims[dim]].at(k).stride;
    }
  }
  return unchanged ? i : sum;
}

Expr register_before(const Op* arrange, const Expr& i) {
  return map_register(arrange->result()->type.layout, arrange->operand(0)->type.layout,
                      arrange->attributes.ints("dims"), i);
}

Tiles::Tiles(Emitter& emit, const Function& function, const Target& target)
    : emit_(emit), function_(function), target_(target), uses_(*function.body) {
  choose_deferred(*function.body);
}

// Work is not put off past a wait or a loop, where it was meant to overlap what runs there. A cast
// is: the registers that it fills are often those that the awaited dot was reading.
void Tiles::choose_deferred(const Block& block) {
  std::unordered_map<const Op*, int> computed_in;
  int stretch = 0;
  for (auto entry = block.ops.rbegin(); entry != block.ops.rend(); ++entry) {
    const Op* op = entry->get();
    for (const auto& inner : op->blocks) choose_deferred(*inner);
    if (op->is(OpKind::Await) || !op->blocks.empty()) ++stretch;
    computed_in[op] = stretch;
    if (!is_pointwise(op) || op->result()->type.is_scalar()) continue;
    if (op->operands.empty() || op->is(OpKind::Arrange)) {
      deferred_.insert(op);
    } else if (const Op* user = uses_.only(op->result());
               user && user->parent == &block && !is_needed_as_array(op->result(), user) &&
               (op->is(OpKind::Cast) || computed_in.at(user) == stretch)) {
      deferred_.insert(op);
      computed_in[op] = computed_in.at(user);
    }
  }
}

bool Tiles::lower_pointwise(const Op* op) {
  if (!is_pointwise(op)) return false;
  const Value* result = op->result();
  if (result->type.is_scalar()) {
    bind(result, compute(op, 0).named(result->name));
  } else if (!deferred_.contains(op)) {
    bind(result, registers(result));
  }
  return true;
}

void Tiles::lower_pin(const Op* op) {
  const Expr array = registers(op->operand(0));
  emit_.call({"pin", {registers_of(op->result()->type)}}, {array});
  bind(op->result(), array);
}

Expr Tiles::element(const Value* value, const Expr& i) {
  if (value->type.is_scalar()) return bound_.at(value);
  return is_array(value) ? bound_.at(value)[i] : compute(value->op, i);
}

Expr Tiles::compute(const Op* op, const Expr& i) {
  const Type& type = op->result()->type;
  const Attributes& attributes = op->attributes;
  switch (op->kind) {
    case OpKind::Constant: return emit_.constant(value_of(op), type.dtype);
    case OpKind::Iota: return emit_.wrap(emit_.unwrap(coordinates(type, i)[0])).to(type.dtype);
    case OpKind::Arrange: return element(op->operand(0), register_before(op, i));
    case OpKind::Mask:
      return select(is_live(type, attributes.integer("dim"), op->operand(1), i),
                    element(op->operand(0), i), emit_.constant(fill_of(op), type.dtype));
    default: break;
  }
  if (const std::optional<Expr> special = compute_specially(op, i)) return *special;
  Exprs operands;
  for (const Value* operand : op->operands) operands.push_back(element(operand, i));
  if (op->is(OpKind::Cast)) return operands[0].to(type.dtype);
  if (op->is(OpKind::Bitcast) || attributes.flag("natural")) {
    return emit_.wrap(emit_.builder().value(op->kind, emit_.unwrap(operands),
                                            Type::scalar(type.dtype), attributes));
  }
  return indices_.has(op) ? emit_.apply(op->kind, operands) : apply(op->kind, operands);
}

// What takes more instructions if it is spelled plainly.
std::optional<Expr> Tiles::compute_specially(const Op* op, const Expr& i) {
  const Type scalar = Type::scalar(op->result()->dtype());
  const Value* first = op->operand(0);
  if (std::optional<Expr> widened = widened_element(*this, op->result(), i)) return widened;
  if (const auto division =
          op->is(OpKind::FloorDiv, OpKind::Mod) ? as_constant_division(*op) : std::nullopt;
      division && power_of_two_in(division->by) == division->by) {
    if (!division->is_quotient) return element(first, i) & (division->by - 1);
    return element(first, i) >> std::countr_zero(static_cast<uint64_t>(division->by));
  }
  if (shares_long_divisor(op)) {
    return emit_.call({"divide_by_shared", {op->is(OpKind::Div, OpKind::FloorDiv) ? 1 : 0}},
                      {element(first, i), element(op->operand(1), i)}, scalar, true);
  }
  if (op->attributes.flag("approximate") && op->is(OpKind::Div))
    return emit_.call("fast_divide", {element(first, i), element(op->operand(1), i)}, scalar, true);
  if (op->attributes.flag("flushes"))
    return emit_.call("fast_exp2", {element(first, i)}, scalar, true);
  if (op->is(OpKind::Rsqrt) && scalar.dtype == DType::F32 && is_never_subnormal(first))
    return emit_.call("rsqrt_of_normal", {element(first, i)}, scalar, true);
  if (op->is(OpKind::Mul) && std::ranges::all_of(op->operands, is_widened_word)) {
    return emit_.call("multiply_words",
                      {element(first, i).to(DType::U32), element(op->operand(1), i).to(DType::U32)},
                      scalar, true);
  }
  return std::nullopt;
}

Expr Tiles::apply(OpKind kind, const Exprs& operands) {
  if (function_.attributes.flag("fast_math") && operands[0].dtype() == DType::F32) {
    const Type f32 = Type::scalar(DType::F32);
    if (kind == OpKind::Div) return emit_.call("fast_divide", operands, f32, true);
    if (kind == OpKind::Exp2) return emit_.call("fast_exp2", operands, f32, true);
    if (kind == OpKind::Tanh) return emit_.call("fast_tanh", operands, f32, true);
    if (kind == OpKind::Exp) {
      return apply(OpKind::Exp2,
                   {operands[0] * emit_.wrap(emit_.builder().real(std::numbers::log2e))});
    }
  }
  return apply_wrapping(emit_, kind, operands);
}

std::optional<Expr> Tiles::pairs_behind(const Value* value) const {
  const Op* cast = value->defined_by(OpKind::Cast);
  if (!cast || is_array(value) || value->dtype() != DType::F32) return std::nullopt;
  const Value* narrow = cast->operand(0);
  const bool is_paired =
      is_float(narrow->dtype()) && bytes_of(narrow->dtype()) == 2 && is_in_words(*this, narrow);
  return is_paired ? std::optional(bound_.at(narrow)) : std::nullopt;
}

// Those among the ops that are put off until this tile is needed, the earliest first.
void Tiles::find_divisions(const Value* value, std::vector<const Op*>& found) const {
  if (is_array(value) || value->defined_by(OpKind::Arrange)) return;
  for (const Value* operand : value->op->operands) find_divisions(operand, found);
  if (!function_.attributes.flag("fast_math") && !value->op->attributes.flag("approximate") &&
      divides_in_groups(value->op, target_))
    found.push_back(value->op);
}

// A division ends with a branch, across which nothing moves. So that few quotients wait in
// registers, each group of them is used before the next is computed. Returns the divisions.
std::vector<const Op*> Tiles::in_groups(const Value* value, const GroupUser& use) {
  std::vector<const Op*> divisions;
  find_divisions(value, divisions);
  const int64_t count = registers_of(value->type);
  const int64_t size = divisions.empty() ? count : group_size(count);
  for (const Op* division : divisions) bind(division->result(), new_array(division->result()));
  const auto compute_group = [&](const Expr& first) {
    for (const Op* division : divisions)
      divide_group(*this, uses_, division, bound_.at(division->result()), first);
    use(first, size);
  };
  emit_.unrolled(count, compute_group, size, "group");
  return divisions;
}

void Tiles::prepare(const Value* value) {
  in_groups(value, [](const Expr&, int64_t) {});
}

Expr Tiles::new_array(const Value* like) {
  return emit_.array(like->dtype(), registers_of(like->type), like->name);
}

void Tiles::write(const Expr& array, const Value* value) {
  const int64_t count = registers_of(value->type);
  if (is_array(value)) return emit_.copy(array, bound_.at(value), count);
  const Op* mask = value->defined_by(OpKind::Mask);
  if (mask && bytes_of(value->dtype()) == 2 && count % 2 == 0 && fill_of(mask) == Scalar{}) {
    const Expr whole = registers(mask->operand(0));
    const auto lives = [&](const Expr& i) {
      return is_live(value->type, mask->attributes.integer("dim"), mask->operand(1), i);
    };
    const auto keep_pair = [&](const Expr& i) {
      emit_.call("keep_pair", {array + i, whole + i, lives(i), lives(i + 1)});
    };
    return emit_.unrolled(count, keep_pair, 2);
  }
  const bool in_pairs = is_rounded_in_pairs(value);
  const auto write_at = [&](const Expr& i) {
    if (in_pairs) return round_pair(*this, array + i, value->op->operand(0), i);
    array.set(i, element(value, i));
  };
  const auto write_group = [&](const Expr& first, int64_t size) {
    emit_.unrolled(size, [&](const Expr& k) { write_at(first + k); }, in_pairs ? 2 : 1);
  };
  // The tile may be written again, where these arrays are out of reach.
  for (const Op* division : in_groups(value, write_group)) bound_.erase(division->result());
}

Expr Tiles::registers(const Value* value) {
  if (is_array(value)) return bound_.at(value);
  const Expr array = new_array(value);
  write(array, value);
  return array;
}

Expr Tiles::owned_registers(const Value* value, const Op* user) {
  if (!is_array(value) || (uses_.only(value) && value->block() == user->parent)) {
    return registers(value);
  }
  const Expr array = new_array(value);
  write(array, value);
  return array;
}

Expr Tiles::thread_part(const Type& type, int64_t dim) const {
  return part_of_coordinate(type.layout, dim, Owner::Thread, thread,
                            function_.attributes.integer("threads"));
}

Expr Tiles::register_part(const Type& type, int64_t dim, const Expr& i) {
  return part_of_coordinate(type.layout, dim, Owner::Register, i, registers_of(type));
}

Exprs Tiles::coordinates(const Type& type, const Expr& i) const {
  Exprs found;
  for (int dim = 0; dim < type.rank(); ++dim) {
    found.push_back(thread_part(type, dim) + register_part(type, dim, i));
  }
  return found;
}

Expr Tiles::is_live(const Type& type, int64_t dim, Value* count, const Expr& i) {
  if (constant_int(count) >= type.size(dim)) return emit_.truth(true);
  // A count cuts no run that it is a multiple of, so one comparison serves the whole run.
  const int64_t run = std::gcd(run_length(type.layout, dim), known_divisor(count));
  // This way round, each register compares a constant with one shared number.
  return register_part(type, dim, i / run * run) < bound_.at(count) - thread_part(type, dim);
}

Expr Tiles::is_first_copy(const Type& type) {
  const int64_t threads = function_.attributes.integer("threads");
  if (count_owned(type.layout, Owner::Thread) == threads) return emit_.truth(true);
  Expr first = 0;
  for (const auto& digits : type.layout.dims) {
    for (const Digit& digit : digits) {
      if (digit.owner == Owner::Thread)
        first = first + digit_of(thread, digit, threads) * digit.stride;
    }
  }
  return equal(thread, first);
}

}  // namespace tile
