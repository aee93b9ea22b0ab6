#include "csrc/simulator/block.h"

#include <algorithm>
#include <cstdio>
#include <cstring>

#include "codegen/support/located_error.h"
#include "csrc/simulator/async_copy.h"
#include "csrc/simulator/cluster_barrier.h"
#include "csrc/simulator/fault.h"
#include "csrc/simulator/float16.h"
#include "csrc/simulator/mma_operands.h"
#include "csrc/simulator/register_pool.h"
#include "csrc/simulator/tma.h"
#include "csrc/simulator/warp_dot.h"
#include "csrc/simulator/wgmma.h"

namespace tile::sim {
namespace {

struct Block;

struct Cluster {
  ClusterBarrier barrier;
  std::vector<std::unique_ptr<Block>> blocks;
};

// The units of an SM, and the instructions that need no unit of their own.
struct Block {
  Block(Launch& launch, Cluster& cluster, int index)
      : launch(launch),
        cluster(cluster),
        index(index),
        scheduler(static_cast<int>(launch.kernel.threads),
                  static_cast<int>(launch.target.warp_size),
                  static_cast<int>(index % launch.kernel.cluster), launch.random,
                  [this] { run_thread(); }),
        shared(launch.kernel.shared_bytes, scheduler.threads()),
        pool(scheduler, warpgroups, static_cast<int>(launch.kernel.registers)),
        wgmma_queues(warpgroups.count()) {}

  bool is_nvidia() const { return launch.target.dialect == Dialect::Cuda; }

  void require(bool has_it, const char* instruction) const {
    if (!has_it) fault("runs ", instruction, ", which ", launch.target.name, " lacks");
  }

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
    require(launch.target.has_wgmma, "wgmma");
    auto& queue = wgmma_queues[warpgroups.index()];
    if (!queue) queue = std::make_unique<WgmmaQueue>(scheduler, warpgroups.current(), shared);
    return *queue;
  }

  AsyncCopies& cp_async() {
    require(launch.target.has_async_copy, "cp.async");
    return async_copies;
  }

  TmaCopies& tma() {
    require(launch.target.has_tma, "a TMA copy");
    return copies;
  }

  ClusterBarrier& cluster_barrier() const {
    require(launch.target.max_cluster > 1, "a cluster's barrier");
    return cluster.barrier;
  }

  // AMD has one barrier, which waits for every wave that has not ended.
  void meet_threads(int id, int threads, bool waits) {
    require(is_nvidia() || (waits && threads == scheduler.threads()),
            "a barrier at which not all of the block waits");
    named_barriers.arrive(is_nvidia() ? id : 0, threads, waits);
  }

  AddressRange free_reads() {
    const int64_t bytes = async_copies.is_used() || shared.has_tma_loads() ? 0 : shared.bytes();
    return {reinterpret_cast<Word>(shared.at(0)), static_cast<Word>(bytes)};
  }

  void access(Space space, const void* at, Word bytes, Word alignment, bool is_write) {
    const char* verb = is_write ? "writes" : "reads";
    if (space == Space::Global || (space == Space::Either && !shared.contains(at))) {
      launch.memory.check(at, bytes, alignment, verb);
      return;
    }
    const int64_t offset = shared.offset_of(at);
    shared.check(offset, static_cast<int64_t>(bytes), static_cast<int64_t>(alignment), verb);
    async_copies.check_access(offset, static_cast<int64_t>(bytes), is_write);
    if (is_write) {
      shared.note_store(offset, static_cast<int64_t>(bytes), scheduler.current());
    } else {
      shared.note_load(offset, static_cast<int64_t>(bytes), scheduler.current());
    }
  }

  // Thread 8j + i points at row i of matrix j, and register j holds two elements of that matrix.
  const std::vector<uint64_t>& exchange_rows(const char* instruction, const void* row,
                                             bool is_write) {
    Team& warp = warps.current();
    if (warp.alive() != scheduler.warp_size())
      fault("runs ", instruction, " in an incomplete warp");
    const int64_t offset = shared.offset_of(row);
    shared.check(offset, 16, 16, is_write ? "writes" : "reads");
    async_copies.check_access(offset, 16, is_write);
    return warp.exchange({instruction}, offset);
  }

