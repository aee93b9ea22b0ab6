// Carried values that keep what came with the best candidate so far, as a running argmax does:
//
//   wins = best < t;   whose' = select(wins, i, whose);   best' = max(best, t)
//
// `best'` may also be such a select, and the comparison may go the other way or allow a tie.
#include <algorithm>
#include <span>

#include "codegen/analysis/accumulation.h"
#include "codegen/analysis/dependence.h"

namespace tile {
namespace {

using enum OpKind;

class ContestFinder {
 public:
  ContestFinder(ForOp loop, size_t best, const Uses& uses, std::vector<Accumulator> found)
      : loop_(loop), best_(best), uses_(uses), found_(std::move(found)) {}

  std::optional<std::vector<Accumulator>> run() {
    Value* old = loop_.carried(best_);
    Op* update = loop_.yielded(best_)->op;
    if (!update || !update->is(Min, Max, Select) || !contains(update->operands, old)) return {};
    Value* candidate = update->operand(update->is(Select) || update->operand(0) == old ? 1 : 0);
    std::vector<Op*> tests;
    for (Op* user : uses_.of(old)) {
      if (user != update) tests.push_back(user);
    }
    if (tests.empty() || candidate == old || candidate->type != old->type) return {};
    const Op* first = tests[0];
    const OpKind combine = first->operand(0) == old ? Max : Min;
    const size_t side = combine == Max ? 1 : 0;
    const auto is_contest = [&](const Op* test) {
      // The new maximum is above the old one just when the candidate is.
      const bool sees_update =
          test->is(Lt) && update->is(combine) && contains(test->operands, update->result());
      return test->is(Lt, Le) && test->kind == first->kind && test->parent == update->parent &&
             test->operand(1 - side) == old &&
             (are_alike(test->operand(side), candidate) || sees_update) &&
             note_prizes(test->result(), ascending(old->type.rank()));
    };
    const auto is_own = [&](Op* user) { return user->is(Yield) || contains(tests, user); };
    const std::vector<Op*>& users = uses_.of(update->result());
    if (!std::ranges::all_of(tests, is_contest) || !std::ranges::all_of(users, is_own) ||
        std::ranges::count(loop_.op->body().last()->operands, update->result()) != 1 ||
        !(update->is(combine) || found_[best_].best == best_)) {
      return {};
    }
    found_[best_].combine = combine;
    found_[best_].contest = {tests[0], candidate};
    return found_;
  }

 private:
  // Whether all that looks at the test is a carried value that takes something new where it holds.
  bool note_prizes(const Value* wins, const Ints& dims) {
    return std::ranges::all_of(uses_.of(wins), [&](Op* user) {
      if (user->is(Arrange)) {
        const auto source = [&](int64_t dim) { return dim < 0 ? -1 : dims[dim]; };
        return note_prizes(user->result(), mapped(user->attributes.ints("dims"), source));
      }
      if (!user->is(Select) || user->operand(0) != wins ||
          contains(std::span(user->operands).subspan(1), wins))
        return false;
      const Value* kept = user->operand(2);
      const size_t i = kept->index() - 1;
      if (kept->owner != &loop_.op->body() || kept == loop_.index() ||
          loop_.yielded(i) != user->result() || !uses_.only(user->result()) ||
          (i != best_ && uses_.only(kept) != user)) {
        return false;
      }
      found_[i].best = best_;
      found_[i].best_dims = dims;
      found_[i].best_dims.resize(kept->type.rank(), -1);
      return true;
    });
  }

  ForOp loop_;
  size_t best_;
  const Uses& uses_;
  std::vector<Accumulator> found_;
};

}  // namespace

void note_contests(ForOp loop, const Uses& uses, std::vector<Accumulator>& found) {
  for (size_t i = 0; i < found.size(); ++i) {
    if (auto with = ContestFinder(loop, i, uses, found).run()) found = std::move(*with);
  }
}

}  // namespace tile
