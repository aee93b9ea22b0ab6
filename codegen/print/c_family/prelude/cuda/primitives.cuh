// What the hardware provides. The simulator brings its own definition of each.
#define DEVICE __device__ __forceinline__
#define KERNEL(threads, blocks) extern "C" __global__ void __launch_bounds__(threads, blocks)
#define BY_VALUE const __grid_constant__
#define USER_ASM asm volatile
#define UNROLL _Pragma("unroll")
#define NO_UNROLL _Pragma("unroll 1")

DEVICE int thread_index() { return threadIdx.x; }
DEVICE int block_index() { return blockIdx.x; }
DEVICE int block_count() { return gridDim.x; }
// Until those of the stream have ended, and their stores can be seen. From sm_90 on.
DEVICE void wait_for_earlier_kernels() { asm volatile("griddepcontrol.wait;" ::: "memory"); }

// Aligned to 1024 bytes.
DEVICE u8* shared_memory() {
  extern __shared__ __align__(1024) u8 shared[];
  return shared;
}
DEVICE u32 shared_address(const void* pointer) { return __cvta_generic_to_shared(pointer); }

DEVICE void sync_warp() { __syncwarp(); }
DEVICE void sync_threads(int id, int threads) {
  asm volatile("bar.sync %0, %1;" ::"r"(id), "r"(threads) : "memory");
}
// Counts towards that barrier, and goes on.
DEVICE void arrive_threads(int id, int threads) {
  asm volatile("bar.arrive %0, %1;" ::"r"(id), "r"(threads) : "memory");
}
DEVICE u32 shuffle_word_xor(u32 word, int xor_mask) { return __shfl_xor_sync(~0u, word, xor_mask); }
// `lane_id` wraps around.
DEVICE u32 shuffle_word(u32 word, int lane_id) { return __shfl_sync(~0u, word, lane_id); }
// Tells ptxas that the value is the same in a whole warp, so that it may use a uniform register.
DEVICE int from_first_thread(int value) { return __shfl_sync(~0u, value, 0); }

// To the compiler, these registers change here: it moves no use of them across, and merges none.
template <int N, class T>
DEVICE void pin(T* registers) {
  UNROLL for (int i = 0; i < N * sizeof(T) / 4; ++i) asm volatile("" : "+r"(((u32*)registers)[i])::"memory");
}
template <int N>
DEVICE void pin(float* registers) {
  UNROLL for (int i = 0; i < N; ++i) asm volatile("" : "+f"(registers[i])::"memory");
}

template <class T>
DEVICE T read_global(const T* from) {
  return *from;
}
template <class T>
DEVICE void write_global(T* to, T value) {
  *to = value;
}

DEVICE void prefetch_to_l2(const void* at) {
#if __CUDA_ARCH__ < 1200 || __CUDACC_VER_MAJOR__ > 12  // Else it can crash ptxas 12.8.
  asm volatile("prefetch.global.L2 [%0];" ::"l"(__cvta_generic_to_global(at)));
#endif
}

