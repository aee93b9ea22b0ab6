#include "csrc/simulator/register_pool.h"

#include "csrc/simulator/fault.h"
#include "csrc/simulator/mma_operands.h"

namespace tile::sim {

RegisterPool::RegisterPool(Scheduler& scheduler, Teams& warpgroups, int registers)
    : scheduler_(scheduler), warpgroups_(warpgroups), held_(warpgroups.count(), registers) {}

void RegisterPool::set(int count, bool is_increase) {
  const Reason instruction{is_increase ? "take_registers<#>" : "give_registers<#>", count};
  int& held = held_[warpgroups_.index()];
  if (held == 0) fault("runs ", instruction.str(), " in a kernel with no fixed register count");
  if (count < 24 || count > 256 || count % 8 != 0) {
    fault("runs ", instruction.str(), ", which takes a multiple of 8 from 24 to 256");
  }
  Team& warpgroup = warpgroups_.current();
  warpgroup.meet(instruction, [&] {
    if (warpgroup.alive() != kWarpgroupSize) {
      fault("runs ", instruction.str(), " in an incomplete warpgroup");
    }
    if (is_increase ? count < held : count > held) {
      fault("runs ", instruction.str(), " while it holds ", held);
    }
    while (count - held > free_) {
      waiting_.push_back(scheduler_.current());
      scheduler_.sleep(instruction);
    }
    free_ -= count - held;
    held = count;
    for (const int thread : waiting_) scheduler_.wake(thread);
    waiting_.clear();
  });
}

}  // namespace tile::sim
