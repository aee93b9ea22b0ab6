#include "codegen/gpu/layout/gathered_rows.h"

#include <numeric>

namespace tile {
namespace {

// One instruction copies a panel of so many rows.
constexpr int64_t kLeastRows = 4;

}  // namespace

RowHolders::RowHolders(int64_t rows, const Function& function, int64_t warp_size)
    : warp_size(warp_size) {
  const Attributes& facts = function.attributes;
  const int64_t threads = facts.integer("producer_threads", facts.integer("threads"));
  warps = std::gcd(threads / warp_size, std::max<int64_t>(power_of_two_in(rows) / kLeastRows, 1));
  lanes = std::gcd(warp_size, rows / warps);
  registers = rows / warps / lanes;
}

Layout RowHolders::layout() const {
  std::vector<Digit> digits{{Owner::Thread, lanes, 1},
                            {Owner::Thread, warps, warp_size},
                            {Owner::Register, registers, 1}};
  std::erase_if(digits, [](const Digit& digit) { return digit.size == 1; });
  return {{digits}};
}

void give_layouts_to_producer(const Function& function, int64_t warp_size) {
  for (const Op* roles : find_all(*function.body, OpKind::Roles)) {
    walk(roles->body(1), [&](const Op* op) {
      for (Value* result : op->result_values()) {
        if (result->type.is_tile())
          result->type.layout = RowHolders(result->type.size(0), function, warp_size).layout();
      }
    });
  }
}

}  // namespace tile
