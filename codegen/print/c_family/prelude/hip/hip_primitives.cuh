// What the hardware provides. The simulator brings its own definition of each.
#define DEVICE static __attribute__((device, always_inline)) inline
#define KERNEL(threads, blocks) \
  extern "C" __attribute__((global, amdgpu_flat_work_group_size(threads, threads), OCCUPANCY)) void
#define USER_ASM asm volatile
#define UNROLL _Pragma("unroll")
#define NO_UNROLL _Pragma("unroll 1")

#define IN_GLOBAL __attribute__((address_space(1)))
#define IN_SHARED __attribute__((address_space(3)))
#define IN_LIBRARY extern "C" __attribute__((device))

template <class T, int N>
using Vector = T __attribute__((ext_vector_type(N)));

DEVICE void memcpy(void* to, const void* from, u64 bytes) { __builtin_memcpy(to, from, bytes); }

IN_LIBRARY __attribute__((const)) unsigned long __ockl_get_num_groups(u32);
DEVICE int thread_index() { return __builtin_amdgcn_workitem_id_x(); }
DEVICE int block_index() { return __builtin_amdgcn_workgroup_id_x(); }
DEVICE int block_count() { return __ockl_get_num_groups(0); }

// Aligned to 1024 bytes.
DEVICE u8* shared_memory() {
  extern __attribute__((shared, aligned(1024))) u8 shared[];
  return shared;
}

// A barrier alone orders no memory. On Instinct cards these fences leave global loads in flight.
DEVICE void sync_warp() {
  __builtin_amdgcn_fence(__ATOMIC_RELEASE, "wavefront");
  __builtin_amdgcn_wave_barrier();
  __builtin_amdgcn_fence(__ATOMIC_ACQUIRE, "wavefront");
}
// There is one barrier, for the whole block.
DEVICE void sync_threads(int, int) {
  __builtin_amdgcn_fence(__ATOMIC_RELEASE, "workgroup");
  __builtin_amdgcn_s_barrier();
  __builtin_amdgcn_fence(__ATOMIC_ACQUIRE, "workgroup");
}

// DPP: within each row of 16 threads, and folded into the instruction that uses the result.
template <int Control>
DEVICE u32 permute_row(u32 word) {
  return __builtin_amdgcn_update_dpp(0, int(word), Control, 0xf, 0xf, true);
}
// `xor_mask` is a constant once loops are unrolled. Only the last two cases go through the LDS's wires.
DEVICE u32 shuffle_word_xor(u32 word, int xor_mask) {
  switch (xor_mask) {
    case 1: return permute_row<0xb1>(word);                       // quad_perm:[1,0,3,2]
    case 2: return permute_row<0x4e>(word);                       // quad_perm:[2,3,0,1]
    case 4: return permute_row<0x1b>(permute_row<0x141>(word));   // row_half_mirror, then [3,2,1,0]
    case 8: return permute_row<0x128>(word);                      // row_ror:8
    case 16: return __builtin_amdgcn_ds_swizzle(word, 0x401f);    // swizzle(SWAP,16)
    default: return __builtin_amdgcn_ds_bpermute((thread_index() ^ xor_mask) * 4, word);
  }
}
// `lane_id` wraps around.
DEVICE u32 shuffle_word(u32 word, int lane_id) { return __builtin_amdgcn_ds_bpermute(lane_id * 4, word); }
// Puts the value in a scalar register.
DEVICE int from_first_thread(int value) { return __builtin_amdgcn_readfirstlane(value); }

// To the compiler, these registers change here, so it merges no use before with one after.
template <int N, class T>
DEVICE void pin(T* registers) {
  UNROLL for (int i = 0; i < N * sizeof(T) / 4; ++i) asm volatile("" : "+v"(((u32*)registers)[i]));
}
DEVICE u64 multiply_words(u32 a, u32 b) { return u64(a) * b; }
DEVICE u64 high_product(u64 a, u64 b) { return __uint128_t(a) * b >> 64; }
DEVICE u32 mask_and_flip(u32 word, u32 mask, u32 flip) { return (word & mask) ^ flip; }
// Each hexadecimal digit of `picks` is the number of a byte of the word.
DEVICE u32 permute_bytes(u32 word, u32 picks) {
  const u32 bytes = (picks & 0xf) | (picks & 0xf0) << 4 | (picks & 0xf00) << 8 | (picks & 0xf000) << 12;
  return __builtin_amdgcn_perm(0, word, bytes);
}
DEVICE float moderate_reciprocal(float x) { return 1 / x; }
DEVICE float rsqrt_of_normal(float x) { return __builtin_amdgcn_rsqf(x); }

template <class T>
DEVICE T read_global(const T* from) {
  return *from;
}
template <class T>
DEVICE void write_global(T* to, T value) {
  *to = value;
}

// These cards have no such instruction.
DEVICE void prefetch_to_l2(const void*) {}

// These move 4, 8 or 16 bytes between registers and memory, aligned to as many.
template <int Bytes>
using Words = Vector<u32, Bytes / 4>;
// A load that is not live reads zeros, because a branch would keep loads from overlapping.
template <int Bytes>
DEVICE void load_global(void* registers, const void* from, bool live = true) {
  alignas(16) static const __attribute__((device)) u32 zeros[4] = {};
  *(Words<Bytes>*)registers = *(const IN_GLOBAL Words<Bytes>*)(live ? from : zeros);
}
template <int Bytes>
DEVICE void store_global(void* to, const void* registers) {
  *(IN_GLOBAL Words<Bytes>*)to = *(const Words<Bytes>*)registers;
}
template <int Bytes>
DEVICE void load_shared(void* registers, const void* from) {
  *(Words<Bytes>*)registers = *(const IN_SHARED Words<Bytes>*)from;
}
template <int Bytes>
DEVICE void store_shared(void* to, const void* registers) {
  *(IN_SHARED Words<Bytes>*)to = *(const Words<Bytes>*)registers;
}

