#include "codegen/cpu/llvm/jit.h"

#include <llvm/Analysis/TargetTransformInfo.h>
#include <llvm/ExecutionEngine/Orc/CompileUtils.h>
#include <llvm/ExecutionEngine/Orc/LLJIT.h>
#include <llvm/IR/IRBuilder.h>
#include <llvm/IR/InstIterator.h>
#include <llvm/IR/IntrinsicInst.h>
#include <llvm/IR/Verifier.h>
#include <llvm/MC/MCSubtargetInfo.h>
#include <llvm/Passes/PassBuilder.h>
#include <llvm/Support/TargetSelect.h>
#include <llvm/Target/TargetMachine.h>
#include <llvm/TargetParser/Host.h>
#include <llvm/Transforms/InstCombine/InstCombine.h>
#include <llvm/Transforms/Scalar/EarlyCSE.h>
#include <llvm/Transforms/Scalar/LICM.h>
#include <llvm/Transforms/Scalar/SimplifyCFG.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>

#include "codegen/cpu/llvm/half_casts.h"
#include "codegen/cpu/llvm/matrix_units.h"
#include "codegen/cpu/llvm/translate.h"
#include "codegen/support/fork_safe_mutex.h"

namespace tile {
namespace {

// Shared by all that are inside LLVM, whose own locks would stay locked in a forked child.
using InLlvm = ForkSafeMutex<LoadedKernel>;

// Those below these have no fused multiply-add.
constexpr std::array<std::string_view, 2> kLevels = {"x86-64-v3", "x86-64-v4"};

// Stands among the processor's features for the system's leave to use its tile registers.
constexpr const char* kTilePermission = "amx-permission";

void check(llvm::Error error) {
  if (error) TILE_FAIL("LLVM: ", llvm::toString(std::move(error)));
}

template <class T>
T checked(llvm::Expected<T> result) {
  check(result.takeError());
  return std::forward<T>(*result);
}

const llvm::orc::JITTargetMachineBuilder& host() {
  static const auto builder = [] {
    llvm::InitializeNativeTarget();
    llvm::InitializeNativeTargetAsmPrinter();
    auto found = checked(llvm::orc::JITTargetMachineBuilder::detectHost());
    found.setRelocationModel(llvm::Reloc::PIC_).setCodeModel(llvm::CodeModel::Small);
    return found;
  }();
  return builder;
}

bool is_level(std::string_view name) {
  return host().getTargetTriple().isX86() && contains(kLevels, name);
}

// Each extension that can be detected, and whether the host has it.
const llvm::StringMap<bool>& known_features() {
  static const llvm::StringMap<bool>& known = *[] {
    auto* found = new auto(llvm::sys::getHostCPUFeatures());
    (*found)[kTilePermission] = found->lookup("amx-bf16") && may_use_tiles();
    return found;
  }();
  return known;
}

// A processor that has tiles multiplies pairs no faster than it does f32s.
MatrixUnit host_matrix_unit() {
  const llvm::StringMap<bool>& known = known_features();
  if (known.lookup(kTilePermission)) return MatrixUnit::Amx;
  const bool has_fast_pairs = known.lookup("avx512bf16") && !known.lookup("amx-bf16");
  return has_fast_pairs ? MatrixUnit::Avx512Bf16 : MatrixUnit::None;
}

// `has` is given the name of each extension that can be detected, and whether the host has it.
template <class Has>
std::vector<std::string> features_where(const Has& has) {
  std::vector<std::string> features = {host().getTargetTriple().getArchName().str()};
  for (const auto& entry : known_features()) {
    if (has(entry.getKey(), entry.getValue())) features.push_back(entry.getKey().str());
  }
  std::sort(features.begin() + 1, features.end());
  return features;
}

// Never destroyed, since kernels may outlive any static.
llvm::orc::LLJIT& linker() {
  static llvm::orc::LLJIT* const jit =
      checked(llvm::orc::LLJITBuilder().setJITTargetMachineBuilder(host()).create()).release();
  return *jit;
}

// For a mask that is known to hold one lane, LLVM 22's x86 backend writes the element at the width
// that it had before a truncation, over its neighbours. So such stores never reach it.
void unmask_single_stores(llvm::Function& function) {
  for (llvm::Instruction& instruction : llvm::make_early_inc_range(llvm::instructions(function))) {
    auto* call = llvm::dyn_cast<llvm::IntrinsicInst>(&instruction);
    if (!call || call->getIntrinsicID() != llvm::Intrinsic::masked_store) continue;
    const auto* mask = llvm::dyn_cast<llvm::Constant>(call->getArgOperand(call->arg_size() - 1));
    if (!mask) continue;
    std::vector<unsigned> live;
    for (unsigned lane = 0; const llvm::Constant* bit = mask->getAggregateElement(lane); ++lane) {
      if (bit->isOneValue()) live.push_back(lane);
    }
    if (live.size() != 1) continue;
    llvm::IRBuilder<> builder(call);
    llvm::Value* element = builder.CreateExtractElement(call->getArgOperand(0), live[0]);
    builder.CreateAlignedStore(
        element, builder.CreateConstGEP1_32(element->getType(), call->getArgOperand(1), live[0]),
        llvm::Align(1));
    call->eraseFromParent();
  }
}

// One module for a level, or else for this computer, held to vectors of at most these many bytes.
class Compilation {
 public:
  explicit Compilation(const Target& target)
      : vector_bytes_(target.vector_bytes), module_("kernel", context_) {
    llvm::orc::JITTargetMachineBuilder builder = host();
    if (is_level(target.name)) builder.setCPU(target.name).setFeatures("");
    // A narrower machine lacks the wider one's masks, registers and casts too.
    if (builder.getTargetTriple().isX86()) {
      if (target.matrix_unit == MatrixUnit::Avx512Bf16)
        builder.getFeatures().AddFeature("avx512bf16");
      if (target.matrix_unit == MatrixUnit::Amx) builder.getFeatures().AddFeature("amx-bf16");
      if (vector_bytes_ < 64) builder.getFeatures().AddFeature("avx512f", false);
      if (vector_bytes_ < 32) builder.getFeatures().AddFeature("f16c", false);
    }
    machine_ = checked(builder.createTargetMachine());
    module_.setDataLayout(machine_->createDataLayout());
#if LLVM_VERSION_MAJOR >= 21
    module_.setTargetTriple(machine_->getTargetTriple());
#else
    module_.setTargetTriple(machine_->getTargetTriple().str());
#endif
  }

