// Blocks that work together. The simulator brings its own definition of each.
#define CLUSTER(blocks) __cluster_dims__(blocks, 1, 1)

// Every thread of the cluster arrives, and then waits for all the others.
DEVICE void cluster_arrive() { asm volatile("barrier.cluster.arrive;" ::: "memory"); }
// Orders no memory, and so need not wait for any.
DEVICE void cluster_arrive_relaxed() { asm volatile("barrier.cluster.arrive.relaxed;" ::: "memory"); }
DEVICE void cluster_wait() { asm volatile("barrier.cluster.wait;" ::: "memory"); }

// N elements of shared memory, aligned together.
template <int N, class T>
struct alignas(N * sizeof(T)) Piece {
  T elements[N];
};
template <int N, class T>
DEVICE void write_piece(T* to, const T* registers) {
  Piece<N, T> piece;
  UNROLL for (int i = 0; i < N; ++i) piece.elements[i] = registers[i];
  *(Piece<N, T>*)to = piece;
}
// Reads what `block` of the cluster has at the place of `from`.
template <int N, class T>
DEVICE void read_piece_of(T* registers, const T* from, int block) {
  const Piece<N, T>* theirs;
  asm volatile("mapa.u64 %0, %1, %2;" : "=l"(theirs) : "l"(from), "r"(block) : "memory");
  const Piece<N, T> piece = *theirs;
  UNROLL for (int i = 0; i < N; ++i) registers[i] = piece.elements[i];
}

// Writes 4 or 8 bytes at the place of `to` in `block`, and counts them at its `barrier`.
template <class T>
DEVICE void send(T* to, T value, u64* barrier, int block) {
  u32 address, counter;
  asm("mapa.shared::cluster.u32 %0, %1, %2;" : "=r"(address) : "r"(shared_address(to)), "r"(block));
  asm("mapa.shared::cluster.u32 %0, %1, %2;" : "=r"(counter) : "r"(shared_address(barrier)), "r"(block));
  u64 bits = 0;
  memcpy(&bits, &value, sizeof(T));
  if constexpr (sizeof(T) == 4)
    asm volatile("st.async.weak.shared::cluster.mbarrier::complete_tx::bytes.b32 [%0], %1, [%2];"
                 ::"r"(address), "r"(u32(bits)), "r"(counter) : "memory");
  else
    asm volatile("st.async.weak.shared::cluster.mbarrier::complete_tx::bytes.b64 [%0], %1, [%2];"
                 ::"r"(address), "l"(bits), "r"(counter) : "memory");
}

DEVICE void barrier_arrive_in(u64* barrier, int block) {
  asm volatile("{ .reg .b32 a; mapa.shared::cluster.u32 a, %0, %1;"
               " mbarrier.arrive.shared::cluster.b64 _, [a]; }"
               ::"r"(shared_address(barrier)), "r"(block) : "memory");
}
