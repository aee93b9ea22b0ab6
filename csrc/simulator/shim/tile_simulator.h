// What a printed kernel includes in place of the device's primitives. It only forwards to the
// simulator: every line here is compiled again for each kernel.
#pragma once

#include "tile_machine.h"

#define DEVICE static inline
#define KERNEL(threads, blocks)                     \
  constexpr int simulator_thread_bound = (threads); \
  static void
#define BY_VALUE const
#define UNROLL
#define NO_UNROLL

// Code whose own accesses do not go through the hooks below.
#define SIMULATOR_UNWATCHED __attribute__((no_sanitize("thread")))
#define SIMULATOR_ENTRY extern "C" SIMULATOR_UNWATCHED __attribute__((visibility("default"))) void

// The linker's bounds of this library, which holds the kernel's constants.
extern "C" __attribute__((visibility("hidden"))) char __ehdr_start, _end;

namespace simulator {

using namespace tile::sim;

static Machine machine;

template <int Bytes>
struct Argument {
  const void* value;
  template <class T>
  SIMULATOR_UNWATCHED operator T() const {
    static_assert(sizeof(T) == Bytes, "a parameter of the source differs from the GpuKernel's");
    return *static_cast<const T*>(value);
  }
};

SIMULATOR_UNWATCHED static void watch(const void* at, Word bytes, Word alignment, bool is_write) {
  const Word address = Word(at);
  if (address - machine.stacks.start < machine.stacks.bytes) return;
  const Word offset = address - machine.free_reads->start;
  const Word limit = machine.free_reads->bytes;
  if (!is_write && offset < limit && bytes <= limit - offset && (offset & (alignment - 1)) == 0)
    return;
  if (address >= Word(&__ehdr_start) && address < Word(&_end)) return;
  machine.access(Space::Shared, at, bytes, alignment, is_write);
}

template <int Bytes>
SIMULATOR_UNWATCHED static void move(Space space, void* to, const void* from, bool is_write) {
  static_assert(Bytes <= 16 && (Bytes & (Bytes - 1)) == 0);
  machine.access(space, is_write ? to : from, Bytes, Bytes, is_write);
  __builtin_memcpy(to, from, Bytes);
}

constexpr MmaInput input_of(f16) { return MmaInput::F16; }
constexpr MmaInput input_of(bf16) { return MmaInput::BF16; }
constexpr MmaInput input_of(float) { return MmaInput::TF32; }
constexpr MmaInput input_of(i8) { return MmaInput::I8; }
constexpr MmaInput input_of(f8e4m3) { return MmaInput::E4M3; }
constexpr MmaInput input_of(f8e5m2) { return MmaInput::E5M2; }
constexpr MmaInput input_of(f8e4m3fnuz) { return MmaInput::E4M3FNUZ; }
constexpr MmaInput input_of(f8e5m2fnuz) { return MmaInput::E5M2FNUZ; }

template <class T>
struct SumOf {
  using Type = float;
};
template <>
struct SumOf<i8> {
  using Type = int;
};

template <class T>
SIMULATOR_UNWATCHED static void dot(void (*instruction)(const WarpDotCall*), MmaInput input,
                                    int columns, int depth, typename SumOf<T>::Type* d, const T* a,
                                    const T* b) {
  const WarpDotCall call{input, columns, depth, d, a, b};
  instruction(&call);
}

}  // namespace simulator

// The kernel is compiled with -fsanitize=thread but not linked to that sanitizer, so the compiler
// calls these before each access through a plain pointer.
#define HOOK extern "C" SIMULATOR_UNWATCHED void
#define HOOKS(n)                                                                 \
  HOOK __tsan_read##n(void* at) { simulator::watch(at, n, n, false); }           \
  HOOK __tsan_write##n(void* at) { simulator::watch(at, n, n, true); }           \
  HOOK __tsan_unaligned_read##n(void* at) { simulator::watch(at, n, 1, false); } \
  HOOK __tsan_unaligned_write##n(void* at) { simulator::watch(at, n, 1, true); }
