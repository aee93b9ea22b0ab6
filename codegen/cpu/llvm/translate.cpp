#include "codegen/cpu/llvm/translate.h"

#include <llvm/IR/IRBuilder.h>
#include <llvm/IR/Module.h>
#include <unistd.h>

#include <unordered_map>

#include "codegen/cpu/llvm/matrix_units.h"
#include "codegen/cpu/llvm/outline.h"
#include "codegen/ir/scalar.h"

namespace tile {
namespace {

using Llvm = llvm::Value*;
using LlvmValues = std::vector<Llvm>;

const llvm::fltSemantics& format_of(DType narrow) {
  switch (narrow) {
    case DType::F16: return llvm::APFloat::IEEEhalf();
    case DType::BF16: return llvm::APFloat::BFloat();
    case DType::F8E5M2: return llvm::APFloat::Float8E5M2();
    case DType::F8E5M2FNUZ: return llvm::APFloat::Float8E5M2FNUZ();
    case DType::F8E4M3FNUZ: return llvm::APFloat::Float8E4M3FNUZ();
    default: return llvm::APFloat::Float8E4M3FN();
  }
}

llvm::AtomicOrdering ordering_of(const Op* op) {
  const std::string order = op->attributes.has("order") ? op->attributes.text("order") : "relaxed";
  if (order == "relaxed") return llvm::AtomicOrdering::Monotonic;
  if (order == "acquire") return llvm::AtomicOrdering::Acquire;
  if (order == "release") return llvm::AtomicOrdering::Release;
  TILE_CHECK(order == "acq_rel", "unknown order ", order);
  return llvm::AtomicOrdering::AcquireRelease;
}

// A narrow float is held as the integer of its bits. A bool is an i1, and a byte in memory.
class Translator {
 public:
  explicit Translator(llvm::Module& module) : module_(module), b_(module.getContext()) {}

  void translate(const Function& low) {
    llvm::Type* word = b_.getInt64Ty();
    auto* type = llvm::FunctionType::get(word, {b_.getPtrTy(), b_.getPtrTy(), word, word}, false);
    function_ = llvm::Function::Create(type, llvm::Function::ExternalLinkage, kEntryName, module_);
    function_->setDoesNotThrow();
    for (const auto& [position, name] : {std::pair{kArguments, "arguments"},
                                         {kScratch, "scratch"},
                                         {kBegin, "begin"},
                                         {kEnd, "end"}}) {
      function_->getArg(position)->setName(name);
    }
    function_->addParamAttr(kScratch, llvm::Attribute::NoAlias);
    b_.SetInsertPoint(new_block("entry"));
    parts_ = find_parts(low);
    translate_block(*low.body);
    b_.CreateRet(of(low.body->last()->operand(0)));
    configure_tiles(*function_);
    outline(blocks_of_parts_);
  }

 private:
  enum Argument : uint8_t { kArguments, kScratch, kBegin, kEnd };

  Llvm of(const Value* value) const { return values_.at(value); }
  llvm::BasicBlock* new_block(const char* name) {
    return llvm::BasicBlock::Create(b_.getContext(), name, function_);
  }

  llvm::Type* stored_type(DType dtype) {
    if (dtype == DType::F32) return b_.getFloatTy();
    return dtype == DType::F64 ? b_.getDoubleTy() : b_.getIntNTy(8 * bytes_of(dtype));
  }

  static llvm::Type* shaped(llvm::Type* element, const Type& like) {
    return like.is_tile() ? llvm::FixedVectorType::get(element, like.elements()) : element;
  }

  llvm::Type* stored_type(const Type& type) { return shaped(stored_type(type.dtype), type); }
  llvm::Type* type_of(const Type& type) {
    return type.dtype == DType::Bool ? shaped(b_.getInt1Ty(), type) : stored_type(type);
  }

