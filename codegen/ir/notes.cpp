#include "codegen/ir/notes.h"

#include <algorithm>

namespace tile {

void note_slow(Op* op, const std::string& reason, const std::string& advice) {
  if (op->attributes.has("slow")) return;
  op->attributes.set("slow", reason);
  if (!advice.empty()) op->attributes.set("advice", advice);
}

void collect_notes(const Function& function, std::vector<Note>& known) {
  walk(*function.body, [&](const Op* op) {
    const Attributes& facts = op->attributes;
    if (!facts.has("slow")) return;
    const auto is_same = [&](const Note& note) {
      return note.location.file == op->location.file && note.location.line == op->location.line &&
             note.reason == facts.text("slow");
    };
    if (std::ranges::any_of(known, is_same)) return;
    known.push_back(
        {op->location, facts.text("slow"), facts.has("advice") ? facts.text("advice") : ""});
  });
}

}  // namespace tile