// These move 4, 8 or 16 bytes between registers and memory, aligned to as many. A load that is not
// live gives 0; it is predicated here because a branch would keep loads from overlapping.
template <int Bytes>
DEVICE void load_global(void* registers, const void* from, bool live = true) {
  u32* r = (u32*)registers;
  const u64 address = __cvta_generic_to_global(from);
  r[0] = 0;  // With a loop in each of its loads, a long kernel takes NVRTC quadratic time.
  if constexpr (Bytes > 4) r[1] = 0;
  if constexpr (Bytes > 8) r[2] = r[3] = 0;
  if constexpr (Bytes == 4)
    asm volatile("{ .reg .pred p; setp.ne.b32 p, %2, 0; @p ld.global.b32 %0, [%1]; }"
                 : "+r"(r[0]) : "l"(address), "r"(int(live)) : "memory");
  else if constexpr (Bytes == 8)
    asm volatile("{ .reg .pred p; setp.ne.b32 p, %3, 0; @p ld.global.v2.b32 {%0, %1}, [%2]; }"
                 : "+r"(r[0]), "+r"(r[1]) : "l"(address), "r"(int(live)) : "memory");
  else
    asm volatile("{ .reg .pred p; setp.ne.b32 p, %5, 0; @p ld.global.v4.b32 {%0, %1, %2, %3}, [%4]; }"
                 : "+r"(r[0]), "+r"(r[1]), "+r"(r[2]), "+r"(r[3])
                 : "l"(address), "r"(int(live)) : "memory");
}
template <int Bytes>
DEVICE void load_shared(void* registers, const void* from) {
  u32* r = (u32*)registers;
  const u32 address = shared_address(from);
  if constexpr (Bytes == 4)
    asm volatile("ld.shared.b32 %0, [%1];" : "=r"(r[0]) : "r"(address) : "memory");
  else if constexpr (Bytes == 8)
    asm volatile("ld.shared.v2.b32 {%0, %1}, [%2];" : "=r"(r[0]), "=r"(r[1]) : "r"(address) : "memory");
  else
    asm volatile("ld.shared.v4.b32 {%0, %1, %2, %3}, [%4];"
                 : "=r"(r[0]), "=r"(r[1]), "=r"(r[2]), "=r"(r[3]) : "r"(address) : "memory");
}
#define VECTOR_STORE(space, address, kind)                                                        \
  template <int Bytes>                                                                            \
  DEVICE void store_##space(void* to, const void* registers) {                                    \
    const u32* r = (const u32*)registers;                                                         \
    if constexpr (Bytes == 4)                                                                     \
      asm volatile("st." #space ".b32 [%0], %1;" ::kind(address(to)), "r"(r[0]) : "memory");      \
    else if constexpr (Bytes == 8)                                                                \
      asm volatile("st." #space ".v2.b32 [%0], {%1, %2};"                                         \
                   ::kind(address(to)), "r"(r[0]), "r"(r[1]) : "memory");                         \
    else                                                                                          \
      asm volatile("st." #space ".v4.b32 [%0], {%1, %2, %3, %4};"                                 \
                   ::kind(address(to)), "r"(r[0]), "r"(r[1]), "r"(r[2]), "r"(r[3]) : "memory");   \
  }
VECTOR_STORE(global, __cvta_generic_to_global, "l")
VECTOR_STORE(shared, shared_address, "r")

// For u16, u32 and u64.
template <class T>
DEVICE T compare_and_swap(T* at, T expected, T desired) {
  return atomicCAS(at, expected, desired);
}
// For u32, u64, float and double.
template <class T>
DEVICE T fetch_add(T* at, T value) {
  return atomicAdd(at, value);
}
// For u32 and u64, and the first two for int and i64.
#define FETCH(name, builtin)                 \
  template <class T>                         \
  DEVICE T fetch_##name(T* at, T value) {    \
    return builtin(at, value);               \
  }
FETCH(min, atomicMin) FETCH(max, atomicMax) FETCH(and, atomicAnd) FETCH(or, atomicOr) FETCH(xor, atomicXor)
// Adds 1, 2 or 4 aligned floats, each atomically. From sm_90 on.
template <int Count>
DEVICE void add_global(float* to, const float* r) {
  const u64 address = __cvta_generic_to_global(to);
  if constexpr (Count == 1)
    asm volatile("red.global.add.f32 [%0], %1;" ::"l"(address), "f"(r[0]) : "memory");
  else if constexpr (Count == 2)
    asm volatile("red.global.add.v2.f32 [%0], {%1, %2};" ::"l"(address), "f"(r[0]), "f"(r[1]) : "memory");
  else
    asm volatile("red.global.add.v4.f32 [%0], {%1, %2, %3, %4};"
                 ::"l"(address), "f"(r[0]), "f"(r[1]), "f"(r[2]), "f"(r[3]) : "memory");
}
// The same for up to 8 floats of 16 bits.
#define ADD_HALVES(T)                                                                             \
  template <int Count>                                                                            \
  DEVICE void add_global(T* to, const T* halves) {                                                \
    const u64 address = __cvta_generic_to_global(to);                                             \
    const u32* r = (const u32*)halves;                                                            \
    if constexpr (Count == 1)                                                                     \
      asm volatile("red.global.add.noftz." #T " [%0], %1;" ::"l"(address), "h"(halves->bits) : "memory"); \
    else if constexpr (Count == 2)                                                                \
      asm volatile("red.global.add.noftz." #T "x2 [%0], %1;" ::"l"(address), "r"(r[0]) : "memory"); \
    else if constexpr (Count == 4)                                                                \
      asm volatile("red.global.add.noftz.v2." #T "x2 [%0], {%1, %2};"                             \
                   ::"l"(address), "r"(r[0]), "r"(r[1]) : "memory");                              \
    else                                                                                          \
      asm volatile("red.global.add.noftz.v4." #T "x2 [%0], {%1, %2, %3, %4};"                     \
                   ::"l"(address), "r"(r[0]), "r"(r[1]), "r"(r[2]), "r"(r[3]) : "memory");        \
  }
ADD_HALVES(f16)
ADD_HALVES(bf16)
DEVICE void memory_fence() { __threadfence(); }

DEVICE float to_float(f16 x) {
  float y;
  asm("cvt.f32.f16 %0, %1;" : "=f"(y) : "h"(x.bits));
  return y;
}
// Rounds two floats to nearest even, into an aligned pair.
DEVICE void round_pair(f16* to, float low, float high) {
  asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(*(u32*)to) : "f"(high), "f"(low));
}
DEVICE void round_pair(bf16* to, float low, float high) {
  asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(*(u32*)to) : "f"(high), "f"(low));
}

