#include "csrc/simulator/block.h"

#include <algorithm>
#include <cstdio>
#include <cstring>

#include "csrc/simulator/bulk_copy.h"
#include "csrc/simulator/cluster_barrier.h"
#include "csrc/simulator/fault.h"
#include "csrc/simulator/float16.h"
#include "csrc/simulator/mma_operands.h"
#include "csrc/simulator/register_pool.h"
#include "csrc/simulator/wgmma.h"

namespace tile::sim {
namespace {

constexpr int kWarpSize = 32;

struct Block;

struct Cluster {
  ClusterBarrier barrier;
  std::vector<std::unique_ptr<Block>> blocks;
};

// The units of a multiprocessor, and the instructions that need no unit of their own.
struct Block {
  Block(Launch& launch, Cluster& cluster, int index)
      : launch(launch),
        cluster(cluster),
        index(index),
        scheduler(static_cast<int>(launch.kernel.threads), kWarpSize,
                  static_cast<int>(index % launch.kernel.cluster), launch.random,
                  [this] { run_thread(); }),
        shared(launch.kernel.shared_bytes, scheduler.threads()),
        pool(scheduler, warpgroups, static_cast<int>(launch.kernel.registers)),
        wgmma_queues(warpgroups.count()) {}

  Block& peer(int rank) const {
    if (rank < 0 || rank >= std::ssize(cluster.blocks))
      fault("reaches for block ", rank, " of its cluster");
    Block& other = *cluster.blocks[rank];
    if (other.scheduler.is_done()) fault("reaches into block ", other.index, ", which has ended");
    return other;
  }

  void arrive_in(Block& owner, const Word* barrier, int expected_bytes) {
    owner.mbarriers.arrive(shared.offset_of(barrier), expected_bytes);
    scheduler.yield();
  }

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
  Cluster& cluster;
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
  m.meet_threads =
      entry([](Block& b, auto... arguments) { b.named_barriers.arrive(arguments...); });
  m.shuffle = entry([](Block& b, unsigned word, unsigned lane) {
    return static_cast<unsigned>(b.warps.current().exchange({"a shuffle"}, word)[lane % kWarpSize]);
  });
  m.set_registers = entry([](Block& b, int count, bool more) { b.pool.set(count, more); });
}

void add_memory(Machine& m) {
  m.stacks = reinterpret_cast<Word>(stack_at(0));
  m.stacks_bytes = kStacks * kStackBytes;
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
  m.barrier_arrive = entry([](Block& b, Word* at, int bytes) { b.arrive_in(b, at, bytes); });
  m.async_proxy_fence = [] { block->shared.fence(block->scheduler.current()); };
  m.bulk_load = entry([](Block& b, void* to, const void* map, Word* barrier, const int* at,
                         size_t rank, int blocks) {
    for (int i = 0; i < blocks; ++i) {
      (blocks == 1 ? b : b.peer(i))
          .copies.load(b.shared.offset_of(to), map, b.shared.offset_of(barrier), {at, rank});
    }
  });
  m.bulk_store = entry([](Block& b, const void* from, const void* map, const int* at, size_t rank) {
    b.copies.store(from, map, {at, rank});
  });
  m.bulk_commit = [] { block->copies.commit(); };
  m.bulk_wait = entry([](Block& b, int leave) { b.copies.wait(leave); });
}

void add_clusters(Machine& m) {
  m.cluster_arrive = [] { entry([](Block& b) { b.cluster.barrier.arrive(b.scheduler); })(); };
  m.cluster_wait = [] { entry([](Block& b) { b.cluster.barrier.wait(b.scheduler); })(); };
  m.barrier_arrive_in =
      entry([](Block& b, Word* at, int rank) { b.arrive_in(b.peer(rank), at, 0); });
  m.read_peer = entry([](Block& b, void* to, const void* from, int bytes, int rank) {
    const int64_t offset = b.shared.offset_of(from);
    b.shared.check(offset, bytes, bytes, "reads");
    std::memcpy(to, b.peer(rank).shared.at(offset), bytes);
  });
}

// Faults name the block.
template <class Action>
auto in_block(Block& which, Action action) {
  block = &which;
  try {
    return action();
  } catch (const SimulatorFault& error) {
    fault("block ", which.index, ": ", error.what());
  }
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
    add_clusters(m);
    add_arithmetic(m);
    return m;
  }();
  return table;
}

// Each block runs for as long as it can before another does.
void run_cluster(Launch& launch, int index) {
  const auto size = static_cast<int>(launch.kernel.cluster);
  Cluster cluster{ClusterBarrier(size * launch.kernel.threads), {}};
  std::vector<Block*> alive;
  alive.reserve(size);
  for (int rank = 0; rank < size; ++rank) {
    auto made = std::make_unique<Block>(launch, cluster, index * size + rank);
    alive.push_back(cluster.blocks.emplace_back(std::move(made)).get());
  }
  while (!alive.empty()) {
    std::ranges::shuffle(alive, launch.random);
    const auto runs = [](Block* b) {
      return in_block(*b, [&] {
        const bool has_run = b->scheduler.run([&] { return b->copies.finish_a_load(); });
        if (b->scheduler.is_done()) b->copies.check_block_exit();
        return has_run;
      });
    };
    if (std::ranges::none_of(alive, runs)) {
      in_block(*alive[0], [&] { alive[0]->scheduler.report_deadlock(); });
    }
    std::erase_if(alive, [](const Block* b) { return b->scheduler.is_done(); });
  }
}

}  // namespace tile::sim
