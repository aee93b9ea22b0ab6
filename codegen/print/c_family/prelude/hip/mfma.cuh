// One v_mfma_*_16x16xK: d += a @ b, of each of which a thread holds K / 4 elements. The simulator
// brings its own definition.
template <int K, class Sum, class T>
DEVICE void mfma(Sum* d, const T* a, const T* b) = delete;
#define MFMA(T, K, Sum, name, ...)                                                         \
  template <>                                                                              \
  __attribute__((device, always_inline)) inline void mfma<K>(Sum* d, const T* a, const T* b) { \
    typedef __VA_ARGS__ Operand;                                                           \
    Vector<Sum, 4>& sum = *(Vector<Sum, 4>*)d;                                             \
    sum = __builtin_amdgcn_mfma_##name(*(const Operand*)a, *(const Operand*)b, sum, 0, 0, 0); \
  }
MFMA(float, 4, float, f32_16x16x4f32, float)
MFMA(f16, 16, float, f32_16x16x16f16, Vector<_Float16, 4>)
MFMA(bf16, 16, float, f32_16x16x16bf16_1k, Vector<short, 4>)
#ifdef __gfx90a__
MFMA(i8, 16, int, i32_16x16x16i8, int)
#else
MFMA(i8, 32, int, i32_16x16x32_i8, long)
#endif
#ifdef __gfx942__
MFMA(f8e4m3fnuz, 32, float, f32_16x16x32_fp8_fp8, long)
MFMA(f8e5m2fnuz, 32, float, f32_16x16x32_bf8_bf8, long)
#endif
#ifdef __gfx950__
MFMA(f16, 32, float, f32_16x16x32_f16, Vector<_Float16, 8>)
MFMA(bf16, 32, float, f32_16x16x32_bf16, Vector<__bf16, 8>)
MFMA(i8, 64, int, i32_16x16x64_i8, Vector<int, 4>)
MFMA(f8e4m3, 32, float, f32_16x16x32_fp8_fp8, long)
MFMA(f8e5m2, 32, float, f32_16x16x32_bf8_bf8, long)
#endif