  Target describe() {
    auto* type = llvm::FunctionType::get(llvm::Type::getVoidTy(context_), false);
    auto* probe = llvm::Function::Create(type, llvm::Function::ExternalLinkage, "probe", module_);
    allow_vectors(*probe);
    const llvm::TargetTransformInfo info = machine_->getTargetTransformInfo(*probe);
    const auto bits = info.getRegisterBitWidth(llvm::TargetTransformInfo::RGK_FixedWidthVector);
    return {
        .name = machine_->getTargetCPU().str(),
        .vector_bytes =
            std::clamp<int64_t>(static_cast<int64_t>(bits.getFixedValue() / 8), 16, vector_bytes_),
        .registers = std::max(8U, info.getNumberOfRegisters(info.getRegisterClassForType(true)))};
  }

  std::vector<std::string> features(bool uses_tiles) const {
    const llvm::MCSubtargetInfo& info = *machine_->getMCSubtargetInfo();
    const auto enabled = info.getEnabledProcessorFeatures();
    return features_where([&](llvm::StringRef name, bool /*is_here*/) {
      if (name == kTilePermission) return uses_tiles;
      return std::ranges::any_of(enabled, [&](const auto& each) { return name == each.Key; });
    });
  }

  void add(const Function& low) {
    translate(low, module_);
    for (llvm::Function& function : module_) {
      if (function.isDeclaration()) continue;
      allow_vectors(function);
      if (!has_half_casts()) expand_half_casts(function);
      std::string problems;
      llvm::raw_string_ostream out(problems);
      TILE_CHECK(!llvm::verifyFunction(function, &out), "invalid LLVM IR: ", problems);
      optimize(function);
    }
  }

  std::string text() const {
    std::string printed;
    llvm::raw_string_ostream out(printed);
    module_.print(out, nullptr);
    return printed;
  }

  std::string object() {
    return checked(llvm::orc::SimpleCompiler(*machine_)(module_))->getBuffer().str();
  }