  Llvm from_stored(Llvm value, DType dtype) {
    return dtype == DType::Bool ? b_.CreateIsNotNull(value) : value;
  }
  Llvm to_stored(const Value* value) {
    return b_.CreateZExtOrBitCast(of(value), stored_type(value->type));
  }

  void define(const Value* value, Llvm translated) {
    const Type& type = value->type;
    TILE_CHECK(
        translated->getType() == (type.kind == TypeKind::Pointer ? b_.getPtrTy() : type_of(type)),
        "LLVM gives another type to a value of dtype ", name_of(type.dtype));
    if (!translated->hasName() && llvm::isa<llvm::Instruction>(translated))
      translated->setName(value->name);
    values_[value] = translated;
  }

  // Returns what the block yields.
  LlvmValues translate_block(const Block& block) {
    for (const auto& op : block.ops) {
      const LlvmValues operands = mapped(op->operands, [&](const Value* x) { return of(x); });
      if (op->is(OpKind::Yield)) return operands;
      if (parts_.firsts.contains(op.get())) begin_part();
      const LlvmValues results = translate_op(op.get(), operands);
      if (parts_.lasts.contains(op.get())) end_part();
      for (size_t i = 0; i < op->results.size(); ++i) define(op->result(i), results.at(i));
    }
    return {};
  }

  llvm::BasicBlock* continue_in(const char* name) {
    llvm::BasicBlock* block = new_block(name);
    b_.CreateBr(block);
    b_.SetInsertPoint(block);
    return block;
  }

  void begin_part() { blocks_of_parts_.push_back({continue_in("part")}); }

  void end_part() {
    std::vector<llvm::BasicBlock*>& blocks = blocks_of_parts_.back();
    while (llvm::BasicBlock* next = blocks.back()->getNextNode()) blocks.push_back(next);
    continue_in("after_part");
  }

  LlvmValues translate_op(const Op* op, const LlvmValues& in) {
    if (is_elementwise(op->kind)) return {elementwise(op, in)};
    switch (op->kind) {
      case OpKind::Grid:
        return loop(op->body(),
                    {function_->getArg(kBegin), function_->getArg(kEnd), b_.getInt64(1)});
      case OpKind::For: return loop(op->body(), in);
      case OpKind::If:
        return branch(
            in[0], [&] { return translate_block(op->body(0)); },
            [&] { return translate_block(op->body(1)); });
      case OpKind::Param: return {param(op->result()->type)};
      case OpKind::Constant: return {constant(op)};
      case OpKind::Iota: return {b_.CreateStepVector(type_of(op->result()->type))};
      case OpKind::Scratch:
        return {b_.CreateConstGEP1_64(b_.getInt8Ty(), function_->getArg(kScratch),
                                      op->attributes.integer("offset"))};
      case OpKind::Offset: return {address(op)};
      case OpKind::Read:
      case OpKind::ReadEach: return {from_stored(read(op, in), op->result()->dtype())};
      case OpKind::Write:
      case OpKind::WriteEach: write(op, in); return {};
      case OpKind::Update: return {update(op)};
      case OpKind::Prefetch: prefetch(op); return {};
      case OpKind::Assert: leave_unless(in[0]); return {};
      case OpKind::Print: print(op, in); return {};
      case OpKind::Call: return {call(op, in)};
      case OpKind::Splat: return {b_.CreateVectorSplat(op->result()->type.elements(), in[0])};
      case OpKind::Extract: return {b_.CreateExtractElement(in[0], in[1])};
      case OpKind::Insert: return {b_.CreateInsertElement(in[0], in[2], in[1])};
      case OpKind::Shuffle: {
        const Ints& lanes = op->attributes.ints("lanes");
        return {b_.CreateShuffleVector(in[0], in[1], std::vector<int>(lanes.begin(), lanes.end()))};
      }
      default: TILE_FAIL("cannot translate ", name_of(op->kind));
    }
  }

  // ---- Control ----

  struct Edge {
    LlvmValues values;
    llvm::BasicBlock* from;
  };

