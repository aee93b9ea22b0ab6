#include "codegen/print/c_family/print.h"

#include <algorithm>
#include <sstream>
#include <unordered_map>
#include <utility>

#include "codegen/ir/names.h"
#include "codegen/ir/rewrite.h"
#include "codegen/print/c_family/expressions.h"

namespace tile {
namespace {

constexpr std::string_view kSourceMark = "// at ";

// Words of C++ and of its GPU dialects. Even Python's can be left of a name that is not ASCII.
constexpr std::string_view kKeywords =
    "alignas alignof and and_eq asm auto bitand bitor bool break case catch char char16_t "
    "char32_t char8_t class compl concept const const_cast consteval constexpr constinit continue "
    "decltype default delete do double dynamic_cast else enum explicit export extern false float "
    "for friend goto if inline int linux long main mutable namespace new noexcept not not_eq "
    "nullptr operator or or_eq private protected public register reinterpret_cast requires return "
    "short signed sizeof static static_assert static_cast struct switch template this "
    "thread_local throw true try typedef typeid typename typeof union unix unsigned using virtual "
    "void volatile wchar_t while xor xor_eq "
    "Piece Table TensorMap i8 i16 i64 u8 u16 u32 u64 f16 bf16 f8e4m3 f8e5m2 f8e4m3fnuz f8e5m2fnuz "
    "fabs fabsf fmod fmodf rint rintf";

// Compilers and their built-in headers define macros and keywords of their own, too many to list.
bool may_be_predefined(const std::string& name) {
  const bool is_in_capitals =
      name.size() > 2 && std::ranges::none_of(name, [](char c) { return c >= 'a' && c <= 'z'; });
  const bool is_reserved = name.starts_with('_') && (name[1] < 'a' || name[1] > 'z');
  return is_in_capitals || is_reserved || name.starts_with("cuda") || name.starts_with("hip");
}

// For a comment and for `#line`.
std::string harmless_file_name(const std::string& path) {
  std::string name = path.substr(path.rfind('/') + 1);
  const auto is_special = [](unsigned char c) {
    return c < ' ' || c > '~' || c == '"' || c == '\\' || c == '?';
  };
  std::ranges::replace_if(name, is_special, '_');
  return name;
}

bool is_literal(const Op* op) {
  return op && (op->is(OpKind::Constant) || op->attributes.has("literal"));
}

class Printer {
 public:
  Printer(const Function& function, Dialect dialect, std::string_view prelude)
      : function_(function), dialect_(dialect), uses_(*function.body) {
    std::istringstream keywords{std::string(kKeywords)};
    for (std::string word; keywords >> word;) names_.reserve(word);
    reserve_functions(prelude);
    reserve_macros(prelude);
    walk(*function.body, [&](const Op* op) {
      for (const Value* result : op->result_values()) reserve_if_predefined(result);
      if (op->is(OpKind::For)) reserve_if_predefined(op->blocks[0]->arguments[0].get());
      if (op->is(OpKind::Call)) names_.reserve(op->attributes.text("callee"));
      if (!has_trait(op->kind, kFloatOnly)) return;
      for (const char* suffix : {"", "f"}) names_.reserve(cat(name_of(op->kind), suffix));
    });
  }

  PrintedKernel run(std::string_view heading) {
    const std::string name = names_.fresh("tile_" + function_.name);
    const auto parameter = [&](const Op* op) {
      const std::string& own = names_.of(op->result());
      const int64_t table = op->attributes.integer("table", 0);
      if (table == 0 && !op->attributes.flag("tensor_map")) {
        return cat("\n    ", c_type(op->result()->type), " ", own);
      }
      fixed_[op->result()] = {"&" + own, CExpression::kPrefix};
      return cat("\n    BY_VALUE ", table > 0 ? cat("Table<", table, ">") : "TensorMap", " ", own);
    };
    line(cat(heading, " ", name, "(", join(function_.params(), ",", parameter), ") {"));
    print_block(*function_.body, {});
    line("}");
    return {name, out_};
  }

 private:
  // A value with one use, which is printed there.
  struct Deferred {
    const Value* value;
    CExpression expression;
    bool reads;
  };

  void reserve_if_predefined(const Value* value) {
    const std::string name = Names::identifier(value->name);
    if (may_be_predefined(name)) names_.reserve(name);
  }

