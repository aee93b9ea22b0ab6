// What some ops do to memory, buffer by buffer. A buffer is a pointer param. Buffers with the same
// {alias} number may share memory, so a question about a tensor's memory covers all of them.
#pragma once

#include <vector>

#include "codegen/ir/access.h"

namespace tile {

// Whether the op is an atomic that acquires or releases.
bool is_ordered_atomic(const Op* op);

// It describes the ops as they stood when they were added. An atomic both reads and writes.
class Effects {
 public:
  Effects() = default;
  explicit Effects(const Block& block);
  explicit Effects(Op* op) { add(op); }

  // With the ops inside it.
  void add(Op* op);

  // Whether any access goes through this very param.
  bool reads(const Op* param) const { return uses(param, kReads); }
  bool writes(const Op* param) const { return uses(param, kWrites); }

  // The accesses with one of these traits, in order: all, or those that may touch a tensor's
  // memory.
  std::vector<Op*> accesses(unsigned traits = kReads | kWrites) const;
  std::vector<Op*> accesses_to(TensorOp tensor, unsigned traits = kReads | kWrites) const;
  std::vector<Op*> atomics() const;

  bool may_write(TensorOp tensor) const { return !accesses_to(tensor, kWrites).empty(); }

  // Whether an atomic orders the accesses to the tensor: an acquire may be waiting for another
  // kernel to write it, and a release may publish it. An atomic names no buffers, and so orders
  // all.
  bool orders(TensorOp /*tensor*/) const { return has_ordered_atomic_; }

  // Whether the tensor holds the same for as long as these ops run.
  bool never_changes(TensorOp tensor) const { return !may_write(tensor) && !orders(tensor); }

  // Whether these ops may write memory that the others touch.
  bool overwrites(const Effects& other) const;

 private:
  struct Access {
    Op* op;
    const Op* buffer;
    int64_t alias;
    OpKind kind;
  };

  bool uses(const Op* param, unsigned traits) const;

  std::vector<Access> accesses_;
  bool has_ordered_atomic_ = false;
};

}  // namespace tile
