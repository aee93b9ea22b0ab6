// A lane's rank is two integers that rise in the order wanted: one for its key, and a tag for its
// position. Keys that tie, as 0.0 and -0.0 or two NaNs do, get one integer, so the tag also keeps
// a float's sign in its lowest bit. The results are then read from the ranks, and a rolled row
// need not be held.
#include "codegen/program/expand_sort.h"

#include "codegen/ir/formula.h"

namespace tile {
namespace {

class Ranking {
 public:
  Ranking(DType dtype, bool descending)
      : dtype_(dtype),
        signed_(bytes_of(dtype) == 8 ? DType::I64 : DType::I32),
        descending_(descending),
        greatest_(identity_of(OpKind::Min, signed_).as_int()) {}

  Values ranks(Expr key, Expr position) const {
    const Expr tag = (position - kPaddingBit) * 2;
    const auto with_tag = [&](Expr rank, Expr own) {
      return Values{rank.unless(position >= kPaddingBit, greatest_).value, own.value};
    };
    if (!is_float(dtype_)) return with_tag(turned(signed_order(key)), tag);
    const Expr bits = key.bits_as(signed_);
    const Expr size = bits & greatest_;
    const Expr is_negative = bits < 0;
    const Expr rank =
        descending_ ? select(is_negative, size, -size) : select(is_negative, -size, size);
    return with_tag(rank.unless(is_nan(key), descending_ ? -nan_bits() : nan_bits()),
                    tag | is_negative.to(DType::I32));
  }

  Values keys_and_positions(Expr rank, Expr tag) const {
    const Expr position = (tag >> 1) + kPaddingBit;
    if (!is_float(dtype_)) return {own_order(turned(rank)).value, position.value};
    const Expr size = abs(rank);
    const Expr bits = select(equal(tag & 1, 0), size, size | ~greatest_);
    return {bits.bits_as(dtype_).value, position.value};
  }

 private:
  int64_t nan_bits() const { return signed_ == DType::I32 ? 0x7fc00000 : int64_t{0x7ff8} << 48; }
  bool has_top_bit() const { return !is_signed_int(dtype_) && bytes_of(dtype_) >= 4; }

  Expr turned(Expr x) const { return descending_ ? ~x : x; }
  Expr signed_order(Expr key) const {
    return has_top_bit() ? key.bits_as(signed_) ^ ~greatest_ : key.to(signed_);
  }
  Expr own_order(Expr rank) const {
    return has_top_bit() ? (rank ^ ~greatest_).bits_as(dtype_) : rank.to(dtype_);
  }

  DType dtype_;
  DType signed_;
  bool descending_;
  int64_t greatest_;
};

}  // namespace

Values expand_sort(Op* sort) {
  Builder b = Builder::before(sort);
  const int64_t dim = sort->attributes.integer("dim");
  const Ranking ranking(sort->result()->dtype(), sort->attributes.flag("descending"));
  Values operands = ranking.ranks({&b, sort->operand(0)}, {&b, sort->operand(1)});
  std::vector<Type> types;
  for (const size_t i : {0, 1}) {
    const Type& type = types.emplace_back(sort->result()->type.with(operands[i]->dtype()));
    const Scalar last = identity_of(OpKind::Min, type.dtype);
    operands[i] = b.value(OpKind::Mask, {operands[i], sort->operand(2)}, operands[i]->type,
                          {{"dim", dim}, {"fill", last.as_int()}});
    operands.push_back(b.constant(last, type));
  }
  const Op* least = b.create(OpKind::Least, operands, types, {{"dim", dim}});
  return ranking.keys_and_positions({&b, least->result(0)}, {&b, least->result(1)});
}

}  // namespace tile
