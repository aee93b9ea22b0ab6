// What sm_90a adds. The simulator brings its own definition of each.
template <int Registers>
DEVICE void give_registers() {
  asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(Registers));
}
template <int Registers>
DEVICE void take_registers() {
  asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(Registers));
}

// A thread runs this between its stores to shared memory and the barrier after which wgmma or a
// TMA store reads them, and between its loads and the barrier after which a TMA load overwrites.
DEVICE void async_proxy_fence() { asm volatile("fence.proxy.async.shared::cta;" ::: "memory"); }

// Copies one box of a tensor map. There is one coordinate for each of its 1 to 5 dimensions.
#define TMA_COPY(rank, list, mask, parameters, operands)                                        \
  DEVICE void tma_load(void* to, const TensorMap* map, u64* barrier, UNWRAP parameters) {       \
    asm volatile("cp.async.bulk.tensor." rank ".shared::cluster.global.tile"                    \
                 ".mbarrier::complete_tx::bytes [%0], [%1, {" list "}], [%2];"                  \
                 ::"r"(shared_address(to)), "l"(map), "r"(shared_address(barrier)),             \
                 UNWRAP operands : "memory");                                                   \
  }                                                                                             \
  /* To the same place in each of the cluster's blocks, whose own barriers count the bytes. */  \
  template <int Blocks>                                                                         \
  DEVICE void tma_multicast(void* to, const TensorMap* map, u64* barrier, UNWRAP parameters) {  \
    asm volatile("cp.async.bulk.tensor." rank ".shared::cluster.global.tile"                    \
                 ".mbarrier::complete_tx::bytes.multicast::cluster"                             \
                 " [%0], [%1, {" list "}], [%2], " mask ";"                                     \
                 ::"r"(shared_address(to)), "l"(map), "r"(shared_address(barrier)),             \
                 UNWRAP operands, "h"(u16((1 << Blocks) - 1)) : "memory");                      \
  }                                                                                             \
  DEVICE void tma_store(const void* from, const TensorMap* map, UNWRAP parameters) {            \
    asm volatile("cp.async.bulk.tensor." rank ".global.shared::cta.tile.bulk_group"             \
                 " [%1, {" list "}], [%0];"                                                     \
                 ::"r"(shared_address(from)), "l"(map), "n"(0), UNWRAP operands : "memory");    \
  }                                                                                             \
  /* Adds each float atomically. */                                                             \
  DEVICE void tma_add(const float* from, const TensorMap* map, UNWRAP parameters) {             \
    asm volatile("cp.reduce.async.bulk.tensor." rank ".global.shared::cta.add.tile.bulk_group"  \
                 " [%1, {" list "}], [%0];"                                                     \
                 ::"r"(shared_address(from)), "l"(map), "n"(0), UNWRAP operands : "memory");    \
  }
#define UNWRAP(...) __VA_ARGS__
TMA_COPY("1d", "%3", "%4", (int a), ("r"(a)))
TMA_COPY("2d", "%3, %4", "%5", (int a, int b), ("r"(a), "r"(b)))
TMA_COPY("3d", "%3, %4, %5", "%6", (int a, int b, int c), ("r"(a), "r"(b), "r"(c)))
TMA_COPY("4d", "%3, %4, %5, %6", "%7", (int a, int b, int c, int d),
          ("r"(a), "r"(b), "r"(c), "r"(d)))
TMA_COPY("5d", "%3, %4, %5, %6, %7", "%8", (int a, int b, int c, int d, int e),
          ("r"(a), "r"(b), "r"(c), "r"(d), "r"(e)))
DEVICE void tma_commit() { asm volatile("cp.async.bulk.commit_group;" ::: "memory"); }
// Waits until only this thread's newest `Leave` groups of stores still read shared memory.
template <int Leave>
DEVICE void tma_wait() {
  asm volatile("cp.async.bulk.wait_group.read %0;" ::"n"(Leave) : "memory");
}

// stmatrix: four 8 x 8 matrices of 16-bit elements, from four registers.
DEVICE void store_matrices(void* row, const void* registers) {
  const u32* r = (const u32*)registers;
  asm volatile("stmatrix.sync.aligned.m8n8.x4.shared.b16 [%0], {%1, %2, %3, %4};"
               ::"r"(shared_address(row)), "r"(r[0]), "r"(r[1]), "r"(r[2]), "r"(r[3]) : "memory");
}

// The same number, but nothing that is computed from it moves out of a loop, into registers that
// the dots need.
DEVICE u32 unhoisted(u32 number) {
  asm volatile("" : "+r"(number));
  return number;
}

// `fields` is all of a wgmma descriptor but its start address.
DEVICE u64 matrix_descriptor(const void* start, u64 fields) {
  return fields >> 32 << 32 | unhoisted(u32(fields) | (shared_address(start) & 0x3FFFF) >> 4);
}
DEVICE void wgmma_fence() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }
DEVICE void wgmma_commit() { asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory"); }
template <int Leave>
DEVICE void wgmma_wait() {
  asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(Leave) : "memory");
}

// d (64 x N) = a @ b, plus d if `accumulate`. K is 32 bytes of T: f16, bf16, an fp8, i8, or float as
// tf32. `a` is a descriptor or four registers. The printer defines the forms that a kernel uses.
template <class T, int N, int TransposeA, int TransposeB, class Sum>
DEVICE void wgmma(Sum* d, u64 a, u64 b, bool accumulate);
template <class T, int N, int TransposeA, int TransposeB, class Sum>
DEVICE void wgmma(Sum* d, const T* a, u64 b, bool accumulate);
