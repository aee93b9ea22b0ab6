// The calls from a simulated kernel into the simulator. Both sides compile this file, and a kernel
// includes no standard header.
#pragma once

namespace tile::sim {

using Word = unsigned long long;

enum class Space : unsigned char { Global, Shared, Either };
enum class MmaInput : unsigned char { F16, BF16, TF32, F32, I8, E4M3, E5M2, E4M3FNUZ, E5M2FNUZ };

// One thread's part in a wgmma.
struct WgmmaCall {
  MmaInput input;
  int n;
  bool transpose_a;
  bool transpose_b;
  bool accumulate;
  void* d;
  const void* a_registers;  // Null if A is in shared memory.
  Word a;
  Word b;
};

// One thread's part in d (16 x columns) += a @ b. Sums are int for I8, and else float.
struct WarpDotCall {
  MmaInput input;
  int columns;
  int depth;
  void* d;
  const void* a;
  const void* b;
};

struct AddressRange {
  Word start;
  Word bytes;
};

// Each entry acts for the thread that is running. One that finds a fault does not return.
struct Machine {
  // The stacks of all threads, which stand for their registers.
  AddressRange stacks;
  // Where an aligned read needs no call to `access`. A dot with no matrix unit is mostly such
  // reads.
  const AddressRange* free_reads;

  int (*thread_index)();
  int (*block_index)();
  int (*block_count)();
  void (*trap)(const char* why);
  void (*fail_assertion)(const char* message, const char* file, int line);
  void (*flush)();

  unsigned char* (*shared_memory)();
  unsigned (*shared_address)(const void* pointer);
  // Checks and records an access that the kernel is about to make.
  void (*access)(Space space, const void* at, Word bytes, Word alignment, bool is_write);

  void (*sync_warp)();
  void (*meet_threads)(int id, int threads, bool waits);
  unsigned (*shuffle)(unsigned word, int source_lane_id);
  void (*store_matrices)(void* row, const void* registers);
  void (*load_matrices)(void* registers, const void* row, bool transpose);
  void (*set_registers)(int count, bool is_increase);

  void (*copy_async)(void* to, const void* from, int bytes, bool is_live);
  void (*copy_commit)();
  void (*copy_wait)(int leave);

  void (*barrier_init)(Word* barrier, int arrivals);
  void (*barrier_wait)(Word* barrier, int parity);
  void (*barrier_arrive)(Word* barrier, int expected_bytes);

  void (*copy_arrive)(Word* barrier);
  void (*async_proxy_fence)();
  // With more than one block, it loads into that many of the cluster.
  void (*tma_load)(void* to, const void* map, Word* barrier, const int* at, int rank, int blocks);
  void (*tma_store)(const void* from, const void* map, const int* at, int rank, bool adds);
  void (*tma_commit)();
  void (*tma_wait)(int leave);

  void (*cluster_arrive)();
  void (*cluster_wait)();
  void (*barrier_arrive_in)(Word* barrier, int block);
  void (*send)(void* to, const void* from, int bytes, Word* barrier, int block);
  void (*read_peer)(void* to, const void* from, int bytes, int block);

  // With 16 columns, it stands for two instructions.
  void (*mma_sync)(const WarpDotCall* call);
  void (*mfma)(const WarpDotCall* call);

  void (*wgmma_fence)();
  void (*wgmma)(const WgmmaCall* call);
  void (*wgmma_commit)();
  void (*wgmma_wait)(int leave);

  float (*widen_f16)(unsigned short bits);
  unsigned short (*round_f16)(float value);
};

}  // namespace tile::sim
