#include "codegen/gpu/passes.h"
#include "codegen/ir/rewrite.h"

namespace tile {
namespace {

// A scan may need shared memory of the tile's size. The loop of picks serves any.
constexpr int64_t kMostScannedBytes = 32768;

}  // namespace

void find_scans(Function& function) {
  for (Op* loop : find_all(*function.body, OpKind::For)) {
    const Attributes& facts = loop->attributes;
    if (!facts.has("scan")) continue;
    const Type& type = loop->result()->type;
    if (type.bytes() > kMostScannedBytes) continue;
    const Attributes attributes{{"combine", facts.get("scan")},
                                {"dim", facts.get("dim")},
                                {"reverse", facts.get("reverse")}};
    replace_op(loop, {Builder::before(loop).value(OpKind::Scan, {ForOp{loop}.initial(0)}, type,
                                                  attributes)});
  }
}

}  // namespace tile