 private:
  bool has_half_casts() const {
    return !machine_->getTargetTriple().isX86() ||
           machine_->getMCSubtargetInfo()->checkFeatures("+f16c");
  }

  void allow_vectors(llvm::Function& function) const {
    function.addFnAttr("prefer-vector-width", std::to_string(8 * vector_bytes_));
  }

  // The loops are already vectorised and unrolled, so a little tidying is all that is left.
  void optimize(llvm::Function& function) {
    llvm::LoopAnalysisManager loops;
    llvm::FunctionAnalysisManager functions;
    llvm::CGSCCAnalysisManager calls;
    llvm::ModuleAnalysisManager modules;
    llvm::PassBuilder builder(machine_.get());
    builder.registerModuleAnalyses(modules);
    builder.registerFunctionAnalyses(functions);
    builder.registerLoopAnalyses(loops);
    builder.crossRegisterProxies(loops, functions, calls, modules);

    llvm::FunctionPassManager passes;
    passes.addPass(llvm::EarlyCSEPass());
    passes.addPass(llvm::InstCombinePass());
    passes.addPass(llvm::SimplifyCFGPass());
    passes.addPass(llvm::createFunctionToLoopPassAdaptor(llvm::LICMPass(llvm::LICMOptions()),
                                                         /*UseMemorySSA=*/true));
    passes.run(function, functions);
    unmask_single_stores(function);
  }

  std::shared_lock<std::shared_mutex> no_fork_ = InLlvm::share();
  int64_t vector_bytes_;
  llvm::LLVMContext context_;
  std::unique_ptr<llvm::TargetMachine> machine_;
  llvm::Module module_;
};

}  // namespace

Target host_target(int64_t max_vector_bytes) {
  Target target = Compilation({.vector_bytes = max_vector_bytes}).describe();
  if (target.vector_bytes == 64) target.matrix_unit = host_matrix_unit();
  if (target.matrix_unit != MatrixUnit::None)
    target.matrix_inputs = int64_t{1} << static_cast<int>(DType::BF16);
#ifdef _SC_LEVEL2_CACHE_SIZE
  if (const int64_t bytes = sysconf(_SC_LEVEL2_CACHE_SIZE); bytes > 0) target.cache_bytes = bytes;
#endif
  return target;
}

Target portable_target(const std::string& level) {
  if (is_level(level)) return Compilation({.name = level, .vector_bytes = 64}).describe();
  throw UserError("InvalidConfig", cat("'", level, "' is not a level of this kind of processor. ",
                                       "On x86-64 they are ", join(kLevels, ", "), "."));
}

std::vector<std::string> required_features(const Target& target) {
  return Compilation(target).features(target.matrix_unit == MatrixUnit::Amx);
}

std::vector<std::string> host_features() {
  return features_where([](llvm::StringRef /*name*/, bool is_here) { return is_here; });
}

std::string llvm_text(const Function& low, const Target& target) {
  Compilation compilation(target);
  compilation.add(low);
  return compilation.text();
}

std::string compile_object(const Function& low, const Target& target) {
  Compilation compilation(target);
  compilation.add(low);
  return compilation.object();
}

struct LoadedKernel::Library {
  explicit Library(const std::string& name) : dylib(checked(linker().createJITDylib(name))) {}
  Library(const Library&) = delete;
  Library& operator=(const Library&) = delete;
  ~Library() {
    const auto no_fork = InLlvm::share();
    llvm::consumeError(dylib.getExecutionSession().removeJITDylib(dylib));
  }

  llvm::orc::JITDylib& dylib;
};

LoadedKernel::LoadedKernel(const std::string& object) {
  static std::atomic<int64_t> count = 0;
  const auto no_fork = InLlvm::share();
  known_features();  // The object may come from a process that had asked for tiles.
  library_ = std::make_unique<Library>(cat("kernel", count++));
  check(linker().addObjectFile(library_->dylib, llvm::MemoryBuffer::getMemBufferCopy(object)));
  entry_ = checked(linker().lookup(library_->dylib, kEntryName)).toPtr<decltype(entry_)>();
}

LoadedKernel::~LoadedKernel() = default;

}  // namespace tile