  void load_matrices(void* registers, const void* row, bool transpose) {
    require(is_nvidia(), "ldmatrix");
    const auto& rows =
        exchange_rows(transpose ? "load_matrices<1>" : "load_matrices<0>", row, false);
    const int64_t lane_id = warps.current().rank();
    for (int64_t i = 0; i < 8; ++i) {
      int64_t matrix_row = lane_id / 4;
      int64_t column = 2 * (lane_id % 4) + i % 2;
      if (transpose) std::swap(matrix_row, column);
      const int64_t offset = static_cast<int64_t>(rows[i / 2 * 8 + matrix_row]) + 2 * column;
      shared.check(offset, 2, 2, "reads");
      shared.note_load(offset, 2, scheduler.current());
      std::memcpy(static_cast<std::byte*>(registers) + 2 * i, shared.at(offset), 2);
    }
  }

  void store_matrices(void* row, const void* registers) {
    require(launch.target.has_wgmma, "stmatrix");
    const auto& rows = exchange_rows("store_matrices", row, true);
    const int64_t lane_id = warps.current().rank();
    for (int64_t matrix = 0; matrix < 4; ++matrix) {
      const int64_t offset =
          static_cast<int64_t>(rows[8 * matrix + lane_id / 4]) + 4 * (lane_id % 4);
      shared.check(offset, 4, 4, "writes");
      std::memcpy(shared.at(offset), static_cast<const std::byte*>(registers) + 4 * matrix, 4);
      shared.note_store(offset, 4, scheduler.current());
    }
  }

  void run_thread() {
    launch.run_thread();
    copies.check_thread_exit();
    async_copies.check_thread_exit();
    if (const auto& queue = wgmma_queues[warpgroups.index()]) queue->check_thread_exit();
    warps.current().leave();
    warpgroups.current().leave();
  }

  Launch& launch;
  Cluster& cluster;
  int index;
  Scheduler scheduler;
  SharedMemory shared;
  Teams warps{scheduler, scheduler.warp_size()};
  Teams warpgroups{scheduler, kWarpgroupSize};
  Mbarriers mbarriers{scheduler, shared};
  AsyncCopies async_copies{scheduler, launch.memory, shared, mbarriers};
  NamedBarriers named_barriers{scheduler, warps, [this] { async_copies.note_barrier(); }};
  TmaCopies copies{scheduler, launch.memory, shared, mbarriers};
  RegisterPool pool;
  std::vector<std::unique_ptr<WgmmaQueue>> wgmma_queues;
};

Block* block = nullptr;
AddressRange free_reads{};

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
  m.fail_assertion = entry([](Block&, const char* message, const char* file, int line) {
    throw LocatedError(UserError("DeviceAssertionError", message, {0, line}), file);
  });
  m.flush = [] { static_cast<void>(std::fflush(stdout)); };
  m.sync_warp = [] {
    entry([](Block& b) {
      b.warps.current().meet({"sync_warp"}, [&] { b.async_copies.note_warp_sync(); });
    })();
  };
  m.meet_threads = entry([](Block& b, auto... arguments) { b.meet_threads(arguments...); });
  m.shuffle = entry([](Block& b, unsigned word, unsigned lane_id) {
    const auto& words = b.warps.current().exchange({"a shuffle"}, word);
    return static_cast<unsigned>(words[lane_id & (words.size() - 1)]);
  });
  m.set_registers = entry([](Block& b, int count, bool more) {
    b.require(b.launch.target.has_wgmma, "setmaxnreg");
    b.pool.set(count, more);
  });
}