  // The prelude's functions that a kernel may call are those that follow DEVICE and a type.
  void reserve_functions(std::string_view prelude) {
    for (size_t at = 0; (at = prelude.find("DEVICE ", at)) != std::string_view::npos;) {
      at = prelude.find('(', at);
      if (at == std::string_view::npos) break;
      size_t begin = at;
      while (is_word_letter(prelude[begin - 1])) --begin;
      names_.reserve(std::string(prelude.substr(begin, at - begin)));
    }
  }

  void reserve_macros(std::string_view prelude) {
    std::istringstream words{std::string(prelude)};
    for (std::string word; words >> word;) {
      if (word == "#define" && words >> word) names_.reserve(word.substr(0, word.find('(')));
    }
  }

  void line(const std::string& text) { out_ += cat(std::string(2 * depth_, ' '), text, "\n"); }

  void mark_source(const Location& location) {
    if (location.line == 0 || location.file >= std::ssize(function_.files)) return;
    const std::string mark =
        cat(kSourceMark, harmless_file_name(function_.files[location.file]), ":", location.line);
    if (std::exchange(last_mark_, mark) != mark) line(mark);
  }

  CExpression spell(const Op& op, const std::vector<CExpression>& operands) const {
    CExpression expression = c_expression(op, operands, dialect_);
    const bool is_value = !op.results.empty() && !op.attributes.has("literal");
    if (!is_value || !function_.attributes.flag("dtype_asserts")) return expression;
    return {cat("typed<", c_type(op.result()->type), ">(", expression.text, ")")};
  }

  // Sets `reads` if the text reads memory.
  CExpression use(const Value* value, bool* reads = nullptr) {
    if (is_literal(value->op)) return spell(*value->op, {});
    if (fixed_.contains(value)) return fixed_.at(value);
    const auto found = std::ranges::find(deferred_, value, &Deferred::value);
    if (found == deferred_.end()) return {names_.of(value)};
    CExpression expression = std::move(found->expression);
    if (reads) *reads |= found->reads;
    deferred_.erase(found);
    return expression;
  }

  std::vector<CExpression> use_all(const Values& values, bool* reads = nullptr) {
    return mapped(values, [&](const Value* value) { return use(value, reads); });
  }

  void declare(const Value* value, const std::string& initial) {
    line(cat(c_type(value->type), " ", names_.of(value), initial.empty() ? "" : " = ", initial,
             ";"));
  }

  // Memory must be read before the statement that may change it.
  void settle_reads() {
    for (const Deferred& deferred : deferred_) {
      if (deferred.reads) declare(deferred.value, deferred.expression.text);
    }
    std::erase_if(deferred_, [](const Deferred& deferred) { return deferred.reads; });
  }

  void statement(const std::string& text) {
    settle_reads();
    line(text);
  }

  // `targets` receive what the block yields.
  void print_block(const Block& block, const Values& targets) {
    ++depth_;
    for (const auto& op : block.ops) print_op(*op, targets);
    --depth_;
    for (const auto& op : block.ops) {
      for (const Value* result : op->result_values()) names_.release(result);
    }
  }

  void print_op(Op& op, const Values& targets) {
    if (op.is(OpKind::Param) || is_literal(&op)) return;
    if (!op.blocks.empty() || has_effect(&op)) mark_source(op.location);
    switch (op.kind) {
      case OpKind::Array: {
        const Value* array = op.result();
        const int64_t size = op.attributes.integer("size");
        return line(cat(size > 1 ? "alignas(16) " : "", c_type(array->dtype()), " ",
                        names_.of(array), "[", size, "];"));
      }
      case OpKind::Write: {
        const auto operands = use_all(op.operands);
        return statement(cat(operands[0].within(CExpression::kAtom), "[", operands[1].text,
                             "] = ", operands[2].text, ";"));
      }
      case OpKind::For: return print_for({&op});
      case OpKind::If: return print_if(op);
      case OpKind::Yield: return print_yield(op, targets);
      default: return print_computation(op);
    }
  }

  void print_computation(const Op& op) {
    bool reads = op.is(OpKind::Read);
    const CExpression expression = spell(op, use_all(op.operands, &reads));
    if (op.results.empty()) return statement(expression.text + ";");
    const Value* result = op.result();
    const Op* user = uses_.only(result);
    if (has_effect(&op)) {
      settle_reads();
    } else if (user && user->parent == op.parent && result->name.empty()) {
      deferred_.push_back({result, expression, reads});
      return;
    }
    declare(result, expression.text);
  }