  LlvmValues merge(llvm::BasicBlock* block, const Edge& first, const Edge& second) {
    b_.SetInsertPoint(block);
    LlvmValues merged;
    for (size_t i = 0; i < first.values.size(); ++i) {
      llvm::PHINode* phi = b_.CreatePHI(first.values[i]->getType(), 2);
      phi->addIncoming(first.values[i], first.from);
      phi->addIncoming(second.values[i], second.from);
      merged.push_back(phi);
    }
    return merged;
  }

  LlvmValues branch(Llvm condition, const std::function<LlvmValues()>& then,
                    const std::function<LlvmValues()>& otherwise) {
    llvm::BasicBlock* yes = new_block("then");
    llvm::BasicBlock* no = new_block("else");
    llvm::BasicBlock* after = new_block("merge");
    b_.CreateCondBr(condition, yes, no);
    const auto side = [&](llvm::BasicBlock* block, const std::function<LlvmValues()>& build) {
      b_.SetInsertPoint(block);
      Edge edge{build(), b_.GetInsertBlock()};
      b_.CreateBr(after);
      return edge;
    };
    const Edge first = side(yes, then);
    return merge(after, first, side(no, otherwise));
  }

  // `in` holds the begin, the end, the step and the initial values.
  LlvmValues loop(const Block& body, const LlvmValues& in) {
    const Edge skipped{{in.begin() + ForOp::kBounds, in.end()}, b_.GetInsertBlock()};
    llvm::BasicBlock* head = new_block("loop");
    llvm::BasicBlock* after = new_block("done");
    const auto enter_or_leave = [&](Llvm index, const Edge& edge) {
      Llvm goes_on = b_.CreateICmpSLT(index, in[1]);
      if (ForOp{body.parent}.is_while()) goes_on = b_.CreateAnd(goes_on, edge.values[0]);
      b_.CreateCondBr(goes_on, head, after);
    };
    enter_or_leave(in[0], skipped);
    b_.SetInsertPoint(head);
    std::vector<llvm::PHINode*> phis;
    for (size_t i = 0; i < body.arguments.size(); ++i) {
      Llvm initial = i == 0 ? in[0] : skipped.values[i - 1];
      phis.push_back(b_.CreatePHI(initial->getType(), 2));
      phis[i]->addIncoming(initial, skipped.from);
      define(body.argument(i), phis[i]);
    }
    const Edge back{translate_block(body), b_.GetInsertBlock()};
    Llvm next = b_.CreateNSWAdd(phis[0], in[2]);
    for (size_t i = 0; i < phis.size(); ++i)
      phis[i]->addIncoming(i == 0 ? next : back.values[i - 1], back.from);
    enter_or_leave(next, back);
    return merge(after, skipped, back);
  }

  // ---- Diagnostics ----

  void leave_unless(Llvm holds) {
    llvm::BasicBlock* failed = new_block("failed");
    llvm::BasicBlock* held = new_block("held");
    b_.CreateCondBr(holds, held, failed);
    b_.SetInsertPoint(failed);
    b_.CreateRet(b_.getInt64(~assertions_++));
    b_.SetInsertPoint(held);
  }

  // One unbuffered call for each line, so that the threads' lines do not mix.
  void print(const Op* op, const LlvmValues& in) {
    std::string format = "%s";
    for (const Value* value : std::span(op->operands).subspan(1)) {
      format += is_float(value->dtype()) ? " %g" : " %lld";
    }
    LlvmValues arguments{b_.getInt32(STDOUT_FILENO), b_.CreateGlobalString(format + "\n"),
                         b_.CreateGlobalString(op->attributes.text("prefix"))};
    arguments.insert(arguments.end(), in.begin() + 1, in.end());
    auto* type = llvm::FunctionType::get(b_.getInt32Ty(), {b_.getInt32Ty(), b_.getPtrTy()}, true);
    const auto write_line = [&] {
      b_.CreateCall(module_.getOrInsertFunction("dprintf", type), arguments);
      return LlvmValues{};
    };
    branch(in[0], write_line, [] { return LlvmValues{}; });
  }

