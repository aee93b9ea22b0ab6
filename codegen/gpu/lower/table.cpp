// Merged launches run as one, whose blocks are those of the first, then those of the second, and so
// on. Its only argument is a table, by value. That needs no memory of the device and no copy to it,
// so nothing waits and a graph can capture it.
//
//   kernel(float* x, int n) {              kernel(Table table) {
//     ... block_index() ...       becomes    int row = table_row(table, block_index());
//   }                                        float* x = table_pointer(table, row); int n = ...
//                                            ... block_index() - table_value(table, row) ...
#include "codegen/gpu/lower/table.h"

#include <algorithm>

#include "codegen/ir/rewrite.h"

namespace tile {
namespace {

// Every card and driver passes 4 KiB, of which HIP's runtime may take 256 bytes. That is about a
// hundred launches, so a larger table would save little.
constexpr int64_t kMostTableBytes = 3840;
constexpr int64_t kAlignment = 8;

std::optional<ArgumentTable> lay_out(const Function& function) {
  const Ints& varying = function.attributes.ints("table_params");
  const std::vector<Op*> params = function.params();
  const Uses uses(*function.body);
  const auto bytes_of_entry = [&](const ArgumentTable::Column& column) {
    return argument_bytes(params[column.param]->result()->type);
  };
  ArgumentTable table;
  int64_t room = kMostTableBytes - kAlignment;
  int64_t row_bytes = sizeof(int32_t);
  for (int i = 0; i < std::ssize(params); ++i) {
    if (uses.of(params[i]->result()).empty()) continue;
    const auto& column = table.columns.emplace_back(i, 0, !contains(varying, i));
    column.is_shared ? room -= bytes_of_entry(column) : row_bytes += bytes_of_entry(column);
  }
  table.rows = room / row_bytes;
  if (table.rows < 2) return std::nullopt;
  // The widest come first, so that all are aligned with no gaps between them.
  std::ranges::stable_sort(table.columns, std::greater(), bytes_of_entry);
  table.bytes = round_up(table.rows * int64_t{sizeof(int32_t)}, kAlignment);
  for (ArgumentTable::Column& column : table.columns) {
    column.offset = table.bytes;
    table.bytes += bytes_of_entry(column) * (column.is_shared ? 1 : table.rows);
  }
  table.bytes = round_up(table.bytes, kAlignment);
  return table;
}

Value* call(Builder& builder, const std::string& callee, Values operands, const Type& type,
            Attributes attributes = {}) {
  attributes.set("callee", callee);
  attributes.set("pure", 1);
  return builder.value(OpKind::Call, std::move(operands), type, std::move(attributes));
}

}  // namespace

void read_params_from_table(Function& function, GpuKernel& kernel) {
  if (kernel.persistent || !kernel.tensor_maps.empty()) return;
  kernel.table = lay_out(function);
  if (!kernel.table) return;
  const std::vector<Op*> params = function.params();
  const std::vector<Op*> block_indices = find_all(*function.body, [](const Op* op) {
    return op->is(OpKind::Call) && op->attributes.text("callee") == "block_index";
  });

  const Type i32 = Type::scalar(DType::I32);
  Builder top = Builder::at_start(*function.body);
  Value* table =
      top.value(OpKind::Param, {}, Type::pointer(DType::U8), {{"table", kernel.table->bytes}});
  const auto read = [&](const Type& type, int64_t offset, Value* row) {
    return call(top, type.kind == TypeKind::Pointer ? "table_pointer" : "table_value", {table, row},
                type, {{"of", std::string(name_of(type.dtype))}, {"immediates", Ints{offset}}});
  };
  Value* of_all = call(top, "block_index", {}, i32);
  Value* row =
      call(top, "table_row", {table, of_all}, i32, {{"immediates", Ints{kernel.table->rows}}});
  Value* block = top.sub(of_all, read(i32, 0, row));
  table->name = "table";
  row->name = "row";
  block->name = "block";
  std::vector<Value*> entries(params.size());
  for (const auto& [param, offset, is_shared] : kernel.table->columns) {
    entries[param] = read(params[param]->result()->type, offset, is_shared ? top.integer(0) : row);
  }
  for (Op* op : block_indices) replace_op(op, {block});
  for (size_t i = 0; i < params.size(); ++i) {
    entries[i] ? replace_op(params[i], {entries[i]}) : params[i]->erase();
  }
}

}  // namespace tile
