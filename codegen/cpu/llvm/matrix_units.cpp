#include "codegen/cpu/llvm/matrix_units.h"

#include <llvm/ADT/StringExtras.h>
#include <llvm/IR/InstIterator.h>
#include <llvm/IR/IntrinsicInst.h>
#include <llvm/IR/IntrinsicsX86.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <array>

namespace tile {
namespace {

namespace id = llvm::Intrinsic;

constexpr std::array<std::pair<std::string_view, id::ID>, 6> kInstructions{{
    {"dot_pairs", id::x86_avx512bf16_dpbf16ps_512},
    {"dot_tiles", id::x86_tdpbf16ps},
    {"load_tile", id::x86_tileloadd64},
    {"stream_tile", id::x86_tileloaddt164},
    {"store_tile", id::x86_tilestored64},
    {"zero_tile", id::x86_tilezero},
}};

// Palette 1, with eight registers of 16 rows of 64 bytes.
std::array<uint8_t, 64> full_tiles() {
  std::array<uint8_t, 64> bytes{1};
  for (size_t tile = 0; tile < 8; ++tile) {
    bytes[16 + 2 * tile] = 64;
    bytes[48 + tile] = 16;
  }
  return bytes;
}

}  // namespace

llvm::Value* call_primitive(llvm::IRBuilder<>& b, std::string_view callee,
                            std::vector<llvm::Value*> arguments, llvm::Type* result) {
  if (callee == "as_pairs") return b.CreateBitCast(arguments[0], result);
  for (const auto& [name, instruction] : kInstructions) {
    if (name != callee) continue;
    const llvm::FunctionType* type = id::getType(b.getContext(), instruction);
    for (size_t i = 0; i < arguments.size(); ++i)
      arguments[i] = b.CreateBitCast(arguments[i], type->getParamType(i));
    return b.CreateIntrinsic(result, instruction, arguments);
  }
  return nullptr;
}

void configure_tiles(llvm::Function& function) {
  const auto stores_tile = [](const llvm::Instruction& instruction) {
    const auto* call = llvm::dyn_cast<llvm::IntrinsicInst>(&instruction);
    return call && call->getIntrinsicID() == id::x86_tilestored64;
  };
  if (llvm::none_of(llvm::instructions(function), stores_tile)) return;
  llvm::IRBuilder<> b(&function.getEntryBlock().front());
  const std::array<uint8_t, 64> shapes = full_tiles();
  b.CreateIntrinsic(b.getVoidTy(), id::x86_ldtilecfg,
                    {b.CreateGlobalString(llvm::toStringRef(llvm::ArrayRef(shapes)), "tiles")});
  // Live tiles slow down each switch of threads, and PyTorch's kernels want shapes of their own.
  for (llvm::BasicBlock& block : function) {
    if (!llvm::isa<llvm::ReturnInst>(block.getTerminator())) continue;
    b.SetInsertPoint(block.getTerminator());
    b.CreateIntrinsic(b.getVoidTy(), id::x86_tilerelease, {});
  }
}

bool may_use_tiles() {
#if defined(__x86_64__)
  constexpr int kRequestPermission = 0x1023;  // ARCH_REQ_XCOMP_PERM
  constexpr int kTileData = 18;               // XFEATURE_XTILEDATA
  static const bool is_granted = syscall(SYS_arch_prctl, kRequestPermission, kTileData) == 0;
  return is_granted;
#else
  return false;
#endif
}

}  // namespace tile