  void print_for(ForOp loop) {
    const std::string begin = use(loop.begin()).text;
    // These are evaluated on every trip, so they may not be expressions that read memory.
    settle_reads();
    const std::string end = use(loop.end()).within(CExpression::kSum);
    const std::string step = use(loop.step()).text;
    for (size_t i = 0; i < loop.carried_count(); ++i) {
      declare(loop.op->result(i), use(loop.initial(i)).text);
      fixed_[loop.carried(i)] = {names_.of(loop.op->result(i))};
    }
    const int64_t unroll = loop.op->attributes.integer("unroll", 1);
    const bool whole = unroll > 1 && constant_int(loop.begin()) == 0 &&
                       constant_int(loop.end()) <= unroll * constant_int(loop.step()).value_or(0);
    const std::string pragma = whole         ? "UNROLL"
                               : unroll == 1 ? "NO_UNROLL"
                                             : cat("_Pragma(\"unroll ", unroll, "\")");
    const std::string index = names_.of(loop.index());
    line(cat(pragma, " for (", c_type(loop.index()->type), " ", index, " = ", begin, "; ",
             loop.is_while() ? names_.of(loop.op->result(0)) + " && " : "", index, " < ", end, "; ",
             index, " += ", step, ") {"));
    print_block(loop.op->body(), loop.op->result_values());
    line("}");
    names_.release(loop.index());
  }

  void print_if(const Op& op) {
    for (const Value* result : op.result_values()) declare(result, "");
    statement(cat("if (", use(op.operand(0)).text, ") {"));
    print_block(op.body(0), op.result_values());
    const auto does_nothing = [](const auto& inner) {
      return inner->is(OpKind::Constant) || (inner->is(OpKind::Yield) && inner->operands.empty());
    };
    if (!std::ranges::all_of(op.body(1).ops, does_nothing)) {
      line("} else {");
      print_block(op.body(1), op.result_values());
    }
    line("}");
  }

  // Carried values change all at once.
  void print_yield(const Op& op, const Values& targets) {
    std::vector<std::string> values;
    for (size_t i = 0; i < targets.size(); ++i) {
      values.push_back(use(op.operand(i)).text);
      if (targets.size() == 1 || !op.parent->parent->is(OpKind::For)) continue;
      const std::string next = names_.fresh("next_" + names_.of(targets[i]));
      line(cat(c_type(targets[i]->type), " ", next, " = ", values[i], ";"));
      values[i] = next;
    }
    for (size_t i = 0; i < targets.size(); ++i)
      line(cat(names_.of(targets[i]), " = ", values[i], ";"));
  }

  const Function& function_;
  Dialect dialect_;
  Uses uses_;
  Names names_{"t"};
  std::unordered_map<const Value*, CExpression> fixed_;
  std::vector<Deferred> deferred_;
  std::string out_;
  std::string last_mark_;
  size_t depth_ = 0;
};

}  // namespace

std::string with_line_directives(std::string_view source, std::string_view folder) {
  std::string marked;
  std::string directive;
  std::istringstream lines{std::string(source)};
  for (std::string line; std::getline(lines, line);) {
    const size_t mark = line.find(kSourceMark);
    if (mark == std::string::npos || mark != line.find_first_not_of(' ')) {
      marked += cat(directive, line, "\n");
      continue;
    }
    const size_t name = mark + kSourceMark.size();
    const size_t colon = line.rfind(':');
    const std::string file = line.substr(name, colon - name);
    directive = cat("#line ", line.substr(colon + 1), " \"", folder, file, "\"\n");
  }
  return marked;
}

// It begins a line, which the user's strings and file names never do.
bool has_user_assembly(std::string_view source) {
  constexpr std::string_view kCall = " USER_ASM(";
  for (size_t at = source.find(kCall); at != source.npos; at = source.find(kCall, at + 1)) {
    if (source.substr(0, source.find_last_not_of(' ', at) + 1).ends_with('\n')) return true;
  }
  return false;
}

PrintedKernel print_c_kernel(const Function& function, Dialect dialect, std::string_view heading,
                             std::string_view prelude) {
  return Printer(function, dialect, prelude).run(heading);
}

}  // namespace tile
