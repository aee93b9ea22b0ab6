// Warp-wide dots and asynchronous copies, from sm_80 on. The simulator brings its own definition
// of each.

// cp.async: 4, 8 or 16 aligned bytes into shared memory, or zeros if not `live`.
template <int Bytes>
DEVICE void copy_async(void* to, const void* from, bool live) {
  const u64 address = __cvta_generic_to_global(from);
  if constexpr (Bytes == 16)
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;"
                 ::"r"(shared_address(to)), "l"(address), "r"(live ? 16 : 0) : "memory");
  else
    asm volatile("cp.async.ca.shared.global [%0], [%1], %2, %3;"
                 ::"r"(shared_address(to)), "l"(address), "n"(Bytes), "r"(live ? Bytes : 0) : "memory");
}
// The same, or nothing at all.
template <int Bytes>
DEVICE void copy_async(void* to, const void* from, bool live, bool wanted) {
  const u64 address = __cvta_generic_to_global(from);
  if constexpr (Bytes == 16)
    asm volatile("{ .reg .pred p; setp.ne.b32 p, %3, 0; @p cp.async.cg.shared.global [%0], [%1], 16, %2; }"
                 ::"r"(shared_address(to)), "l"(address), "r"(live ? 16 : 0), "r"(int(wanted)) : "memory");
  else if (wanted)
    copy_async<Bytes>(to, from, live);
}
DEVICE void copy_commit() { asm volatile("cp.async.commit_group;" ::: "memory"); }
// Waits until only this thread's newest `Leave` groups of copies are still under way.
template <int Leave>
DEVICE void copy_wait() {
  asm volatile("cp.async.wait_group %0;" ::"n"(Leave) : "memory");
}

// ldmatrix: four 8 x 8 matrices of 16-bit elements, into four registers.
template <int Transpose>
DEVICE void load_matrices(void* registers, const void* row) {
  u32* r = (u32*)registers;
  if constexpr (Transpose)
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(r[0]), "=r"(r[1]), "=r"(r[2]), "=r"(r[3]) : "r"(shared_address(row)) : "memory");
  else
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(r[0]), "=r"(r[1]), "=r"(r[2]), "=r"(r[3]) : "r"(shared_address(row)) : "memory");
}

// d (16 x 8) += a @ b, over 32 bytes of K.
#define MMA_SYNC(T, Sum, kind, form)                                                         \
  DEVICE void mma_sync(Sum* d, const T* a, const T* b) {                                     \
    const u32 *x = (const u32*)a, *y = (const u32*)b;                                        \
    asm("mma.sync.aligned." form " {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};" \
        : kind(d[0]), kind(d[1]), kind(d[2]), kind(d[3])                                     \
        : "r"(x[0]), "r"(x[1]), "r"(x[2]), "r"(x[3]), "r"(y[0]), "r"(y[1]));                 \
  }
MMA_SYNC(f16, float, "+f", "m16n8k16.row.col.f32.f16.f16.f32")
MMA_SYNC(bf16, float, "+f", "m16n8k16.row.col.f32.bf16.bf16.f32")
MMA_SYNC(float, float, "+f", "m16n8k8.row.col.f32.tf32.tf32.f32")
MMA_SYNC(i8, int, "+r", "m16n8k32.row.col.s32.s8.s8.s32")

// d (16 x 16) += a @ b, of each of which a thread holds `Count` elements.
template <int Count, class Sum, class T>
DEVICE void warp_dot(Sum* d, const T* a, const T* b) {
  mma_sync(d, a, b);
  mma_sync(d + 4, a, b + Count / 2);
}
