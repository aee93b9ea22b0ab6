// The arguments of merged launches: a column for each param, and a row for each launch.
#ifndef BY_VALUE
#define BY_VALUE const
#endif
template <int Bytes>
struct alignas(8) Table {
  u8 bytes[Bytes];
};

template <class T, int Offset>
DEVICE T table_value(const void* table, int row) {
  return ((const T*)((const u8*)table + Offset))[row];
}
template <class T, int Offset>
DEVICE T* table_pointer(const void* table, int row) {
  return table_value<T*, Offset>(table, row);
}

// The last row that begins at this block or before it.
template <int Rows>
DEVICE int table_row(const void* table, int block) {
  int row = 0;
  UNROLL for (int left = Rows; left > 1; left -= left / 2) {
    if (table_value<int, 0>(table, row + left / 2) <= block) row += left / 2;
  }
  return row;
}