HOOKS(1)
HOOKS(2)
HOOKS(4)
HOOKS(8)
HOOKS(16)
HOOK __tsan_read_range(void* at, long bytes) { simulator::watch(at, bytes, 1, false); }
HOOK __tsan_write_range(void* at, long bytes) { simulator::watch(at, bytes, 1, true); }
HOOK __tsan_init() {}
HOOK __tsan_func_entry(void*) {}
HOOK __ubsan_handle_divrem_overflow(void*, void*, void*) {
  simulator::machine.trap("divides an integer by zero");
}
#ifdef __clang__
HOOK __tsan_func_exit() {}
HOOK __tsan_memset(void* to, int value, unsigned long bytes) {
  simulator::watch(to, bytes, 1, true);
  __builtin_memset(to, value, bytes);
}
HOOK __tsan_memmove(void* to, const void* from, unsigned long bytes) {
  simulator::watch(from, bytes, 1, false);
  simulator::watch(to, bytes, 1, true);
  __builtin_memmove(to, from, bytes);
}
HOOK __tsan_memcpy(void* to, const void* from, unsigned long bytes) {
  __tsan_memmove(to, from, bytes);
}
#else
HOOK __tsan_func_exit(void*) {}
#endif
#undef HOOKS
#undef HOOK

// CUDA's built-in functions.
#define memcpy __builtin_memcpy
#define MATH_1(name)               \
  extern "C" float name##f(float); \
  extern "C" double name(double);
#define MATH_2(name)                      \
  extern "C" float name##f(float, float); \
  extern "C" double name(double, double);
// clang-format off
MATH_1(exp) MATH_1(exp2) MATH_1(exp10) MATH_1(expm1) MATH_1(log) MATH_1(log2) MATH_1(log10)
MATH_1(log1p) MATH_1(sqrt) MATH_1(cbrt) MATH_1(sin) MATH_1(cos) MATH_1(tan) MATH_1(asin)
MATH_1(acos) MATH_1(atan) MATH_1(sinh) MATH_1(cosh) MATH_1(tanh) MATH_1(asinh) MATH_1(acosh)
MATH_1(atanh) MATH_1(erf) MATH_1(erfc) MATH_1(lgamma) MATH_1(tgamma) MATH_1(fabs) MATH_1(floor)
MATH_1(ceil) MATH_1(trunc) MATH_1(round) MATH_1(rint) MATH_1(nearbyint)
MATH_2(pow) MATH_2(fmod) MATH_2(remainder) MATH_2(atan2) MATH_2(hypot) MATH_2(copysign)
MATH_2(fmin) MATH_2(fmax) MATH_2(nextafter)
extern "C" float fmaf(float, float, float);
// clang-format on
extern "C" double fma(double, double, double);
#undef MATH_1
#undef MATH_2
DEVICE float rsqrtf(float x) { return 1 / sqrtf(x); }
DEVICE double rsqrt(double x) { return 1 / sqrt(x); }

// primitives.cuh
DEVICE int thread_index() { return simulator::machine.thread_index(); }
DEVICE int block_index() { return simulator::machine.block_index(); }
DEVICE int block_count() { return simulator::machine.block_count(); }
DEVICE void wait_for_earlier_kernels() {}  // Launches run one after another.
DEVICE u8* shared_memory() { return simulator::machine.shared_memory(); }
DEVICE u32 shared_address(const void* at) { return simulator::machine.shared_address(at); }

