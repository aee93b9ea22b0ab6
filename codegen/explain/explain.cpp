#include "codegen/explain/explain.h"

#include <algorithm>

#include "codegen/analysis/guesses.h"
#include "codegen/explain/remarks.h"
#include "codegen/ir/access.h"
#include "codegen/ir/rewrite.h"
#include "codegen/ir/text.h"
#include "codegen/pipeline.h"

namespace tile {
namespace {

bool on_one_line(Location a, Location b) { return a.file == b.file && a.line == b.line; }

// We choose only the tiles.
void explain_for_source(const Function& traced, const Config& config, const Target& target,
                        Remarks& remarks) {
  compile_to_source(traced, config, target, remarks.observer());
  remarks.add({}, "backend", cat(target.language, "'s compiler chooses the instructions"));
  const Function function = specialize(traced, config, target);
  walk(*function.body, [&](Op* op) {
    if (op->is(OpKind::Dot)) {
      remarks.add(op->location, "dot",
                  cat(print(op->operand(0)->type), " @ ", print(op->operand(1)->type)));
    } else if (is_access(op)) {
      const Value* tile = is_box_access(op) ? BoxAccess{op}.value() : IndexedAccess{op}.value();
      remarks.add(op->location, std::string(name_of(op->kind)),
                  cat(op->operand(0)->name, " ", print(tile->type)));
    }
  });
}

}  // namespace

void Remarks::add(Location location, std::string topic, std::string text, std::string advice) {
  const auto is_same = [&](const Remark& other) {
    return on_one_line(other.location, location) && other.topic == topic && other.text == text;
  };
  if (std::ranges::any_of(remarks_, is_same)) return;
  remarks_.push_back({location, std::move(topic), std::move(text), std::move(advice)});
}

PassObserver Remarks::observer() {
  return [this](std::string_view pass, const Function& function) {
    if (first_pass_.empty()) first_pass_ = pass;
    if (pass == first_pass_) notes_.clear();
    collect_notes(function, notes_);
  };
}

std::vector<Remark> Remarks::finish() && {
  for (const Note& note : notes_) add_slow(note.location, note.reason, note.advice);
  return std::move(remarks_);
}

std::string counted(int64_t count, std::string_view noun) {
  std::string digits = std::to_string(count);
  for (int64_t place = std::ssize(digits) - 3; place > 0; place -= 3) digits.insert(place, ",");
  return cat(digits, " ", noun, count == 1 ? "" : "s");
}

std::string_view instruction_of(MatrixUnit unit) {
  switch (unit) {
    case MatrixUnit::MmaSync: return "mma.sync";
    case MatrixUnit::Mfma: return "MFMA";
    case MatrixUnit::Avx512Bf16: return "AVX-512 BF16";
    case MatrixUnit::Amx: return "AMX";
    default: return "plain multiply-adds";
  }
}

std::vector<Remark> explain(const Function& traced, const Config& config, const Target& target,
                            const AssemblerReport& report) {
  Function guessed = clone(traced);
  guess_unknowns(guessed);
  Remarks remarks;
  if (!target.language.empty()) {
    explain_for_source(traced, config, target, remarks);
  } else if (target.is_gpu) {
    explain_for_gpu(guessed, config, target, report, remarks);
  } else {
    explain_for_cpu(guessed, config, target, remarks);
  }
  return std::move(remarks).finish();
}

}  // namespace tile
