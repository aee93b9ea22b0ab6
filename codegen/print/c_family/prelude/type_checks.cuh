// Under dtype asserts, each expression passes through `typed` with the type that the IR gives it.
template <class Wanted, class Found>
struct SameType { static constexpr bool holds = false; };
template <class T>
struct SameType<T, T> { static constexpr bool holds = true; };

template <class Wanted, class Found>
DEVICE Found typed(Found value) {
  static_assert(SameType<Wanted, Found>::holds, "an expression has not the type of its IR value");
  return value;
}