DEVICE void sync_warp() { simulator::machine.sync_warp(); }
DEVICE void sync_threads(int id, int threads) {
  simulator::machine.meet_threads(id, threads, true);
}
DEVICE void arrive_threads(int id, int threads) {
  simulator::machine.meet_threads(id, threads, false);
}
DEVICE u32 shuffle_word_xor(u32 word, int xor_mask) {
  return simulator::machine.shuffle(word, thread_index() ^ xor_mask);
}
DEVICE u32 shuffle_word(u32 word, int lane_id) { return simulator::machine.shuffle(word, lane_id); }
DEVICE int from_first_thread(int value) { return simulator::machine.shuffle(value, 0); }
template <int N, class T>
DEVICE void pin(T* registers) {
  asm volatile("" ::"r"(registers) : "memory");
}
DEVICE u64 multiply_words(u32 a, u32 b) { return u64(a) * b; }
DEVICE u64 high_product(u64 a, u64 b) { return __uint128_t(a) * b >> 64; }
DEVICE u32 mask_and_flip(u32 word, u32 mask, u32 flip) { return (word & mask) ^ flip; }
DEVICE u32 permute_bytes(u32 word, u32 picks) {
  u32 picked = 0;
  for (int i = 0; i < 4; ++i) picked |= (word >> 8 * (picks >> 4 * i & 3) & 0xFF) << 8 * i;
  return picked;
}
DEVICE float moderate_reciprocal(float x) { return 1 / x; }
DEVICE float rsqrt_of_normal(float x) { return rsqrtf(fabsf(x) < 0x1p-126F ? 0 * x : x); }

template <int Bytes>
DEVICE void load_global(void* registers, const void* from, bool live = true) {
  if (live) return simulator::move<Bytes>(simulator::Space::Global, registers, from, false);
  __builtin_memset(registers, 0, Bytes);
}
template <int Bytes>
DEVICE void store_global(void* to, const void* registers) {
  simulator::move<Bytes>(simulator::Space::Global, to, registers, true);
}
template <int Bytes>
DEVICE void load_shared(void* registers, const void* from) {
  simulator::move<Bytes>(simulator::Space::Shared, registers, from, false);
}
template <int Bytes>
DEVICE void store_shared(void* to, const void* registers) {
  simulator::move<Bytes>(simulator::Space::Shared, to, registers, true);
}

template <class T>
DEVICE T read_global(const T* from) {
  T value;
  simulator::move<sizeof(T)>(simulator::Space::Global, &value, from, false);
  return value;
}
template <class T>
DEVICE void write_global(T* to, T value) {
  simulator::move<sizeof(T)>(simulator::Space::Global, to, &value, true);
}
DEVICE void prefetch_to_l2(const void* at) { read_global((const u8*)at); }

// Nothing interrupts a thread, so these are atomic as they stand.
template <class T>
DEVICE T compare_and_swap(T* at, T expected, T desired) {
  T old;
  simulator::move<sizeof(T)>(simulator::Space::Either, &old, at, false);
  if (old == expected) simulator::move<sizeof(T)>(simulator::Space::Either, at, &desired, true);
  return old;
}
#define FETCH(name, result)                                                 \
  template <class T>                                                        \
  DEVICE T fetch_##name(T* at, T value) {                                   \
    T old;                                                                  \
    simulator::move<sizeof(T)>(simulator::Space::Either, &old, at, false);  \
    value = result;                                                         \
    simulator::move<sizeof(T)>(simulator::Space::Either, at, &value, true); \
    return old;                                                             \
  }
FETCH(add, old + value)
FETCH(min, old < value ? old : value)
FETCH(max, old < value ? value : old)
FETCH(and, (old & value))
FETCH(or, old | value)
FETCH(xor, old ^ value)
template <int Count>
DEVICE void add_global(float* to, const float* registers) {
  float sums[Count];
  load_global<4 * Count>(sums, to);
  for (int i = 0; i < Count; ++i) sums[i] += registers[i];
  store_global<4 * Count>(to, sums);
}
DEVICE void memory_fence() {}

DEVICE void fail_assertion(const char* message, const char* file, int line) {
  simulator::machine.fail_assertion(message, file, line);
}
#define printf(...) (__builtin_printf(__VA_ARGS__), simulator::machine.flush())

