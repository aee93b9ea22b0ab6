#include "codegen/program/checks/lane_model.h"

#include <algorithm>

#include "codegen/ir/access.h"
#include "codegen/ir/post_order.h"

namespace tile::checks {
namespace {

// The model's integers are i64, which holds every value of these.
bool is_modelled(DType dtype) { return !is_float(dtype) && dtype != DType::U64; }

bool widens(DType from, DType to) {
  return bytes_of(from) < bytes_of(to) && (is_signed_int(to) || is_unsigned_int(from));
}

bool may_wrap(OpKind kind) {
  return kind == OpKind::Add || kind == OpKind::Sub || kind == OpKind::Neg || kind == OpKind::Mul ||
         kind == OpKind::Shl;
}

// Gives the integers one dtype: their own where that is enough, since i64 is slow on a GPU.
void unify(Builder& builder, OpKind kind, std::span<Value*> operands) {
  const auto is_long = [](const Value* x) {
    return !widens(x->dtype(), DType::I32) && x->dtype() != DType::I32;
  };
  if (operands[0]->dtype() == DType::Bool) return;
  const bool is_wide = may_wrap(kind) || std::ranges::any_of(operands, is_long);
  for (Value*& operand : operands)
    operand = builder.cast(operand, is_wide ? DType::I64 : DType::I32);
}

}  // namespace

bool Place::includes(const Place& other) const {
  return other.depth <= depth && std::ranges::includes(lanes, other.lanes);
}

LaneModel::LaneModel(const Function& function, const Ints& block_sizes, Integers& kernel,
                     Op* access)
    : function_(function), block_sizes_(block_sizes), kernel_(kernel), access_(access) {
  const bool is_box = is_box_access(access);
  shape_ = (is_box ? BoxAccess{access}.value() : IndexedAccess{access}.value())->type.shape;
  for (Op* outer = access->parent->parent; outer; outer = outer->parent->parent) {
    nest_.insert(nest_.begin(), outer);
  }
  for (Op* control : nest_) enter(control);
  add_lanes();
  if (Value* mask = is_box ? BoxAccess{access}.mask() : IndexedAccess{access}.mask()) {
    assume(value(mask), true, static_cast<int>(nest_.size()) + 1);
  }
}

// ---- Conditions ----

void LaneModel::enter(Op* control) {
  const int depth = static_cast<int>(std::ranges::find(nest_, control) - nest_.begin()) + 1;
  if (control->is(OpKind::If)) {
    assume(value(control->operand(0)), control->body(0).ancestor_of(access_) != nullptr, depth);
  } else if (control->is(OpKind::Grid)) {
    for (size_t i = 0; i < control->operands.size(); ++i) {
      add_counter(control->body().argument(i), constant(0), value(control->operand(i)),
                  constant(1));
    }
  } else {
    const ForOp loop{control};
    add_counter(loop.index(), value(loop.begin()), value(loop.end()), value(loop.step()));
    if (loop.is_while()) assume(value(loop.carried(0)), true, depth);
  }
}

void LaneModel::add_counter(Value* index, Value* begin, Value* end, Value* step) {
  const int depth = depth_of(index);
  Value* counter = add_leaf(DType::I64, {.place = {depth, {}}});
  leaves_[{index, {}}] = counter;
  sources_[counter] = {index, {}};
  steps_[counter] = step;
  const Affine at = integers_.of(counter);
  bound_counter(at - integers_.of(begin), depth);
  bound_counter(integers_.of(end) - 1 - at, depth);
  if (constant_int(step) == 1) return;
  Value* extent = make(integers_.of(end) - 1 - integers_.of(begin));
  Value* leaps = make(OpKind::Mul, {make(OpKind::FloorDiv, {extent, step}), step});
  bound_counter(integers_.of(begin) + integers_.of(leaps) - at, depth, true);
}

// A gather's mask has the counts of its lanes.
void LaneModel::add_lanes() {
  const int depth = static_cast<int>(nest_.size());
  for (int64_t dim = 0; dim < std::ssize(shape_); ++dim) {
    Value* lane = constant(0);
    if (shape_[dim] != Dim(1)) {
      lane = add_leaf(DType::I64, {.place = {depth, {dim}}});
      sources_[lane] = {nullptr, {dim}};
      steps_[lane] = constant(1);
      bound_counter(integers_.of(lane), depth + 1);
    }
    lanes_.push_back(lane);
    if (!is_box_access(access_)) continue;
    const Affine count = integers_.of(value(BoxAccess{access_}.count(dim)));
    bound_counter(count - 1 - integers_.of(lane), depth + 1);
  }
}

void LaneModel::bound_counter(const Affine& margin, int depth, bool only_refines) {
  conditions_.push_back({at_most(0, margin), margin, depth, true, only_refines});
}

void LaneModel::assume(Value* test, bool holds, int depth) {
  const Op* op = test->op;
  if (op->is(OpKind::Not)) return assume(op->operand(0), !holds, depth);
  if (op->is(holds ? OpKind::And : OpKind::Or)) {
    for (Value* part : op->operands) assume(part, holds, depth);
    return;
  }
  Value* truth = holds ? test : negate(test);
  if (std::ranges::count(conditions_, truth, &Condition::holds) > 0) return;
  const bool compares = has_trait(op->kind, kCompares) && op->operand(0)->dtype() == DType::I64;
  if (!compares || op->is(holds ? OpKind::Ne : OpKind::Eq)) {
    return conditions_.push_back({truth, std::nullopt, depth});
  }
  const Affine rise = integers_.of(op->operand(1)) - integers_.of(op->operand(0));
  if (op->is(OpKind::Eq) || op->is(OpKind::Ne)) {
    conditions_.push_back({truth, rise, depth});
    return conditions_.push_back({truth, rise * -1, depth});
  }
  const Affine margin = rise - (op->is(OpKind::Lt) ? 1 : 0);
  conditions_.push_back({truth, holds ? margin : margin * -1 - 1, depth});
}

// ---- Reading the kernel ----

LaneModel::Source LaneModel::source_of(Value* operand) const {
  Ints dims;
  for (int dim = 0; dim < operand->type.rank(); ++dim)
    dims.push_back(shape_[dim] == Dim(1) ? -1 : dim);
  return {operand, dims};
}

Value* LaneModel::value(Value* operand) { return read(source_of(operand), Reading::AsComputed); }

Value* LaneModel::index(int64_t tensor_dim) {
  if (!is_box_access(access_)) {
    return read(source_of(IndexedAccess{access_}.index(tensor_dim)), Reading::AsMeant);
  }
  const BoxAccess box{access_};
  Value* index = read({box.origin(tensor_dim), {}}, Reading::AsMeant);
  for (int dim = 0; dim < box.rank(); ++dim) {
    if (box.dims()[dim] == tensor_dim) index = make(OpKind::Add, {index, lanes_[dim]});
  }
  return index;
}

Value* LaneModel::read(const Source& source, Reading reading) {
  if (const auto found = read_.find({source, reading}); found != read_.end()) return found->second;
  const Value* value = source.first;
  const bool is_followed = value->op && is_modelled(value->dtype()) &&
                           (value->op->operands.empty() || --reads_left_ >= 0);
  Value* result = is_followed ? read_op(source, reading) : nullptr;
  if (!result) result = opaque(source);
  if (reading == Reading::AsComputed) sources_.try_emplace(result, source);
  return read_[{source, reading}] = result;
}

// Null if the op is not followed.
Value* LaneModel::read_op(const Source& source, Reading reading) {
  const auto& [value, dims] = source;
  const Op& op = *value->op;
  const DType dtype = value->dtype() == DType::Bool ? DType::Bool : DType::I64;
  switch (op.kind) {
    case OpKind::Constant: return constant(op.attributes.integer("value"), dtype);
    case OpKind::BlockSize: return constant(block_sizes_.at(op.attributes.integer("axis")));
    case OpKind::Iota: return dims[0] < 0 ? constant(0) : lanes_[dims[0]];
    case OpKind::Cast: return read_cast(source, reading);
    case OpKind::Arrange: {
      Ints inner(op.operand(0)->type.rank(), -1);
      for (size_t i = 0; i < dims.size(); ++i) {
        if (const int64_t from = op.attributes.ints("dims")[i]; from >= 0) inner[from] = dims[i];
      }
      return read({op.operand(0), inner}, reading);
    }
    default: break;
  }
  if (!is_elementwise(op.kind) || !is_modelled(op.operands.back()->dtype())) return nullptr;
  const bool wraps = may_wrap(op.kind);
  if (wraps && (!is_index_dtype(value->dtype()) ||
                (reading == Reading::AsComputed && !cannot_wrap(value)))) {
    return nullptr;
  }
  Values operands;
  for (Value* operand : op.operands) {
    operands.push_back(read({operand, operand->type.is_tile() ? dims : Ints{}},
                            wraps ? reading : Reading::AsComputed));
  }
  const bool on_bools = operands.back()->dtype() == DType::Bool;
  const bool is_natural = op.attributes.flag("natural");
  const int64_t shift = constant_int(operands.back()).value_or(-1);
  switch (op.kind) {
    case OpKind::And: return make(op.kind, operands);
    case OpKind::Or:
    case OpKind::Not: return on_bools ? make(op.kind, operands) : nullptr;
    case OpKind::Neg: return make(OpKind::Sub, {constant(0), operands[0]});
    case OpKind::Div: return is_natural ? make(OpKind::FloorDiv, operands) : nullptr;
    case OpKind::Rem: return is_natural ? make(OpKind::Mod, operands) : nullptr;
    case OpKind::Shl:
    case OpKind::Shr:
      if (shift < 0 || shift > 32) return nullptr;
      return make(op.is(OpKind::Shl) ? OpKind::Mul : OpKind::FloorDiv,
                  {operands[0], constant(int64_t{1} << shift)});
    case OpKind::Add:
    case OpKind::Sub:
    case OpKind::Mul:
    case OpKind::FloorDiv:
    case OpKind::Mod:
    case OpKind::Min:
    case OpKind::Max:
    case OpKind::Select:
    case OpKind::Eq:
    case OpKind::Ne:
    case OpKind::Lt:
    case OpKind::Le: return on_bools ? nullptr : make(op.kind, operands);
    default: return nullptr;
  }
}

Value* LaneModel::read_cast(const Source& source, Reading reading) {
  const Source operand{source.first->op->operand(0), source.second};
  const DType from = operand.first->dtype();
  const DType to = source.first->dtype();
  if (is_float(from)) return nullptr;
  if (to == DType::Bool) return make(OpKind::Ne, {read(operand, Reading::AsComputed), constant(0)});
  if (from == DType::Bool) {
    return make(OpKind::Select, {read(operand, Reading::AsComputed), constant(1), constant(0)});
  }
  if (reading == Reading::AsMeant && is_index_dtype(to)) {
    // An i32 that has wrapped stays wrong in i64, where the tracer may go on with it.
    return read(operand, widens(from, to) ? Reading::AsComputed : reading);
  }
  // The front end narrows a Python int only under a guard that it fits.
  const bool is_number = operand.first->type.is_scalar() && cannot_wrap(operand.first);
  const bool keeps = widens(from, to) || (is_number && is_index_dtype(to));
  return keeps ? read(operand, Reading::AsComputed) : nullptr;
}

// The front end keeps arithmetic on sizes and positions from wrapping, but a product of i32 tiles
// is the user's own.
bool LaneModel::cannot_wrap(Value* value) {
  if (value->type.is_scalar()) return value->dtype() == DType::Bool || kernel_.is_index(value);
  if (const auto found = cannot_wrap_.find(value); found != cannot_wrap_.end())
    return found->second;
  const Op* op = value->op;
  const bool is_computed = op && (op->is(OpKind::Iota) || op->is(OpKind::Constant) ||
                                  op->is(OpKind::Arrange) || is_elementwise(op->kind));
  const bool scales = is_computed && (op->is(OpKind::Mul) || op->is(OpKind::Shl));
  return cannot_wrap_[value] =
             is_computed && !(scales && value->dtype() != DType::I64) && --reads_left_ >= 0 &&
             std::ranges::all_of(op->operands,
                                 [&](Value* operand) { return cannot_wrap(operand); });
}

Value* LaneModel::add_leaf(DType dtype, Term term, Attributes facts) {
  Value* leaf = Builder(block_).value(OpKind::Param, {}, Type::scalar(dtype), std::move(facts));
  term.latest_leaf = static_cast<int>(block_.ops.size());
  terms_[leaf] = std::move(term);
  return leaf;
}

Value* LaneModel::opaque(const Source& source) {
  const auto& [value, dims] = source;
  Value*& leaf = leaves_[source];
  if (leaf) return leaf;
  const Op* param = value->defined_by(OpKind::Param);
  Term term{.place = {param ? 0 : std::max(depth_of(value), 1), {dims.begin(), dims.end()}},
            .has_data = !param};
  term.place.lanes.erase(-1);
  data_lanes_.insert(term.place.lanes.begin(), term.place.lanes.end());
  leaf = add_leaf(value->dtype() == DType::Bool ? DType::Bool : DType::I64, term,
                  param ? param->attributes : Attributes{});
  sources_[leaf] = source;
  return leaf;
}

int LaneModel::depth_of(const Value* value) const {
  const Op* control = value->block()->parent;
  return control ? static_cast<int>(std::ranges::find(nest_, control) - nest_.begin()) + 1 : 0;
}

const LaneModel::Term& LaneModel::term(Value* value) {
  if (const auto found = terms_.find(value); found != terms_.end()) return found->second;
  Term all;
  for (Value* operand : value->op->operands) {
    const Term& part = term(operand);
    all.place.depth = std::max(all.place.depth, part.place.depth);
    all.place.lanes.insert(part.place.lanes.begin(), part.place.lanes.end());
    all.latest_leaf = std::max(all.latest_leaf, part.latest_leaf);
    all.has_data |= part.has_data;
  }
  return terms_[value] = all;
}

Value* LaneModel::step_of(const Value* value) const {
  const auto found = steps_.find(value);
  return found == steps_.end() ? nullptr : found->second;
}

DType LaneModel::dtype_of(const Value* leaf) const {
  const Value* value = sources_.at(leaf).first;
  return value ? value->dtype() : DType::I32;
}

// ---- New arithmetic ----

Value* LaneModel::constant(int64_t number, DType dtype) {
  Value*& value = constants_[{number, dtype}];
  if (!value) value = Builder(block_).integer(number, dtype);
  return value;
}

Value* LaneModel::make(OpKind kind, const Values& operands) {
  Value*& value = made_[{kind, operands}];
  if (!value) value = Builder(block_).apply(kind, operands);
  if (const auto number = constant_int(value)) value = constant(*number, value->dtype());
  return value;
}

Value* LaneModel::make(const Affine& sum) {
  Value* total = constant(0);
  for (const OpKind kind : {OpKind::Add, OpKind::Sub}) {
    for (const auto& [term, factor] : sum.terms) {
      if ((factor > 0) != (kind == OpKind::Add)) continue;
      total = make(kind, {total, make(OpKind::Mul, {term, constant(std::abs(factor))})});
    }
  }
  return make(OpKind::Add, {total, constant(sum.constant)});
}

Value* LaneModel::negate(Value* test) {
  const Op& op = *test->op;
  switch (op.kind) {
    case OpKind::Not: return op.operand(0);
    case OpKind::And: return make(OpKind::Or, {negate(op.operand(0)), negate(op.operand(1))});
    case OpKind::Lt: return make(OpKind::Le, {op.operand(1), op.operand(0)});
    case OpKind::Le: return make(OpKind::Lt, {op.operand(1), op.operand(0)});
    default: return make(OpKind::Not, {test});
  }
}

// With no negative term on either side, it reads well where a bundle explains a guard.
Value* LaneModel::at_most(const Affine& a, const Affine& b) {
  if (integers_.at_most(a, b)) return constant(1, DType::Bool);
  if (integers_.below(b, a)) return constant(0, DType::Bool);
  const Affine margin = b - a;
  Affine more = std::max<int64_t>(margin.constant, 0);
  std::ranges::copy_if(margin.terms, std::back_inserter(more.terms),
                       [](const auto& term) { return term.second > 0; });
  const Affine less = more - margin;
  if (less.constant == 1) return make(OpKind::Lt, {make(less - 1), make(more)});
  return make(OpKind::Le, {make(less), make(more)});
}

// ---- The way back ----

namespace {

host::Symbol on_host(const Value* value, const host::Symbols& operands) {
  const OpKind kind = value->op->kind;
  if (const auto number = constant_int(value)) return {{*number}, value->dtype()};
  if (kind == OpKind::Not) return operands[0] == 0;
  if (kind == OpKind::Min) return minimum(operands[0], operands[1]);
  if (kind == OpKind::Max) return maximum(operands[0], operands[1]);
  if (kind == OpKind::Select) return select(operands[0], operands[1], operands[2]);
  const bool divides = kind == OpKind::FloorDiv || kind == OpKind::Mod;
  if (divides && operands[1] == 0) return 0;  // As on the device.
  return host::apply(kind, operands);
}

}  // namespace

int64_t LaneModel::ask(const Host& host, Value* value) const {
  if (const auto number = constant_int(value)) return *number;
  std::unordered_map<const Value*, host::Symbol> symbols;
  auto argument = host.arguments.begin();
  for (const Op* param : function_.params()) {
    const auto found = leaves_.find({param->result(), {}});
    if (found != leaves_.end()) symbols[found->second] = *argument;
    ++argument;
  }
  const auto evaluate = [&](const Value* each) {
    host::Symbols operands;
    for (const Value* operand : each->op->operands) operands.push_back(symbols.at(operand));
    symbols[each] = on_host(each, operands);
  };
  in_post_order(value, [&](const Value* each) { return symbols.contains(each); }, evaluate);
  return symbols.at(value).specialize().as_int();
}

Value* LaneModel::emit(Builder& builder, Value* value, int depth, const std::set<int64_t>& lanes) {
  Shape shape;
  for (const int64_t dim : lanes) shape.push_back(shape_[dim]);
  const auto spread = [&](Value* tile, const Ints& dims) {
    Ints from;
    for (const int64_t dim : lanes) {
      const auto found = std::ranges::find(dims, dim);
      from.push_back(found == dims.end() ? -1 : found - dims.begin());
    }
    return tile->type.is_scalar() ? tile : builder.arrange(tile, from, shape);
  };
  std::unordered_map<const Value*, Value*> emitted;
  const std::function<Value*(Value*)> visit = [&](Value* each) {
    Value*& result = emitted[each];
    if (result) return result;
    if (const auto number = constant_int(each)) {
      const bool is_short = each->dtype() == DType::I64 && std::in_range<int32_t>(*number);
      return result = builder.integer(*number, is_short ? DType::I32 : each->dtype());
    }
    if (const auto found = sources_.find(each); found != sources_.end()) {
      const auto& [own, dims] = found->second;
      const auto is_kept = [&](int64_t dim) { return dim < 0 || lanes.contains(dim); };
      if (!own)
        return result = spread(
                   builder.value(OpKind::Iota, {}, Type::tile(DType::I32, {shape_[dims[0]]})),
                   dims);
      if (depth_of(own) <= depth && std::ranges::all_of(dims, is_kept))
        return result = spread(own, dims);
    }
    const OpKind kind = each->op->kind;
    Values operands;
    for (Value* operand : each->op->operands) operands.push_back(visit(operand));
    unify(builder, kind, std::span(operands).subspan(kind == OpKind::Select ? 1 : 0));
    return result = builder.apply(kind, operands);
  };
  return visit(value);
}

}  // namespace tile::checks
