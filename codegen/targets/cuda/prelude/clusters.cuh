// Blocks that work together. The simulator brings its own definition of each.
#define CLUSTER(blocks) __cluster_dims__(blocks, 1, 1)

// Every thread of the cluster arrives, and then waits for all the others.
DEVICE void cluster_arrive() { asm volatile("barrier.cluster.arrive;" ::: "memory"); }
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

DEVICE void barrier_arrive_in(u64* barrier, int block) {
  asm volatile("{ .reg .b32 a; mapa.shared::cluster.u32 a, %0, %1;"
               " mbarrier.arrive.shared::cluster.b64 _, [a]; }"
               ::"r"(shared_address(barrier)), "r"(block) : "memory");
}