DEVICE float to_float(f16 x) { return simulator::machine.widen_f16(x.bits); }
DEVICE void round_pair(f16* to, float low, float high) {
  to[0].bits = simulator::machine.round_f16(low);
  to[1].bits = simulator::machine.round_f16(high);
}
DEVICE void round_pair(bf16* to, float low, float high) {
  const auto rounded = [](float x) {
    const u32 bits = __builtin_bit_cast(u32, x);
    return u16(x != x ? 0x7FFF : (bits + 0x7FFF + (bits >> 16 & 1)) >> 16);
  };
  to[0].bits = rounded(low);
  to[1].bits = rounded(high);
}
template <int Count, class T>
DEVICE void add_global(T* to, const T* halves) {
  const auto wide = [](T x) {
    return __is_same(T, f16) ? to_float(f16{x.bits}) : __builtin_bit_cast(float, u32(x.bits) << 16);
  };
  T sums[Count];
  simulator::move<2 * Count>(simulator::Space::Global, sums, to, false);
  for (int i = 0; i < Count; ++i) {
    T pair[2];
    round_pair(pair, wide(sums[i]) + wide(halves[i]), 0);
    sums[i] = pair[0];
  }
  simulator::move<2 * Count>(simulator::Space::Global, to, sums, true);
}

// As on the device, -0 is less than +0.
DEVICE float minimum(float a, float b) {
  return a < b || a != a || (a == b && __builtin_signbit(a)) ? a : b;
}
DEVICE float maximum(float a, float b) {
  return a > b || a != a || (a == b && __builtin_signbit(b)) ? a : b;
}
DEVICE float fast_exp2(float x) { return x < -126 ? 0 : exp2f(x); }
// As coarse as the device's.
DEVICE float fast_tanh(float x) {
  return __builtin_bit_cast(float,
                            (__builtin_bit_cast(u32, tanhf(x)) + (x == x ? 0x800 : 0)) & ~0xFFFU);
}
DEVICE float fast_divide(float a, float b) { return a / b; }

// AMD's v_mfma_*_16x16xK.
template <int K, class Sum, class T>
DEVICE void mfma(Sum* d, const T* a, const T* b) {
  constexpr auto input = sizeof(T) == 4 ? simulator::MmaInput::F32 : simulator::input_of(T{});
  simulator::dot(simulator::machine.mfma, input, 16, K, d, a, b);
}

// ampere.cuh
template <int Bytes>
DEVICE void copy_async(void* to, const void* from, bool live, bool wanted = true) {
  static_assert(Bytes == 4 || Bytes == 8 || Bytes == 16);
  if (wanted) simulator::machine.copy_async(to, from, Bytes, live);
}
DEVICE void copy_commit() { simulator::machine.copy_commit(); }
template <int Leave>
DEVICE void copy_wait() {
  simulator::machine.copy_wait(Leave);
}
template <int Transpose>
DEVICE void load_matrices(void* registers, const void* row) {
  simulator::machine.load_matrices(registers, row, Transpose);
}
template <class Sum, class T>
DEVICE void mma_sync(Sum* d, const T* a, const T* b) {
  simulator::dot(simulator::machine.mma_sync, simulator::input_of(T{}), 8, 32 / sizeof(T), d, a, b);
}
#ifndef TILE_SIMULATOR_AMD
template <int Count, class Sum, class T>
DEVICE void warp_dot(Sum* d, const T* a, const T* b) {
  static_assert(Count * sizeof(T) == 16);
  simulator::dot(simulator::machine.mma_sync, simulator::input_of(T{}), 16, 2 * Count, d, a, b);
}
#endif

// hopper.cuh
struct TensorMap;
template <int Registers>
DEVICE void give_registers() {
  simulator::machine.set_registers(Registers, false);
}
template <int Registers>
DEVICE void take_registers() {
  simulator::machine.set_registers(Registers, true);
}

