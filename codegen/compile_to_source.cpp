#include "codegen/passes/least.h"
#include "codegen/pipeline.h"
#include "codegen/source_language.h"

namespace tile {
namespace {

// Python indents only so far, and these compilers recurse. Triton reads a loop's body twice.
constexpr int kMostOpenRegions = 32;
constexpr int kMostOpenLoops = 10;

void check_nesting(const Block& block, int regions, int loops) {
  for (const auto& op : block.ops) {
    const int inner_loops = loops + (op->is(OpKind::For) ? 1 : 0);
    const int inner_regions = regions + (op->is(OpKind::For, OpKind::If) ? 1 : 0);
    if (inner_loops > kMostOpenLoops || inner_regions > kMostOpenRegions) {
      throw Unsupported(cat("This backend nests at most ", kMostOpenLoops, " loops, and ",
                            kMostOpenRegions, " loops and branches; each `elif` is a level."),
                        op->location);
    }
    for (const auto& inner : op->blocks) check_nesting(*inner, inner_regions, inner_loops);
  }
}

}  // namespace

const SourceLanguage& find_language(std::string_view name) {
  for (const SourceLanguage* language : {&kTriton, &kPallas, &kTileIr}) {
    if (language->name == name) return *language;
  }
  throw Unsupported(cat("There is no backend for ", name, "."));
}

Target source_target(std::string_view language, std::string_view arch) {
  Target target = find_language(language).target(arch);
  target.language = language;
  return target;
}

SourceKernel compile_to_source(const Function& traced, const Config& config, const Target& target,
                               const PassObserver& observer) {
  Function function = specialize(traced, config, target, observer);
  const PassRunner run(function, observer);
  run("expand_least", expand_least, 0);
  check_nesting(*function.body, 0, 0);
  std::vector<DType> given;
  for (const Op* param : function.params()) {
    given.push_back(param->attributes.flag("anywhere") ? DType::I64 : param->result()->dtype());
  }
  SourceKernel kernel = find_language(target.language).compile(function, config, target, run);
  // A language may narrow a param for its kernel, but its launcher takes what the plan gives.
  for (size_t i = 0; i < given.size(); ++i) kernel.params.at(i).dtype = given[i];
  return kernel;
}

}  // namespace tile
