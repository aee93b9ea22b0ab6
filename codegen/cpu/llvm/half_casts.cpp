#include "codegen/cpu/llvm/half_casts.h"

#include <llvm/IR/IRBuilder.h>
#include <llvm/IR/InstIterator.h>

namespace tile {
namespace {

using Llvm = llvm::Value*;

constexpr uint32_t kDroppedBits = 13;
constexpr uint32_t kRebias = (127 - 15) << 23;
constexpr uint32_t kHalfSign = 0x8000;
constexpr uint32_t kHalfLeastNormal = 0x400;
constexpr uint32_t kHalfInfinity = 0x7c00;
constexpr uint32_t kHalfNaN = 0x7e00;
constexpr uint32_t kFloatInfinity = 0x7f800000;

class HalfCast {
 public:
  explicit HalfCast(llvm::Instruction& cast)
      : b_(&cast),
        words_(cast.getType()->getWithNewType(b_.getInt32Ty())),
        floats_(words_->getWithNewType(b_.getFloatTy())) {}

  Llvm widen(Llvm half) {
    Llvm bits = b_.CreateZExt(b_.CreateBitCast(half, words_->getWithNewBitWidth(16)), words_);
    Llvm size = b_.CreateAnd(bits, kHalfSign - 1);
    Llvm shifted = b_.CreateShl(size, kDroppedBits);
    Llvm denormal = bits_of(b_.CreateFMul(b_.CreateSIToFP(size, floats_), real(0x1p-24)));
    Llvm finite = if_below(size, kHalfLeastNormal, denormal, b_.CreateAdd(shifted, word(kRebias)));
    Llvm wide = if_below(size, kHalfInfinity, finite, b_.CreateOr(shifted, kFloatInfinity));
    Llvm sign = b_.CreateShl(b_.CreateAnd(bits, kHalfSign), 16);
    return b_.CreateBitCast(b_.CreateOr(wide, sign), floats_);
  }

  // To nearest even.
  Llvm narrow(Llvm wide) {
    Llvm size = b_.CreateAnd(bits_of(wide), INT32_MAX);
    Llvm is_odd = b_.CreateAnd(b_.CreateLShr(size, kDroppedBits), 1);
    Llvm rounded = b_.CreateAdd(b_.CreateSub(size, word(kRebias - 0xfff)), is_odd);
    Llvm normal = b_.CreateLShr(rounded, kDroppedBits);
    // Adding 0.5 leaves the count of the smallest steps in the low bits.
    Llvm steps = bits_of(b_.CreateFAdd(b_.CreateBitCast(size, floats_), real(0.5)));
    Llvm number = if_below(size, kRebias + (kHalfLeastNormal << kDroppedBits),
                           b_.CreateAnd(steps, kHalfSign - 1),
                           if_below(normal, kHalfInfinity, normal, word(kHalfInfinity)));
    Llvm sign = b_.CreateAnd(b_.CreateLShr(bits_of(wide), 16), kHalfSign);
    Llvm bits = b_.CreateOr(if_below(size, kFloatInfinity + 1, number, word(kHalfNaN)), sign);
    return b_.CreateBitCast(b_.CreateTrunc(bits, words_->getWithNewBitWidth(16)),
                            words_->getWithNewType(b_.getHalfTy()));
  }

 private:
  Llvm word(uint32_t value) const { return llvm::ConstantInt::get(words_, value); }
  Llvm real(double value) const { return llvm::ConstantFP::get(floats_, value); }
  Llvm bits_of(Llvm value) { return b_.CreateBitCast(value, words_); }
  Llvm if_below(Llvm value, uint32_t limit, Llvm then, Llvm otherwise) {
    return b_.CreateSelect(b_.CreateICmpULT(value, word(limit)), then, otherwise);
  }

  llvm::IRBuilder<> b_;
  llvm::Type* words_;
  llvm::Type* floats_;
};

bool is_half(const llvm::Value& value) { return value.getType()->getScalarType()->isHalfTy(); }

}  // namespace

void expand_half_casts(llvm::Function& function) {
  for (llvm::Instruction& cast : llvm::make_early_inc_range(llvm::instructions(function))) {
    const bool widens = llvm::isa<llvm::FPExtInst>(cast) && is_half(*cast.getOperand(0));
    const bool narrows = llvm::isa<llvm::FPTruncInst>(cast) && is_half(cast);
    if (!widens && !narrows) continue;
    HalfCast expansion(cast);
    Llvm from = cast.getOperand(0);
    cast.replaceAllUsesWith(widens ? expansion.widen(from) : expansion.narrow(from));
    cast.eraseFromParent();
  }
}

}  // namespace tile