void add_memory(Machine& m) {
  m.stacks = {reinterpret_cast<Word>(stack_at(0)), kStacks * kStackBytes};
  m.free_reads = &free_reads;
  m.shared_memory = [] { return reinterpret_cast<unsigned char*>(block->shared.at(0)); };
  m.shared_address = [](const void* at) {
    return static_cast<unsigned>(block->shared.offset_of(at) + SharedMemory::kFirstAddress);
  };
  m.access = entry([](Block& b, auto... arguments) { b.access(arguments...); });
  m.store_matrices = entry([](Block& b, auto... arguments) { b.store_matrices(arguments...); });
  m.load_matrices = entry([](Block& b, auto... arguments) { b.load_matrices(arguments...); });
  m.copy_async = entry([](Block& b, void* to, const void* from, int bytes, bool is_live) {
    b.cp_async().start(b.shared.offset_of(to), from, bytes, is_live);
    free_reads = b.free_reads();
  });
  m.copy_commit = [] { entry([](Block& b) { b.cp_async().commit(); })(); };
  m.copy_wait = entry([](Block& b, int leave) { b.cp_async().wait(leave); });
}

void add_tma(Machine& m) {
  m.barrier_init = entry([](Block& b, Word* at, int arrivals) {
    b.require(b.is_nvidia(), "mbarrier.init");
    b.mbarriers.init(b.shared.offset_of(at), arrivals);
  });
  m.barrier_wait = entry(
      [](Block& b, Word* at, int parity) { b.mbarriers.wait(b.shared.offset_of(at), parity); });
  m.barrier_arrive = entry([](Block& b, Word* at, int bytes) { b.arrive_in(b, at, bytes); });
  m.copy_arrive = entry([](Block& b, Word* at) { b.cp_async().arrive(b.shared.offset_of(at)); });
  m.async_proxy_fence = [] { block->shared.fence(block->scheduler.current()); };
  m.tma_load = entry([](Block& b, void* to, const void* map, Word* barrier, const int* at,
                        size_t rank, int blocks) {
    for (int i = 0; i < blocks; ++i) {
      (blocks == 1 ? b : b.peer(i))
          .tma()
          .load(b.shared.offset_of(to), map, b.shared.offset_of(barrier), {at, rank});
    }
    free_reads = b.free_reads();
  });
  m.tma_store = entry([](Block& b, const void* from, const void* map, const int* at, size_t rank,
                         bool adds) { b.tma().store(from, map, {at, rank}, adds); });
  m.tma_commit = [] { block->copies.commit(); };
  m.tma_wait = entry([](Block& b, int leave) { b.copies.wait(leave); });
}

void add_clusters(Machine& m) {
  m.cluster_arrive = [] { entry([](Block& b) { b.cluster_barrier().arrive(b.scheduler); })(); };
  m.cluster_wait = [] { entry([](Block& b) { b.cluster_barrier().wait(b.scheduler); })(); };
  m.barrier_arrive_in =
      entry([](Block& b, Word* at, int rank) { b.arrive_in(b.peer(rank), at, 0); });
  m.send = entry([](Block& b, void* to, const void* from, int bytes, Word* barrier, int rank) {
    const int64_t offset = b.shared.offset_of(to);
    b.shared.check(offset, bytes, bytes, "writes");
    b.peer(rank).mbarriers.receive(b.shared.offset_of(barrier), bytes);
    std::memcpy(b.peer(rank).shared.at(offset), from, bytes);
    b.scheduler.yield();
  });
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
  free_reads = which.free_reads();
  try {
    return action();
  } catch (const SimulatorFault& error) {
    throw error.after("block ", which.index, ": ");
  }
}

void add_arithmetic(Machine& m) {
  m.mma_sync = entry([](Block& b, const WarpDotCall* call) {
    b.require(b.is_nvidia(), "mma.sync");
    mma_sync(b.warps.current(), *call);
  });
  m.mfma = entry([](Block& b, const WarpDotCall* call) {
    mfma(b.warps.current(), b.launch.target.name, *call);
  });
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
    add_tma(m);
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
        const bool has_run = b->scheduler.run(
            [&] { return b->copies.finish_a_load() || b->async_copies.finish_arrivals(); });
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