// For u16, u32 and u64.
template <class T>
DEVICE T compare_and_swap(T* at, T expected, T desired) {
  __hip_atomic_compare_exchange_strong((IN_GLOBAL T*)at, &expected, desired, __ATOMIC_RELAXED,
                                       __ATOMIC_RELAXED, __HIP_MEMORY_SCOPE_AGENT);
  return expected;
}
// For u32, u64, float and double.
template <class T>
DEVICE T fetch_add(T* at, T value) {
  return __hip_atomic_fetch_add((IN_GLOBAL T*)at, value, __ATOMIC_RELAXED, __HIP_MEMORY_SCOPE_AGENT);
}
// For u32 and u64, and the first two for int and i64.
#define FETCH(name)                                                                              \
  template <class T>                                                                             \
  DEVICE T fetch_##name(T* at, T value) {                                                        \
    return __hip_atomic_fetch_##name((IN_GLOBAL T*)at, value, __ATOMIC_RELAXED, __HIP_MEMORY_SCOPE_AGENT); \
  }
FETCH(min) FETCH(max) FETCH(and) FETCH(or) FETCH(xor)
DEVICE void memory_fence() {
  __builtin_amdgcn_fence(__ATOMIC_SEQ_CST, "agent");
#ifdef __GFX9__
  // With no access in flight, LLVM 19 drops the wait for the write-back of a chiplet's L2.
  __builtin_amdgcn_s_waitcnt(0);
#endif
}

IN_LIBRARY int printf(const char*, ...);
// Not inlined, since talking to the host takes thousands of instructions.
static __attribute__((device, noinline, noreturn, cold))
void report_and_trap(const char* message, const char* file, int line) {
  if (thread_index() == from_first_thread(thread_index()))
    printf("%s:%d: Assertion `%s` failed.\n", file, line, message);
  __builtin_trap();
}
DEVICE void fail_assertion(const char* message, const char* file, int line) {
  report_and_trap(message, file, line);
}

DEVICE float to_float(f16 x) { return __builtin_bit_cast(_Float16, x.bits); }
// Rounds two floats to nearest even, into an aligned pair.
DEVICE void round_pair(f16* to, float low, float high) {
  // Else LLVM rounds a product with v_fma_mix, which adds 0 to it and so loses the sign of -0.
  const auto rounded = [](float x) { return _Float16(__builtin_canonicalizef(x)); };
  *(Vector<_Float16, 2>*)to = {rounded(low), rounded(high)};
}
DEVICE void round_pair(bf16* to, float low, float high) {
#ifdef __gfx950__
  *(Vector<__bf16, 2>*)to = __builtin_convertvector((Vector<float, 2>{low, high}), Vector<__bf16, 2>);
#else
  const auto rounded = [](float x) {
    const u32 bits = __builtin_bit_cast(u32, x);
    return x != x ? 0x7fff0000 : bits + 0x7fff + (bits >> 16 & 1);
  };
  *(u32*)to = __builtin_amdgcn_perm(rounded(high), rounded(low), 0x07060302);
#endif
}

// NaN wins.
#if __has_builtin(__builtin_elementwise_maximum)
DEVICE float minimum(float a, float b) { return __builtin_elementwise_minimum(a, b); }
DEVICE float maximum(float a, float b) { return __builtin_elementwise_maximum(a, b); }
#else
DEVICE float minimum(float a, float b) {
  return __builtin_isunordered(a, b) ? __builtin_nanf("") : __builtin_fminf(a, b);
}
DEVICE float maximum(float a, float b) {
  return __builtin_isunordered(a, b) ? __builtin_nanf("") : __builtin_fmaxf(a, b);
}
#endif
// Results under 2^-126 become 0.
DEVICE float fast_exp2(float x) { return __builtin_amdgcn_exp2f(x); }
// Within 2 ulp, over the whole range: the reciprocal neither takes nor gives subnormal numbers.
DEVICE float fast_divide(float a, float b) {
  const float size = __builtin_fabsf(b);
  const float scale = size > 0x1p126f ? 0.25f : size < 0x1p-126f ? 0x1p24f : 1.0f;
  return a * scale * __builtin_amdgcn_rcpf(b * scale);
}

// The functions of <math.h>, from ROCm's device library.
#define MATH(name, parameters, ...)                                                        \
  IN_LIBRARY __attribute__((const)) float __ocml_##name##_f32 parameters(float);           \
  IN_LIBRARY __attribute__((const)) double __ocml_##name##_f64 parameters(double);         \
  DEVICE float name##f parameters(float) { return __ocml_##name##_f32(__VA_ARGS__); }      \
  DEVICE double name parameters(double) { return __ocml_##name##_f64(__VA_ARGS__); }
#define ONE(T) (T a)
#define TWO(T) (T a, T b)
#define THREE(T) (T a, T b, T c)
MATH(fabs, ONE, a) MATH(floor, ONE, a) MATH(ceil, ONE, a) MATH(trunc, ONE, a) MATH(rint, ONE, a)
MATH(sqrt, ONE, a) MATH(rsqrt, ONE, a) MATH(exp, ONE, a) MATH(exp2, ONE, a) MATH(expm1, ONE, a)
MATH(log, ONE, a) MATH(log2, ONE, a) MATH(log1p, ONE, a) MATH(sin, ONE, a) MATH(cos, ONE, a)
MATH(tanh, ONE, a) MATH(erf, ONE, a) MATH(pow, TWO, a, b) MATH(fmod, TWO, a, b)
MATH(fma, THREE, a, b, c)
DEVICE float fast_tanh(float x) { return tanhf(x); }
