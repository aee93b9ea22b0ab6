// Any call in a kernel, even to __assertfail, makes ptxas run its wgmmas one at a time. So the
// first thread to fail leaves the assertion in the host's memory, and traps.
struct FailedAssertion {
  char message[2048];
  char file[2044];
  int line_plus_one;
};
__device__ volatile FailedAssertion* failed_assertion;  // The launcher sets it, or leaves it null.
__device__ int has_failed;

// The record starts as zeros, which end the text.
template <int N>
DEVICE void copy_text(volatile char (&to)[N], const char* from) {
  NO_UNROLL for (int i = 0; i < N - 1 && from[i] != 0; ++i) to[i] = from[i];
}
DEVICE void fail_assertion(const char* message, const char* file, int line) {
  if (atomicExch(&has_failed, 1) != 0) {
    // Time for the first to write. The wait has an end, as the first may wait for its own warp.
    NO_UNROLL for (int i = 0; i < 200; ++i) asm volatile("nanosleep.u32 1000000;");
  } else if (volatile FailedAssertion* record = failed_assertion) {
    copy_text(record->message, message);
    copy_text(record->file, file);
    __threadfence_system();
    record->line_plus_one = line + 1;
    __threadfence_system();
  }
  asm volatile("trap;");
  __builtin_unreachable();
}
