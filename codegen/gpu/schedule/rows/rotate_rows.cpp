// Rows that are all misaligned alike need no shifting between threads, if nothing depends on which
// lane holds which element. Their lanes then begin at the first aligned vector, and the elements
// before it move to the end.
//
//   memory  . . a b | c d e f | g h i j | k . . .      lanes  c d e f | g h i j | a b k
#include <algorithm>
#include <unordered_set>

#include "codegen/analysis/dependence.h"
#include "codegen/analysis/integers.h"
#include "codegen/gpu/layout/boxes.h"
#include "codegen/gpu/passes.h"
#include "codegen/ir/rewrite.h"

namespace tile {
namespace {

// Of each thread. With fewer, the ends of the row are too much of it.
constexpr int64_t kLeastVectors = 2;

enum class Likeness : uint8_t { Unlike, Likely, Sure };

// Whether two rows begin at the same place in a group of `width` elements. Strides that are not
// known are nearly always equal here, and each access checks them.
Likeness likeness_of(BoxAccess a, BoxAccess b, int64_t width) {
  if (a.tensor().rank() != b.tensor().rank()) return Likeness::Unlike;
  Likeness likeness = Likeness::Sure;
  for (int dim = 0; dim < a.tensor().rank(); ++dim) {
    const Affine gap = Affine::of(a.tensor().stride(dim)) - Affine::of(b.tensor().stride(dim));
    if (!are_equal(a.origin(dim), b.origin(dim)) ||
        (gap.is_constant() && gap.constant % width != 0))
      return Likeness::Unlike;
    if (!gap.is_constant()) likeness = Likeness::Likely;
  }
  return likeness;
}

// Makes the body of `box` begin where that of `leader` begins a group of `width` elements.
void rotate(BoxAccess box, BoxAccess leader, int64_t width) {
  Builder builder = Builder::before(box.op);
  const auto residue = [&](Value* n) {
    return builder.cast(builder.apply(OpKind::And, n, width - 1), DType::I32);
  };
  Value* head = builder.integer(0);
  for (int dim = 0; dim < box.tensor().rank(); ++dim) {
    if (is_multiple_of(box.origin(dim), width)) continue;
    head = builder.sub(head,
                       builder.mul(residue(box.origin(dim)), residue(leader.tensor().stride(dim))));
  }
  Values& operands = box.op->operands;
  operands.insert(operands.begin() + static_cast<int64_t>(box.mask_position()), residue(head));
  box.op->attributes.set("rotates", width);
  if (likeness_of(box, leader, width) == Likeness::Sure) box.op->attributes.set("aligns", 1);
}

// The tiles that meet a loaded row lane by lane, and the ops that make and use them.
class Family {
 public:
  Family(Value* row, const Uses& uses, bool may_reorder_sums) : may_reorder_(may_reorder_sums) {
    add(row);
    while (!waiting_.empty()) {
      const Value* tile = waiting_.back();
      waiting_.pop_back();
      visit(tile->op);
      for (Op* user : uses.of(tile)) visit(user);
    }
  }

  const std::vector<BoxAccess>& accesses() const { return accesses_; }

  void rotate_if_possible(int64_t vector_bytes) const {
    const BoxAccess leader = accesses_.front();
    int64_t width = 1;
    for (const BoxAccess box : accesses_)
      width = std::max(width, vector_bytes / bytes_of(box.tensor().dtype()));
    const auto can_follow = [&](BoxAccess box) {
      return contiguous_dim(box) && box.tensor().alignment() >= vector_bytes &&
             constant_int(box.tensor().size(box.dims()[0])) != 1 && !box.is_masked_by_lane() &&
             !box.op->attributes.flag("adds") &&
             aligned_run(box, vector_bytes) <= aligned_run(leader, vector_bytes) &&
             likeness_of(box, leader, width) != Likeness::Unlike;
    };
    if (ignores_order_ && std::ranges::all_of(accesses_, can_follow) &&
        std::ranges::all_of(counts_, [&](Value* n) { return are_equal(n, leader.count(0)); })) {
      for (const BoxAccess box : accesses_) rotate(box, leader, width);
    }
  }

 private:
  void add(Value* value) {
    const bool is_uniform =
        value->defined_by(OpKind::Constant) ||
        (value->defined_by(OpKind::Arrange) && value->op->attributes.ints("dims") == Ints{-1});
    if (value->type.is_tile() && !is_uniform) waiting_.push_back(value);
  }

  void visit(Op* op) {
    if (!seen_.insert(op).second) return;
    if (op && op->is(OpKind::Load, OpKind::Store)) {
      const BoxAccess box{op};
      accesses_.push_back(box);
      counts_.push_back(box.count(0));
      add(box.value());
    } else if (op && (is_elementwise(op->kind) || op->is(OpKind::Mask))) {
      if (op->is(OpKind::Mask)) counts_.push_back(op->operand(1));
      for (Value* operand : op->operands) add(operand);
      add(op->result());
    } else {
      ignores_order_ &= op && is_orderless_fold(op);
    }
  }

  bool is_orderless_fold(const Op* op) const {
    if (!op->is(OpKind::Reduce) || op->operand(0)->type.rank() != 1) return false;
    const std::string& combine = op->attributes.text("combine");
    const DType dtype = op->result()->dtype();
    const bool rounds = is_float(dtype) && (combine == "add" || combine == "mul");
    // Of two zeros, an f64 maximum keeps the later one.
    return may_reorder_ || !(rounds || dtype == DType::F64);
  }

  bool may_reorder_;
  bool ignores_order_ = true;
  Values waiting_;
  std::unordered_set<const Op*> seen_;
  std::vector<BoxAccess> accesses_;
  Values counts_;
};

}  // namespace

void rotate_rows(Function& function, const Target& target) {
  if (has_dots(*function.body)) return;
  const Uses uses(*function.body);
  const int64_t least_bytes =
      kLeastVectors * target.vector_bytes * function.attributes.integer("threads");
  std::unordered_set<const Op*> decided;
  for (Op* load : find_all(*function.body, OpKind::Load)) {
    const Type& type = load->result()->type;
    if (type.rank() != 1 || type.bytes() < least_bytes || !is_misaligned({load}) ||
        decided.contains(load)) {
      continue;
    }
    const Family family(load->result(), uses, function.attributes.flag("fast_math"));
    family.rotate_if_possible(target.vector_bytes);
    for (const BoxAccess box : family.accesses()) decided.insert(box.op);
  }
}

}  // namespace tile