  // ---- Inputs and memory ----

  Llvm param(const Type& type) {
    Llvm slot = b_.CreateConstGEP1_64(b_.getInt64Ty(), function_->getArg(kArguments), params_++);
    if (type.kind == TypeKind::Pointer) return b_.CreateLoad(b_.getPtrTy(), slot);
    if (is_float(type.dtype))
      return b_.CreateFPCast(b_.CreateLoad(b_.getDoubleTy(), slot), type_of(type));
    return from_stored(b_.CreateTrunc(b_.CreateLoad(b_.getInt64Ty(), slot), stored_type(type)),
                       type.dtype);
  }

  Llvm constant(const Op* op) {
    const Type& type = op->result()->type;
    const Scalar value = value_of(op);
    llvm::Type* translated = type_of(type);
    if (!is_float(type.dtype))
      return llvm::ConstantInt::get(translated, value.as_int(), is_signed_int(type.dtype));
    if (!is_narrow_float(type.dtype)) return llvm::ConstantFP::get(translated, value.as_float());
    llvm::APFloat narrow(value.as_float());
    bool is_inexact = false;
    narrow.convert(format_of(type.dtype), llvm::APFloat::rmNearestTiesToEven, &is_inexact);
    return llvm::ConstantInt::get(translated, narrow.bitcastToAPInt());
  }

  Llvm address(const Op* op) {
    return b_.CreateGEP(stored_type(op->operand(0)->dtype()), of(op->operand(0)),
                        of(op->operand(1)));
  }

  static llvm::Align alignment(const Op* op) {
    return llvm::Align(bytes_of(op->operand(0)->dtype()));
  }

  Llvm read(const Op* op, const LlvmValues& in) {
    llvm::Type* type = stored_type(op->result()->type);
    Llvm zero = llvm::Constant::getNullValue(type);
    Llvm from = address(op);
    const auto load = [&] { return LlvmValues{b_.CreateAlignedLoad(type, from, alignment(op))}; };
    if (in.size() == 2) return load()[0];
    if (op->is(OpKind::ReadEach))
      return b_.CreateMaskedGather(type, from, alignment(op), in[2], zero);
    if (type->isVectorTy()) return b_.CreateMaskedLoad(type, from, alignment(op), in[2], zero);
    return branch(in[2], load, [&] { return LlvmValues{zero}; })[0];
  }

  void write(const Op* op, const LlvmValues& in) {
    Llvm value = to_stored(op->operand(2));
    Llvm to = address(op);
    const auto store = [&] {
      b_.CreateAlignedStore(value, to, alignment(op));
      return LlvmValues{};
    };
    if (in.size() == 3) {
      store();
    } else if (op->is(OpKind::WriteEach)) {
      b_.CreateMaskedScatter(value, to, alignment(op), in[3]);
    } else if (value->getType()->isVectorTy()) {
      b_.CreateMaskedStore(value, to, alignment(op), in[3]);
    } else {
      branch(in[3], store, [] { return LlvmValues{}; });
    }
  }