DEVICE void barrier_init(u64* at, int arrivals) { simulator::machine.barrier_init(at, arrivals); }
DEVICE void barrier_init_fence() {}
DEVICE void barrier_wait(u64* at, int parity) { simulator::machine.barrier_wait(at, parity); }
DEVICE void barrier_arrive(u64* at) { simulator::machine.barrier_arrive(at, 0); }
DEVICE void barrier_expect(u64* at, int bytes) { simulator::machine.barrier_arrive(at, bytes); }
DEVICE void copy_arrive(u64* at) { simulator::machine.copy_arrive(at); }
DEVICE void async_proxy_fence() { simulator::machine.async_proxy_fence(); }

template <int Blocks, class... Coordinates>
DEVICE void tma_multicast(void* to, const TensorMap* map, u64* barrier,
                          Coordinates... coordinates) {
  const int at[] = {int(coordinates)...};
  simulator::machine.tma_load(to, map, barrier, at, sizeof...(coordinates), Blocks);
}
template <class... Coordinates>
DEVICE void tma_load(void* to, const TensorMap* map, u64* barrier, Coordinates... coordinates) {
  tma_multicast<1>(to, map, barrier, coordinates...);
}
template <class... Coordinates>
DEVICE void tma_store(const void* from, const TensorMap* map, Coordinates... coordinates) {
  const int at[] = {int(coordinates)...};
  simulator::machine.tma_store(from, map, at, sizeof...(coordinates), false);
}
template <class... Coordinates>
DEVICE void tma_add(const float* from, const TensorMap* map, Coordinates... coordinates) {
  const int at[] = {int(coordinates)...};
  simulator::machine.tma_store(from, map, at, sizeof...(coordinates), true);
}
DEVICE void tma_commit() { simulator::machine.tma_commit(); }
template <int Leave>
DEVICE void tma_wait() {
  simulator::machine.tma_wait(Leave);
}

DEVICE void store_matrices(void* row, const void* registers) {
  simulator::machine.store_matrices(row, registers);
}

DEVICE u32 unhoisted(u32 number) { return number; }
DEVICE u64 matrix_descriptor(const void* start, u64 fields) {
  return fields | (shared_address(start) & 0x3FFFF) >> 4;
}
DEVICE void wgmma_fence() { simulator::machine.wgmma_fence(); }
DEVICE void wgmma_commit() { simulator::machine.wgmma_commit(); }
template <int Leave>
DEVICE void wgmma_wait() {
  simulator::machine.wgmma_wait(Leave);
}

template <class T, int N, int TransposeA, int TransposeB, class Sum>
DEVICE void wgmma(Sum* d, u64 a, u64 b, bool accumulate) {
  const simulator::WgmmaCall call{
      simulator::input_of(T{}), N, TransposeA != 0, TransposeB != 0, accumulate, d, nullptr, a, b};
  simulator::machine.wgmma(&call);
}
template <class T, int N, int TransposeA, int TransposeB, class Sum>
DEVICE void wgmma(Sum* d, const T* a, u64 b, bool accumulate) {
  const simulator::WgmmaCall call{
      simulator::input_of(T{}), N, TransposeA != 0, TransposeB != 0, accumulate, d, a, 0, b};
  simulator::machine.wgmma(&call);
}

// clusters.cuh
#define CLUSTER(blocks)
DEVICE void cluster_arrive() { simulator::machine.cluster_arrive(); }
DEVICE void cluster_arrive_relaxed() { cluster_arrive(); }
DEVICE void cluster_wait() { simulator::machine.cluster_wait(); }
template <int N, class T>
DEVICE void write_piece(T* to, const T* registers) {
  store_shared<N * sizeof(T)>(to, registers);
}
template <int N, class T>
DEVICE void read_piece_of(T* registers, const T* from, int block) {
  simulator::machine.read_peer(registers, from, N * sizeof(T), block);
}
template <class T>
DEVICE void send(T* to, T value, u64* barrier, int block) {
  static_assert(sizeof(T) == 4 || sizeof(T) == 8);
  simulator::machine.send(to, &value, sizeof(T), barrier, block);
}
DEVICE void barrier_arrive_in(u64* at, int block) {
  simulator::machine.barrier_arrive_in(at, block);
}
