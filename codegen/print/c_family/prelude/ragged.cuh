// Vector accesses to rows that begin or end inside a vector.

// The word that begins `bits` into `low`, and goes on in `high`.
DEVICE u32 funnel(u32 low, u32 high, int bits) { return u32((u64(high) << 32 | low) >> bits); }

// These move those of N elements that are from `first` on, and before `end`. The others load as 0.
template <int N, class T>
DEVICE void load_part(T* registers, const T* from, int first, int end) {
  UNROLL for (int k = 0; k < N; ++k) registers[k] = first <= k && k < end ? read_global(from + k) : T{};
}
template <int N, class T>
DEVICE void store_part(T* to, const T* registers, int first, int end) {
  UNROLL for (int k = 0; k < N; ++k)
    if (first <= k && k < end) write_global(to + k, registers[k]);
}

// A span is a part of a row that lies with one warp: `Runs` times, each of its `WarpSize` threads holds the
// next `Run` elements. Memory is accessed in aligned vectors, and what a thread lacks comes from its
// neighbour. The span's `start`, and its `count` of live elements, are the same in the whole warp.
template <int Run, class T>
constexpr int kSpanVector = Run * sizeof(T) < 16 ? Run : 16 / sizeof(T);

// The elements of the first vector that come before the span.
template <int Run, class T>
DEVICE int span_skew(const T* start) {
  return u32(u64(start)) / sizeof(T) % kSpanVector<Run, T>;
}

// These move runs of `Words` words by `bytes`, which is less than `Most` words. Registers take only
// constant indices, so each number of whole words has its own code.
template <int WarpSize, int Words, int Runs, int Most, int Whole = 0>
DEVICE void shift_down(u32* words, const u32* spare, int bytes) {
  if constexpr (Whole + 1 < Most)
    if (bytes / 4 > Whole) return shift_down<WarpSize, Words, Runs, Most, Whole + 1>(words, spare, bytes);
  const int lane_id = thread_index() & (WarpSize - 1);
  UNROLL for (int j = 0; j < Runs; ++j) {
    u32* run = words + j * Words;
    const u32* later = j + 1 < Runs ? run + Words : spare;
    u32 both[2 * Words];
    copy<Words>(both, run);
    UNROLL for (int k = 0; k <= Whole; ++k) {
      const u32 own = both[k], next = later[k];
      both[Words + k] = shuffle_word(lane_id == 0 ? next : own, lane_id + 1);
    }
    UNROLL for (int k = 0; k < Words; ++k)
      run[k] = funnel(both[Whole + k], both[Whole + k + 1], bytes % 4 * 8);
  }
}
// The result is `Most` words longer.
template <int WarpSize, int Words, int Runs, int Most, int Whole = 0>
DEVICE void shift_up(u32* shifted, const u32* words, int bytes) {
  if constexpr (Whole + 1 < Most)
    if (bytes / 4 > Whole) return shift_up<WarpSize, Words, Runs, Most, Whole + 1>(shifted, words, bytes);
  const int lane_id = thread_index() & (WarpSize - 1);
  UNROLL for (int j = 0; j <= Runs; ++j) {
    const u32* run = words + (j < Runs ? j : j - 1) * Words;
    const u32* earlier = words + (j > 0 ? j - 1 : j) * Words;
    u32 both[2 * Words];
    copy<Words>(both + Words, run);
    UNROLL for (int k = Words - 1 - Whole; k < Words; ++k) {
      const u32 own = run[k], before = earlier[k];
      both[k] = shuffle_word(lane_id == WarpSize - 1 ? before : own, lane_id + WarpSize - 1);
    }
    const u32* from = both + Words - Whole;
    UNROLL for (int k = 0; k < (j < Runs ? Words : Most); ++k)
      shifted[j * Words + k] = funnel(from[k - 1], from[k], 32 - bytes % 4 * 8);
  }
}

// Where the vector that holds element `count` of the span begins.
template <int Run, class T>
DEVICE int last_vector(const T* start, int count) {
  return ((count + span_skew<Run>(start)) & -kSpanVector<Run, T>) - span_skew<Run>(start);
}

// Reads the vectors as they lie. The last, in which no run begins, goes to `spare`. Of the two that the
// row's ends may cut, each thread reads one element to `edge`, so that all loads are in flight at once.
// For a load, `count` goes on past the span.
template <int WarpSize, int Run, int Runs, class T>
DEVICE void load_span(T* registers, T* spare, T* edge, const T* start, int count, bool begins_row) {
  constexpr int kVector = kSpanVector<Run, T>;
  const int skew = span_skew<Run>(start), lane_id = thread_index() & (WarpSize - 1), own = lane_id * Run - skew;
  UNROLL for (int i = 0; i <= Runs * Run; i += kVector) {
    const int place = i / Run * WarpSize * Run + i % Run;
    const bool is_wanted = i == 0 ? own >= 0 || !begins_row : i < Runs * Run || own < 0;
    load_global<kVector * sizeof(T)>(i < Runs * Run ? registers + i : spare, start + own + place,
                                     is_wanted && place + kVector <= count - own);
  }
  const int last = last_vector<Run>(start, count);
  const int place = lane_id < kVector ? lane_id - skew : last + lane_id - kVector;
  const bool is_cut = lane_id < kVector ? begins_row && skew > 0 : lane_id < 2 * kVector && last < WarpSize * Run * Runs;
  *edge = is_cut && 0 <= place && place < count ? read_global(start + place) : T{};
}