  Llvm update(const Op* op) {
    const DType dtype = op->result()->dtype();
    llvm::Type* word = b_.getIntNTy(8 * bytes_of(dtype));
    Llvm where = address(op);
    llvm::LoadInst* first = b_.CreateAlignedLoad(word, where, alignment(op));
    first->setAtomic(llvm::AtomicOrdering::Monotonic);
    llvm::BasicBlock* attempt = continue_in("attempt");
    llvm::BasicBlock* after = new_block("updated");
    llvm::PHINode* seen = b_.CreatePHI(word, 2);
    seen->addIncoming(first, first->getParent());
    Llvm old = from_stored(b_.CreateBitCast(seen, stored_type(dtype)), dtype);
    define(op->body().argument(0), old);
    translate_block(op->body());
    Llvm wanted = b_.CreateBitCast(to_stored(op->body().last()->operand(0)), word);
    Llvm outcome = b_.CreateAtomicCmpXchg(
        where, seen, wanted, alignment(op), ordering_of(op),
        llvm::AtomicCmpXchgInst::getStrongestFailureOrdering(ordering_of(op)));
    seen->addIncoming(b_.CreateExtractValue(outcome, 0), b_.GetInsertBlock());
    b_.CreateCondBr(b_.CreateExtractValue(outcome, 1), after, attempt);
    b_.SetInsertPoint(after);
    return old;
  }

  void prefetch(const Op* op) {
    Llvm locality = b_.getInt32(4 - op->attributes.integer("level"));
    b_.CreateIntrinsic(llvm::Intrinsic::prefetch, {b_.getPtrTy()},
                       {address(op), /*write=*/b_.getInt32(0), locality, /*data=*/b_.getInt32(1)});
  }

  Llvm call(const Op* op, const LlvmValues& in) {
    const std::string& callee = op->attributes.text("callee");
    llvm::Type* result = op->results.empty() ? b_.getVoidTy() : type_of(op->result()->type);
    if (Llvm primitive = call_primitive(b_, callee, in, result)) return primitive;
    auto* type = llvm::FunctionType::get(result, mapped(in, &llvm::Value::getType), false);
    llvm::CallInst* made = b_.CreateCall(module_.getOrInsertFunction(callee, type), in);
    if (op->attributes.flag("pure")) made->setDoesNotAccessMemory();
    return made;
  }

  // ---- Arithmetic ----

  Llvm elementwise(const Op* op, LlvmValues in) {
    const Type& type = op->result()->type;
    for (Llvm& operand : in) {
      if (type.is_tile() && !operand->getType()->isVectorTy())
        operand = b_.CreateVectorSplat(type.elements(), operand);
    }
    const DType from = op->operands.back()->dtype();
    if (op->is(OpKind::Select)) return b_.CreateSelect(in[0], in[1], in[2]);
    if (op->is(OpKind::Bitcast)) return b_.CreateBitCast(in[0], type_of(type));
    if (op->is(OpKind::Cast)) return cast(in[0], from, type);
    return is_float(from) ? on_floats(op->kind, in)
                          : on_integers(op->kind, in[0], in.back(), is_signed_int(from));
  }

  Llvm cast(Llvm value, DType from, const Type& to) {
    llvm::Type* type = type_of(to);
    llvm::Type* half = shaped(b_.getHalfTy(), to);
    if (from == DType::F16) return b_.CreateFPExt(b_.CreateBitCast(value, half), type);
    if (to.dtype == DType::F16) return b_.CreateBitCast(b_.CreateFPTrunc(value, half), type);
    if (is_float(from)) {
      return is_float(to.dtype) ? b_.CreateFPCast(value, type)
                                : b_.CreateFreeze(b_.CreateFPToSI(value, type));
    }
    if (!is_float(to.dtype)) return b_.CreateIntCast(value, type, is_signed_int(from));
    return is_signed_int(from) ? b_.CreateSIToFP(value, type) : b_.CreateUIToFP(value, type);
  }

  Llvm intrinsic(llvm::Intrinsic::ID id, const LlvmValues& in) {
    return b_.CreateIntrinsic(id, {in[0]->getType()}, in);
  }

