// A ring is filled ahead of its readers, so its tensor must never change, and its place must follow
// from scalars, and from vectors of indices if it gathers rows. Which threads fill it, and how many
// slots it has, later passes decide.
#pragma once

#include <unordered_map>

#include "codegen/analysis/dependence.h"
#include "codegen/analysis/effects.h"
#include "codegen/gpu/schedule/memory/row_gathers.h"
#include "codegen/machine/target.h"

namespace tile {

class RingMaker {
 public:
  RingMaker(Function& function, const Target& target);

  bool has_producer() const { return has_producer_; }
  // Whether the value is a load or a gather that can fill a ring, which must be contiguous along
  // `inner` unless that is -1.
  bool can_fill(const Value* value, int64_t inner = -1);
  // Gives the access's tile in shared memory.
  Value* fill_and_take(Op* access, bool streams);
  // Lets the producer check it, if its fills may depend on that.
  void share_assertion(Op* assertion);
  // Whether the producer needs this vector, and so must load it for itself.
  bool is_the_producers(const Value* loaded) const { return producers_loads_.contains(loaded); }

 private:
  bool producer_can_compute(const Value* value) const;
  bool follows_exchange(Op* later) const;
  bool producer_can_run(Op* op, Value* offsets = nullptr) const;
  const std::optional<RowGather>& rows_of(Op* access);
  const char* obstacle(Op* access, int64_t inner);

  Function& function_;
  const Target& target_;
  Effects effects_;  // Making a ring changes no write.
  bool has_producer_;
  std::unordered_map<const Op*, std::optional<RowGather>> rows_;
  ValueSet producers_loads_;
};

}  // namespace tile
