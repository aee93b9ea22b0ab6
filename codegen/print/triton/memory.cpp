// Loads, stores and atomics.
#include <algorithm>
#include <array>

#include "codegen/print/triton/printer.h"

namespace tile {
namespace {

// A box as a block of its tensor.
struct BlockView {
  Values sizes;
  Values strides;
  Values origins;
  Ints shape;  // With a 1 for each dimension that the box does not run along.
  Ints order;  // For each of the others, the dimension of the box.

  explicit BlockView(BoxAccess box) {
    for (const int64_t dim : box.op->attributes.ints("block_dims")) {
      const int64_t along = box.dim_along(dim);
      sizes.push_back(along < box.rank() ? box.count(along) : box.tensor().size(dim));
      strides.push_back(box.tensor().stride(dim));
      origins.push_back(box.origin(dim));
      shape.push_back(along < box.rank() ? box.value()->type.size(along) : 1);
      if (along < box.rank()) order.push_back(along);
    }
  }
};

// Whether tl.atomic_* does what PyTorch would. Its min and max of floats let a number win over NaN.
bool has_own_atomic(const std::string& combine, DType dtype) {
  if (is_float(dtype) && combine == "add") return true;
  return bytes_of(dtype) >= 4 && (is_int(dtype) || combine == "xchg");
}

}  // namespace

PyExpression TritonPrinter::pointers(IndexedAccess access) {
  const TensorOp tensor = access.tensor();
  const Ints shape = shape_of(access.value());
  Ints held(shape.size(), 1);
  // What all lanes share is added first, and once.
  std::array<std::optional<PyExpression>, 2> sums;
  for (int dim = 0; dim < tensor.rank(); ++dim) {
    const Value* index = access.index(dim);
    const Value* stride = tensor.stride(dim);
    if (constant_int(index) == 0 || constant_int(stride) == 0) continue;
    PyExpression term = use(index);
    if (index->dtype() != DType::I64 && index->dtype() != tensor.offset_dtype()) {
      term = call("tl.cast", {term, type_of(tensor.offset_dtype())});
    }
    if (constant_int(stride) != 1) term = infix(term, "*", use_weakly(stride));
    const Ints own = held_shape(index);
    for (size_t i = 0; i < own.size(); ++i) held[i] = std::max(held[i], own[i]);
    auto& sum = sums.at(own.empty() ? 0 : 1);
    sum = sum ? infix(*sum, "+", term) : term;
  }
  PyExpression place = use(tensor.pointer());
  for (const auto& sum : sums) place = sum ? infix(place, "+", *sum) : place;
  return shape.empty() || (sums[1] && held == shape) ? place : broadcast(place, shape);
}

PyExpression TritonPrinter::move_lanes(IndexedAccess access) {
  const bool is_load = access.op->is(OpKind::Gather);
  PyExpressions arguments{pointers(access)};
  if (!is_load) arguments.push_back(use(access.value()));
  if (constant_int(access.mask()) != 1) {
    const DType dtype = access.tensor().dtype();
    arguments.push_back({"mask=" + use(access.mask()).text});
    if (is_load)
      arguments.push_back({is_float(dtype) && !is_emulated(dtype) ? "other=0.0" : "other=0"});
  }
  if (const Attributes& hints = access.op->attributes; hints.has("eviction")) {
    arguments.push_back({"eviction_policy=" + quoted(hints.text("eviction")).text});
  }
  return call(is_load ? "tl.load" : "tl.store", arguments);
}

PyExpression TritonPrinter::atomic(IndexedAccess access) {
  const DType dtype = access.tensor().dtype();
  const std::string& combine = access.op->attributes.text("combine");
  const PyExpression order = quoted(access.op->attributes.text("order"));
  if (bytes_of(dtype) == 1) throw Unsupported("Triton has no 8-bit atomics.", access.op->location);
  const Ints shape = shape_of(access.value());
  const auto whole = [&](const Value* value) {
    return held_shape(value) == shape ? use(value) : broadcast(use(value), shape);
  };
  PyExpressions in{pointers(access), whole(access.value()), whole(access.mask())};
  if (!access.expected() && has_own_atomic(combine, dtype)) {
    if (constant_int(access.mask()) == 1) in.pop_back();
    in.push_back({"sem=" + order.text});
    PyExpression old = call("tl.atomic_" + combine, in);
    if (constant_int(access.mask()) == 1 || uses_.of(access.op->result()).empty()) return old;
    return call("tl.where", {in[2], old, constant({}, dtype)});
  }
  in.push_back(access.expected() ? whole(access.expected())
                                 : PyExpression{combiner(combine, dtype)});
  in.insert(in.end(), {{cat("tl.int", 8 * bytes_of(dtype))}, order});
  return helper(access.expected() ? "_atomic_cas" : "_atomic", in);
}

const TritonPrinter::Descriptor& TritonPrinter::descriptor_for(BoxAccess box) {
  const BlockView block(box);
  const Value* pointer = box.tensor().pointer();
  const PyExpression made =
      helper("_descriptor", {argument(pointer), host_tuple(block.sizes), host_tuple(block.strides),
                             py_tuple(block.shape)});
  const auto known = std::ranges::find(descriptors_, made.text, &Descriptor::source);
  if (known != descriptors_.end()) return *known;
  return descriptors_.emplace_back(fresh_name(name_of(pointer) + "_blocks"), made.text);
}

PyExpression TritonPrinter::move_block(BoxAccess box) {
  const BlockView block(box);
  const auto listed = [&](const Values& values, bool narrows) {
    return PyExpression{cat("[",
                            join(values, ", ",
                                 [&](const Value* value) {
                                   const bool is_wide = narrows && value->dtype() != DType::I32 &&
                                                        !constant_int(value);
                                   return is_wide ? call("tl.cast", {use(value), {"tl.int32"}}).text
                                                  : use_weakly(value).text;
                                 }),
                            "]")};
  };
  const bool is_load = box.op->is(OpKind::Load);
  const bool is_permuted = !std::ranges::is_sorted(block.order);
  const bool has_units = block.order.size() < block.shape.size();
  PyExpressions in{listed(block.origins, true)};
  if (!is_load) {
    PyExpression value = use_whole(box.value());
    if (is_permuted) value = permute(value, block.order);
    in.push_back(has_units ? reshape(value, block.shape) : value);
  }
  std::string owner = "tl";
  if (config_.indexing == static_cast<int64_t>(Indexing::Descriptor)) {
    owner = descriptor_for(box).name;
  } else {
    const int64_t rank = std::ssize(block.shape);
    in[0] = call("tl.make_block_ptr", {use(box.tensor().pointer()), listed(block.sizes, false),
                                       listed(block.strides, false), in[0], py_tuple(block.shape),
                                       py_tuple(descending(rank))});
    in.push_back({"boundary_check=" + py_tuple(ascending(rank)).text});
    if (is_load) in.push_back({"padding_option=\"zero\""});
  }
  PyExpression moved = method({owner}, is_load ? "load" : "store", in);
  if (!is_load) return moved;
  Ints shape;
  Ints back(block.order.size());
  for (const int64_t dim : block.order) {
    back[dim] = std::ssize(shape);
    shape.push_back(box.value()->type.size(dim));
  }
  if (has_units) moved = reshape(moved, shape);
  return is_permuted ? permute(moved, back) : moved;
}

}  // namespace tile