  Llvm on_floats(OpKind kind, const LlvmValues& in) {
    switch (kind) {
      case OpKind::Add: return b_.CreateFAdd(in[0], in[1]);
      case OpKind::Sub: return b_.CreateFSub(in[0], in[1]);
      case OpKind::Mul: return b_.CreateFMul(in[0], in[1]);
      case OpKind::Div: return b_.CreateFDiv(in[0], in[1]);
      case OpKind::Neg: return b_.CreateFNeg(in[0]);
      case OpKind::Eq: return b_.CreateFCmpOEQ(in[0], in[1]);
      case OpKind::Ne: return b_.CreateFCmpUNE(in[0], in[1]);
      case OpKind::Lt: return b_.CreateFCmpOLT(in[0], in[1]);
      case OpKind::Le: return b_.CreateFCmpOLE(in[0], in[1]);
      case OpKind::Fma: return intrinsic(llvm::Intrinsic::fma, in);
      case OpKind::Abs: return intrinsic(llvm::Intrinsic::fabs, in);
      case OpKind::Floor: return intrinsic(llvm::Intrinsic::floor, in);
      case OpKind::Ceil: return intrinsic(llvm::Intrinsic::ceil, in);
      case OpKind::Trunc: return intrinsic(llvm::Intrinsic::trunc, in);
      case OpKind::Round: return intrinsic(llvm::Intrinsic::nearbyint, in);
      case OpKind::Sqrt: return intrinsic(llvm::Intrinsic::sqrt, in);
      default: TILE_FAIL("cannot translate ", name_of(kind), " of floats");
    }
  }

  // To LLVM a longer shift is poison, and lanes that nobody needs may hold any count.
  Llvm shift_count(Llvm count) {
    return b_.CreateAnd(count, count->getType()->getScalarSizeInBits() - 1);
  }

  Llvm on_integers(OpKind kind, Llvm x, Llvm y, bool is_signed) {
    switch (kind) {
      case OpKind::Add: return b_.CreateAdd(x, y);
      case OpKind::Sub: return b_.CreateSub(x, y);
      case OpKind::Mul: return b_.CreateMul(x, y);
      case OpKind::Div: return is_signed ? b_.CreateSDiv(x, y) : b_.CreateUDiv(x, y);
      case OpKind::Rem: return is_signed ? b_.CreateSRem(x, y) : b_.CreateURem(x, y);
      case OpKind::Min:
        return intrinsic(is_signed ? llvm::Intrinsic::smin : llvm::Intrinsic::umin, {x, y});
      case OpKind::Max:
        return intrinsic(is_signed ? llvm::Intrinsic::smax : llvm::Intrinsic::umax, {x, y});
      case OpKind::Neg: return b_.CreateNeg(x);
      case OpKind::Abs: return intrinsic(llvm::Intrinsic::abs, {x, b_.getFalse()});
      case OpKind::And: return b_.CreateAnd(x, y);
      case OpKind::Or: return b_.CreateOr(x, y);
      case OpKind::Xor: return b_.CreateXor(x, y);
      case OpKind::Not: return b_.CreateNot(x);
      case OpKind::Shl: return b_.CreateShl(x, shift_count(y));
      case OpKind::Shr:
        return is_signed ? b_.CreateAShr(x, shift_count(y)) : b_.CreateLShr(x, shift_count(y));
      case OpKind::Eq: return b_.CreateICmpEQ(x, y);
      case OpKind::Ne: return b_.CreateICmpNE(x, y);
      case OpKind::Lt: return is_signed ? b_.CreateICmpSLT(x, y) : b_.CreateICmpULT(x, y);
      case OpKind::Le: return is_signed ? b_.CreateICmpSLE(x, y) : b_.CreateICmpULE(x, y);
      default: TILE_FAIL("cannot translate ", name_of(kind), " of integers");
    }
  }

  llvm::Module& module_;
  llvm::IRBuilder<> b_;
  llvm::Function* function_ = nullptr;
  std::unordered_map<const Value*, Llvm> values_;
  Parts parts_;
  std::vector<std::vector<llvm::BasicBlock*>> blocks_of_parts_;
  uint64_t params_ = 0;
  uint64_t assertions_ = 0;
};

}  // namespace

void translate(const Function& low, llvm::Module& module) { Translator(module).translate(low); }

}  // namespace tile
