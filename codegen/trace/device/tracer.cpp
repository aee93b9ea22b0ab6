#include "codegen/trace/device/tracer.h"

#include <algorithm>
#include <utility>

#include "codegen/analysis/dependence.h"
#include "codegen/ir/rewrite.h"
#include "codegen/ir/verify.h"
#include "codegen/trace/device/cuts.h"

namespace tile::trace {
namespace {

// An address that the kernel has loaded may lie in any of its tensors.
void note_loaded_addresses(Function& function) {
  const std::vector<Op*> params = function.params();
  const auto is_anywhere = [](const Op* param) { return param->attributes.flag("anywhere"); };
  if (std::ranges::none_of(params, is_anywhere)) return;
  function.attributes.set("follows_addresses", int64_t{1});
  for (Op* param : params) {
    if (param->attributes.has("alias")) param->attributes.set("alias", int64_t{0});
  }
}

}  // namespace

Tracer::Tracer(std::string name, Options options) : options_(std::move(options)) {
  function_.name = Names("kernel").fresh(std::move(name));
  if (options_.fast_math) function_.attributes.set("fast_math", int64_t{1});
  if (options_.dtype_asserts) function_.attributes.set("dtype_asserts", int64_t{1});
  scopes_.push_back({function_.body.get(), {}, {}});
}

void Tracer::locate(const std::string& file, int line) {
  auto& files = function_.files;
  const auto position = std::ranges::find(files, file) - files.begin();
  if (position == std::ssize(files)) files.push_back(file);
  location_ = {static_cast<int>(position), line};
}

Builder Tracer::prologue() const {
  Builder before = grid_ ? Builder::before(grid_) : Builder(*function_.body);
  before.location = location_;
  return before;
}

Operand Tracer::integer(int64_t number) const {
  const DType dtype = std::in_range<int32_t>(number) ? options_.index_dtype : DType::I64;
  return {prologue().integer(number, dtype), true};
}

Operand Tracer::scalar_param(std::string name, DType dtype, Attributes facts) const {
  Value* value = prologue().value(OpKind::Param, {}, Type::scalar(dtype), std::move(facts));
  value->name = std::move(name);
  return {value, true};
}

Operand Tracer::tensor(const std::string& name, DType dtype, const Operands& sizes,
                       const Operands& strides, Attributes pointer_facts, bool wide) const {
  Builder b = prologue();
  Values operands{b.value(OpKind::Param, {}, Type::pointer(dtype), std::move(pointer_facts))};
  operands[0]->name = name;
  for (const Operand& size : sizes) operands.push_back(size.value);
  for (const Operand& stride : strides) operands.push_back(stride.value);
  Value* view = b.value(OpKind::Tensor, std::move(operands), Type::tensor(dtype));
  if (wide) view->op->attributes.set("wide", int64_t{1});
  view->name = name;
  return {view};
}

Dim Tracer::add_axis(const std::string& name, Attributes attributes) {
  const Dim dim = Dim::of_axis(static_cast<int>(function_.axes.size()));
  const std::string unique = axis_names_.fresh(name);
  Value* size = nullptr;
  if (attributes.has("size")) {
    size = integer(attributes.integer("size")).value;
  } else {
    size = prologue().value(OpKind::BlockSize, {}, Type::scalar(options_.index_dtype),
                            {{"axis", int64_t{dim.axis}}});
    size->name = unique + "_block";
  }
  function_.axes.push_back({unique, std::move(attributes)});
  sizes_.push_back({size, nullptr, std::nullopt, name});
  return dim;
}

Dim Tracer::add_whole_axis(const std::string& name, std::string spelling, Operand length,
                           int64_t capacity) {
  const int64_t size = std::max<int64_t>(capacity, 1);
  const Dim dim = add_axis(name, {{"hint", size}, {"size", size}, {"whole", int64_t{1}}});
  sizes_.back().length = prologue().cast(length.value, options_.index_dtype);
  sizes_.back().spelling = std::move(spelling);
  return dim;
}

Value* Tracer::block_size(Dim dim) const {
  if (!dim.is_axis()) return integer(1).value;
  const AxisSizes& sizes = sizes_.at(dim.axis);
  return sizes.length ? sizes.length : sizes.block_size;
}

Value* Tracer::loop_count(Dim dim) const {
  for (const Scope& scope : scopes_) {
    for (const auto& [tiled, count] : scope.counts) {
      if (tiled == dim) return count;
    }
  }
  return nullptr;
}

Value* Tracer::row_lengths(Dim dim) const {
  for (const Scope& scope : scopes_) {
    if (scope.jagged.first == dim) return scope.jagged.second;
  }
  return nullptr;
}

std::optional<Dim> Tracer::axis_measured_by(const Value* value) const {
  for (int i = 0; i < std::ssize(sizes_); ++i) {
    const Dim dim = Dim::of_axis(i);
    if (value == sizes_[i].block_size || value == loop_count(dim)) return dim;
  }
  return std::nullopt;
}

void Tracer::note_reduced(Dim dim) {
  if (is_whole(dim) && !contains(reduced_, dim)) reduced_.push_back(dim);
}

std::string Tracer::describe(Dim dim) const {
  if (!dim.is_axis()) return "1";
  const AxisSizes& sizes = sizes_.at(dim.axis);
  const auto size = constant_int(block_size(dim));
  if (size && (is_whole(dim) || sizes.origin)) return cat(*size);
  if (!sizes.origin) return sizes.spelling;
  const auto& [of, times, over] = sizes.origin->extent;
  return cat(join(of, " * ", [&](int64_t factor) { return sizes_[factor].spelling; }),
             times == 1 ? "" : cat(" * ", times), over == 1 ? "" : cat(" // ", over));
}

std::string Tracer::describe(const Shape& shape) const {
  return cat("[", join(shape, ", ", [&](Dim dim) { return describe(dim); }), "]");
}

void Tracer::enter(Block& block) {
  if (block.parent->is(OpKind::Grid)) grid_ = block.parent;
  scopes_.push_back({&block, {}, {}});
}

Op* Tracer::leave() {
  TILE_CHECK(scopes_.size() > 1, "no block is open");
  Op* op = scopes_.back().block->parent;
  scopes_.pop_back();
  return op;
}

Function Tracer::finish(const std::function<int64_t()>& next_reduction_slot) {
  if (scopes_.size() == 3) {  // The loop in which a program takes its share of the pieces.
    builder().create(OpKind::Yield, {});
    leave();
  }
  TILE_CHECK(scopes_.size() == 2 && leave() == grid_, "only the grid may be open");
  for (const Dim dim : reduced_) axis(dim).attributes.set("reduction_slot", next_reduction_slot());
  erase_cut_marks(function_);
  note_loaded_addresses(function_);
  verify(function_);
  remove_dead_code(*function_.body);
  return std::move(function_);
}

void suggest_name(Operand operand, std::string name) {
  Value* value = operand.value;
  const bool is_literal = value->type.is_scalar() && is_constant(value);
  if (value->name.empty() && !is_literal) value->name = std::move(name);
}

bool is_computed_from(Operand x, const Operands& sources) {
  const ValueSet reached =
      walk_back({x.value}, [](const Value* y) { return y->op ? all_operands(y->op) : Values{}; });
  return std::ranges::any_of(sources, [&](Operand y) { return reached.contains(y.value); });
}

}  // namespace tile::trace
