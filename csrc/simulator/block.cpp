#include "csrc/simulator/block.h"

#include <cstdio>
#include <cstring>

#include "csrc/simulator/bulk_copy.h"
#include "csrc/simulator/fault.h"
#include "csrc/simulator/float16.h"
#include "csrc/simulator/mma_operands.h"
#include "csrc/simulator/register_pool.h"
#include "csrc/simulator/wgmma.h"

namespace tile::sim {
namespace {

constexpr int kWarpSize = 32;

// The units of a multiprocessor, and the instructions that need no unit of their own.
struct Block {
  Block(Launch& launch, int index)
      : launch(launch),
        index(index),
        scheduler(static_cast<int>(launch.kernel.threads), kWarpSize, launch.random),
        shared(launch.kernel.shared_bytes, scheduler.threads()),
        pool(scheduler, warpgroups, static_cast<int>(launch.kernel.registers)),
        wgmma_queues(warpgroups.count()) {}

  WgmmaQueue& wgmmas() {
    auto& queue = wgmma_queues[warpgroups.index()];
    if (!queue) queue = std::make_unique<WgmmaQueue>(scheduler, warpgroups.current(), shared);
    return *queue;
  }

  void access(Space space, const void* at, Word bytes, Word alignment, bool is_write) {
    const char* verb = is_write ? "writes" : "reads";
    if (space == Space::Global || (space == Space::Either && !shared.contains(at))) {
      launch.memory.check(at, bytes, alignment, verb);
      return;
    }
    const int64_t offset = shared.offset_of(at);
    shared.check(offset, static_cast<int64_t>(bytes), static_cast<int64_t>(alignment), verb);
    if (is_write) shared.note_store(offset, static_cast<int64_t>(bytes), scheduler.current());
  }

  // Lane 8j + i points at row i of matrix j, and register j holds two elements of that matrix.
  void store_matrices(void* row, const void* registers) {
    Team& warp = warps.current();
    if (warp.alive() != kWarpSize) fault("runs store_matrices in an incomplete warp");
    shared.check(shared.offset_of(row), 16, 16, "writes");
    const auto& rows = warp.exchange({"store_matrices"}, shared.offset_of(row));
    const int64_t lane = warp.rank();
    for (int64_t matrix = 0; matrix < 4; ++matrix) {
      const int64_t offset = static_cast<int64_t>(rows[8 * matrix + lane / 4]) + 4 * (lane % 4);
      shared.check(offset, 4, 4, "writes");
      std::memcpy(shared.at(offset), static_cast<const std::byte*>(registers) + 4 * matrix, 4);
      shared.note_store(offset, 4, scheduler.current());
    }
  }

  void run_thread() {
    launch.run_thread();
    copies.check_thread_exit();
    if (const auto& queue = wgmma_queues[warpgroups.index()]) queue->check_thread_exit();
    warps.current().leave();
    warpgroups.current().leave();
  }

  Launch& launch;
  int index;
  Scheduler scheduler;
  SharedMemory shared;
  Teams warps{scheduler, kWarpSize};
  Teams warpgroups{scheduler, kWarpgroupSize};
  NamedBarriers named_barriers{scheduler, warps};
  Mbarriers mbarriers{scheduler, shared};
  BulkCopies copies{scheduler, launch.memory, shared, mbarriers};
  RegisterPool pool;
  std::vector<std::unique_ptr<WgmmaQueue>> wgmma_queues;
};

Block* block = nullptr;

// A function pointer for the table, from a lambda whose first parameter is the running block.
template <class Body>
constexpr auto entry(Body /*body*/) {
  return [](auto... arguments) {
    return block->scheduler.guarded([&] { return Body{}(*block, arguments...); });
  };
}

void add_threads(Machine& m) {
  m.thread_index = [] { return block->scheduler.current(); };
  m.block_index = [] { return block->index; };
  m.block_count = [] { return block->launch.blocks; };
  m.trap = entry([](Block&, const char* why) { fault(why); });
  m.fail_assertion = entry([](Block&, const char* message, int file, int line) {
    throw UserError("DeviceAssertionError", message, {file, line});
  });
  m.flush = [] { static_cast<void>(std::fflush(stdout)); };
  m.sync_warp = [] { entry([](Block& b) { b.warps.current().meet({"sync_warp"}); })(); };
  m.sync_threads = entry([](Block& b, int id, int count) { b.named_barriers.sync(id, count); });
  m.shuffle = entry([](Block& b, unsigned word, unsigned lane) {
    return static_cast<unsigned>(b.warps.current().exchange({"a shuffle"}, word)[lane % kWarpSize]);
  });
  m.set_registers = entry([](Block& b, int count, bool more) { b.pool.set(count, more); });
}

void add_memory(Machine& m) {
  m.stacks = reinterpret_cast<Word>(stack_of(0));
  m.stacks_bytes = kMaxThreads * kStackBytes;
  m.shared_memory = [] { return reinterpret_cast<unsigned char*>(block->shared.at(0)); };
  m.shared_address = [](const void* at) {
    return static_cast<unsigned>(block->shared.offset_of(at) + SharedMemory::kFirstAddress);
  };
  m.access = entry([](Block& b, auto... arguments) { b.access(arguments...); });
  m.store_matrices = entry([](Block& b, auto... arguments) { b.store_matrices(arguments...); });
}

void add_bulk_copies(Machine& m) {
  m.barrier_init = entry(
      [](Block& b, Word* at, int arrivals) { b.mbarriers.init(b.shared.offset_of(at), arrivals); });
  m.barrier_wait = entry(
      [](Block& b, Word* at, int parity) { b.mbarriers.wait(b.shared.offset_of(at), parity); });
  m.barrier_arrive = entry(
      [](Block& b, Word* at, int bytes) { b.mbarriers.arrive(b.shared.offset_of(at), bytes); });
  m.async_proxy_fence = [] { block->shared.fence(block->scheduler.current()); };
  m.bulk_load = entry([](Block& b, void* to, const void* map, Word* barrier, const int* at,
                         size_t rank) { b.copies.load(to, map, barrier, {at, rank}); });
  m.bulk_store = entry([](Block& b, const void* from, const void* map, const int* at, size_t rank) {
    b.copies.store(from, map, {at, rank});
  });
  m.bulk_commit = [] { block->copies.commit(); };
  m.bulk_wait = entry([](Block& b, int leave) { b.copies.wait(leave); });
}

void add_arithmetic(Machine& m) {
  m.wgmma_fence = [] { entry([](Block& b) { b.wgmmas().fence(); })(); };
  m.wgmma = entry([](Block& b, const WgmmaCall* call) { b.wgmmas().issue(*call); });
  m.wgmma_commit = [] { entry([](Block& b) { b.wgmmas().commit(); })(); };
  m.wgmma_wait = entry([](Block& b, int leave) { b.wgmmas().wait(leave); });
  m.widen_f16 = widen_f16;
  m.round_f16 = round_f16;
}

}  // namespace

const Machine& machine() {
  static const Machine table = [] {
    Machine m{};
    add_threads(m);
    add_memory(m);
    add_bulk_copies(m);
    add_arithmetic(m);
    return m;
  }();
  return table;
}

void run_block(Launch& launch, int index) {
  const auto state = std::make_unique<Block>(launch, index);
  block = state.get();
  state->scheduler.run([&] { state->run_thread(); }, [&] { return state->copies.finish_a_load(); });
  state->copies.check_block_exit();
}

}  // namespace tile::sim