// Arithmetic on pairs of 16-bit floats. Before sm_90, bf16 has only `fma`.
#define ON_PAIRS_BY(name, T, instruction)                                           \
  DEVICE void name(T* to, T a0, T a1, T b0, T b1) {                                 \
    asm(instruction : "=r"(*(u32*)to)                                               \
        : "r"(a0.bits | u32(a1.bits) << 16), "r"(b0.bits | u32(b1.bits) << 16));    \
  }
#define BY_FMA(T, constant, operands) \
  "{ .reg .b32 c; mov.b32 c, " constant "; fma.rn." #T "x2 %0, " operands "; }"
#define PAIR_ARITHMETIC(T, ones, minus_ones)                          \
  ON_PAIRS_BY(add_pair, T, BY_FMA(T, ones, "%2, c, %1"))              \
  ON_PAIRS_BY(sub_pair, T, BY_FMA(T, minus_ones, "%2, c, %1"))        \
  ON_PAIRS_BY(mul_pair, T, BY_FMA(T, "0x80008000", "%1, %2, c"))      \
  ON_PAIRS_BY(min_pair, T, "min.NaN." #T "x2 %0, %1, %2;")            \
  ON_PAIRS_BY(max_pair, T, "max.NaN." #T "x2 %0, %1, %2;")
PAIR_ARITHMETIC(f16, "0x3c003c00", "0xbc00bc00")
PAIR_ARITHMETIC(bf16, "0x3f803f80", "0xbf80bf80")

// word & mask ^ flip. Spelled in C++, two constants make it two instructions.
DEVICE u32 mask_and_flip(u32 word, u32 mask, u32 flip) {
  asm("lop3.b32 %0, %0, %1, %2, 0x6a;" : "+r"(word) : "r"(mask), "r"(flip));
  return word;
}
// Each hexadecimal digit of `picks` is the number of a byte of the word.
DEVICE u32 permute_bytes(u32 word, u32 picks) { return __byte_perm(word, 0, picks); }

// Correctly rounded, where neither it nor the number is near the ends of the range.
DEVICE float moderate_reciprocal(float x) {
  float near;
  asm("rcp.approx.ftz.f32 %0, %1;" : "=f"(near) : "f"(x));
  return fmaf(near, -fmaf(x, near, -1.0f), near);
}

// As rsqrtf, without the three instructions that serve subnormal numbers.
DEVICE float rsqrt_of_normal(float x) {
  asm("rsqrt.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}

// Spelled in C++, a product with a constant gets a needless addition.
DEVICE u64 multiply_words(u32 a, u32 b) {
  u64 product;
  asm("mul.wide.u32 %0, %1, %2;" : "=l"(product) : "r"(a), "r"(b));
  return product;
}
DEVICE u64 high_product(u64 a, u64 b) { return __umul64hi(a, b); }

// NaN wins.
DEVICE float minimum(float a, float b) {
  asm("min.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
  return a;
}
DEVICE float maximum(float a, float b) {
  asm("max.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
  return a;
}
// Results under 2^-126 become 0. Volatile, so that it stays above the wait that it should overlap.
DEVICE float fast_exp2(float x) {
  asm volatile("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}
// Within 2^-11 of the result.
DEVICE float fast_tanh(float x) {
  asm volatile("tanh.approx.f32 %0, %0;" : "+f"(x));
  return x;
}
// Within 2 ulp, over the whole range.
DEVICE float fast_divide(float a, float b) {
  asm("div.full.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
  return a;
}