// Every thread gets the `edge` of N threads.
template <int N, class T>
DEVICE void gather_from_threads(T* vector, T edge, int first_thread) {
  u32 words[(sizeof(T) + 3) / 4] = {};
  memcpy(words, &edge, sizeof(T));
  UNROLL for (int k = 0; k < N; ++k) {
    u32 theirs[(sizeof(T) + 3) / 4];
    UNROLL for (int w = 0; w < (sizeof(T) + 3) / 4; ++w) theirs[w] = shuffle_word(words[w], first_thread + k);
    memcpy(vector + k, theirs, sizeof(T));
  }
}

// Adds the vectors that are cut, and gives each thread its runs.
template <int WarpSize, int Run, int Runs, class T>
DEVICE void shift_span(T* registers, T* spare, T* edge, const T* start, int count, bool begins_row) {
  constexpr int kVector = kSpanVector<Run, T>;
  const int skew = span_skew<Run>(start), lane_id = thread_index() & (WarpSize - 1);
  const int last = last_vector<Run>(start, count);
  alignas(16) T cut[kVector];
  if (from_first_thread(count > 0 && last < count && last < WarpSize * Run * Runs)) {
    gather_from_threads<kVector>(cut, *edge, kVector);
    UNROLL for (int i = 0; i <= Runs * Run; i += kVector)
      if (i / Run * WarpSize * Run + i % Run == last + skew - lane_id * Run)
        copy<kVector>(i < Runs * Run ? registers + i : spare, cut);
  }
  if (from_first_thread(begins_row && skew > 0)) {
    gather_from_threads<kVector>(cut, *edge, 0);
    if (lane_id == 0) copy<kVector>(registers, cut);
  }
  const int bytes = from_first_thread(count > 0 ? skew * sizeof(T) : 0);
  if (bytes > 0)
    shift_down<WarpSize, Run * sizeof(T) / 4, Runs, kVector * sizeof(T) / 4>((u32*)registers, (const u32*)spare, bytes);
}

template <int WarpSize, int Run, int Runs, class T>
DEVICE void store_span(T* start, const T* registers, int count) {
  constexpr int kVector = kSpanVector<Run, T>;
  alignas(16) T shifted[Runs * Run + kVector];
  shift_up<WarpSize, Run * sizeof(T) / 4, Runs, kVector * sizeof(T) / 4>(
      (u32*)shifted, (const u32*)registers, from_first_thread(span_skew<Run>(start) * sizeof(T)));
  // Only the span's first vector and its last may be cut.
  const int own = (thread_index() & (WarpSize - 1)) * Run - span_skew<Run>(start);
  const int end = count > 0 ? count - own : 0;
  alignas(16) T last[kVector] = {};
  int last_place = -1;
  UNROLL for (int i = 0; i <= Runs * Run; i += kVector) {
    const int place = i / Run * WarpSize * Run + i % Run;
    const bool is_whole = place + kVector <= end;
    if (i < Runs * Run && is_whole && (i > 0 || own >= 0))
      store_global<kVector * sizeof(T)>(start + own + place, shifted + i);
    if (!is_whole && place < end) {
      copy<kVector>(last, shifted + i);
      last_place = place;
    }
  }
  if (own < 0 && end >= kVector) store_part<kVector>(start + own, shifted, -own, kVector);
  if (last_place >= 0)
    store_part<kVector>(start + own + last_place, last, -own - last_place, end - last_place);
}

// A rotated row is a `head`, a `body` of whole vectors, and a tail: `count` elements in all. Its lanes
// hold the body and then the ends, which are the head and the tail.
DEVICE bool begins_vector(const void* address) { return u32(u64(address)) % 16 == 0; }

// Each thread of a warp reads one element of the ends, or 0,
template <class T>
DEVICE T load_ends(const T* start, int lane_id, int head, int body, int count) {
  return body + lane_id < count ? read_global(start + (lane_id < head ? lane_id : body + lane_id)) : T{};
}
// and a thread that `wants` them takes N of those.
template <int N, class T>
DEVICE void take_ends(T* registers, T end, int first_thread, bool wants) {
  pin<1>(&first_thread);  // Else what follows from it is computed before a loop, and fills registers.
  alignas(16) T taken[N];
  gather_from_threads<N>(taken, end, first_thread);
  if (wants) copy<N>(registers, taken);
}

// Stores N lanes from `lane` on, an element at a time.
template <int N, class T>
DEVICE void store_rotated(T* start, const T* registers, int lane, int head, int body, int count) {
  const int moved = head + body - lane;
  T* places[2] = {start + (lane + (lane < body ? head : -body)), start + lane};
  pin<2>(places);  // Else each element gets a branch that computes its address.
  store_part<N>(places[0], registers, 0, minimum(moved, count - lane));
  store_part<N>(places[1], registers, moved, count - lane);
}
