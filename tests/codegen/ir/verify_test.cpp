#include <map>
#include <type_traits>

#include "tests/codegen/ir_testing.h"

namespace tile {
namespace {

std::string kernel(std::string_view ops) { return cat("kernel @k {\n", ops, "\n}"); }

// The first line of the verifier's complaint, which does not quote the function; empty if none.
std::string complaint(const std::string& text) {
  try {
    parse_valid(text);
  } catch (const InternalError& error) {
    const std::string message = error.what();
    return message.substr(0, message.find('\n'));
  }
  return "";
}

using Refusals = std::vector<std::pair<const char*, const char*>>;

void expect_refusals(std::string_view before, const Refusals& refusals, const char* after = "") {
  for (const auto& [ops, reason] : refusals)
    EXPECT_THAT(complaint(kernel(cat(before, ops, after))), HasSubstr(reason)) << ops;
}

template <auto kSpell>
concept Compiles = requires { typename std::bool_constant<AttributeName(kSpell()).text.empty()>; };
constexpr const char* declared_name() { return "streams"; }
constexpr const char* misspelt_name() { return "steams"; }
static_assert(Compiles<declared_name> && !Compiles<misspelt_name>);

TEST(Verify, RefusesAttributesThatAreNotAsDeclared) {
  expect_refusals("%t = constant {value=1.0} : f32[4]\n",
                  {{"%a = param {algin=16} : ptr<f32>", "param (line 3): unknown attribute algin"},
                   {"%a = neg %t {natural=1} : f32[4]", "unknown attribute natural"},
                   {"%a = param {align=\"16\"} : ptr<f32>", "align has the wrong type"},
                   {"%a = param {anywhere=2} : ptr<f32>", "anywhere has the wrong type"},
                   {"%a = arrange %t {dims=0} : f32[4]", "dims has the wrong type"},
                   {"%a = mask %t, 2 {dim=0, fill=[0]} : f32[4]", "fill has the wrong type"},
                   {"%a = add %t, %t {rate=1} : f32[4]", "rate has the wrong type"},
                   {"assert bool(1) {message=1}", "message has the wrong type"},
                   {"%a = mask %t, 2 {dim=0} : f32[4]", "attribute fill is missing"},
                   {"%a = reduce %t {combine=\"sum\", dim=0} : f32", "unknown combine"}});
}

TEST(Verify, ChecksTheAttributesOfFunctionsAndAxes) {
  EXPECT_EQ(complaint("kernel @k {threads=128} {\n axis rows {slot=0}\n}"), "");
  EXPECT_THAT(complaint("kernel @k {fast=1} {\n}"), HasSubstr("unknown attribute fast"));
  EXPECT_THAT(complaint("kernel @k {threads=1.5} {\n}"), HasSubstr("threads has the wrong type"));
  EXPECT_THAT(complaint(kernel("axis rows {threads=1}")), HasSubstr("unknown attribute threads"));
  EXPECT_THAT(complaint(kernel("axis rows {of=1}")), HasSubstr("of has the wrong type"));
}

TEST(Verify, CountsOperandsResultsAndBlocks) {
  expect_refusals("", {{"%a = neg 1, 2 : i32", "wrong number of operands"},
                       {"neg 1", "wrong number of results"},
                       {"%a = barrier : i32", "wrong number of results"},
                       {"%a = neg 1 : i32 {\n}", "wrong number of blocks"},
                       {"roles {\n}", "wrong number of blocks"}});
}

TEST(Verify, KeepsAValueInsideItsBlockHoweverManyThereAre) {
  for (const int count : {1, 3000}) {
    std::string chain;
    for (int i = 0; i < count; ++i) chain += "%a = add %a, %n : i32\n";
    const std::string loop =
        cat("%n = param : i32\n %a = neg %n : i32\n", chain, "%outer = neg %a : i32\n",
            "for 0, %n, 1 { ^(%i: i32)\n", chain, "yield\n}\n");
    EXPECT_EQ(complaint(kernel(loop + "%b = add %outer, %n : i32")), "");
    EXPECT_THAT(complaint(kernel(loop + "%b = neg %a : i32")), HasSubstr("not defined before"));
    EXPECT_THAT(complaint(kernel(loop + "%b = neg %i : i32")), HasSubstr("not defined before"));
  }
}

TEST(Verify, KeepsTheLevelsApart) {
  EXPECT_EQ(complaint(kernel("%a = array {size=4} : ptr<f32>\n %b = iota : i32[4]")), "");
  expect_refusals(
      "", {{"axis rows {slot=0}\n barrier", "needs the config to be bound"},
           {"axis rows {slot=0}\n %a = array {size=4} : ptr<f32>", "needs the config to be bound"},
           {"guard 1, 1", "belongs to host code"},
           {"%a = array {size=4} : ptr<f32>\n barrier", "low ops stand among"},
           {"%p = param : ptr<f32>\n %x = tensor %p : tensor<f32>\n write %p, 0, f32(1.0)",
            "low ops stand among"}});
}

TEST(Verify, ChecksTheAxesThatLoopsName) {
  const char* axes = "axis m {slot=0}\n axis n {slot=1}\n %n = block_size {axis=1} : i32\n";
  const char* body = " { ^(%i: i32)\n yield\n}";
  EXPECT_EQ(complaint(kernel(cat(axes, "for 0, 8, %n {axis=1}", body))), "");
  expect_refusals(axes,
                  {{"for 0, 8, %n {axis=0}", "steps by another axis"},
                   {"for 0, 8, 4 {axis=2}", "no such axis"},
                   {"grid 4 {axes=[0,1]}", "one axis for each count"},
                   {"grid 4 {axes=[2]}", "no such axis"}},
                  body);
  EXPECT_THAT(complaint(kernel("%n = block_size {axis=0} : i32")), HasSubstr("no such axis"));
}

constexpr const char* kRing = R"(
  %p = param : ptr<f16>
  %n = param : i32
  %c = param : bool
  %x = tensor %p, 64, 1 : tensor<f16>
  %r = ring {inner=0} : ring<f16[8]>
  %t = constant {value=0.0} : f16[8]
)";

TEST(Verify, ChecksTheTypesOfScheduledOps) {
  expect_refusals(kRing, {{"%a = block_count : f32", "integer scalar"},
                          {"%a = ring {inner=0} : f16[8]", "gives a ring"},
                          {"fill %x, %t, 0, 8, %c {dims=[0]}", "needs a ring"},
                          {"fill %x, %r, 0, 8 {dims=[0]}", "needs a test"},
                          {"fill %x, %r, 0, %c {dims=[0]}", "not an integer scalar"},
                          {"tma_store {dims=[0]}", "needs a test"},
                          {"%a = take %r : f16[8]", "wrong kind"},
                          {"%a = take %r : shared<f16[4]>", "the tile changes"},
                          {"release %t", "needs a ring"},
                          {"%a = stage %t : shared<f32[8]>", "the tile changes"},
                          {"%a = wgmma %t, %t, %t : f16[8]", "wrong ranks"},
                          {"%a = await %t {leave=0} : f16[8]", "wrong kind"},
                          {"%a = await {leave=0} : f16[8]", "one result for each operand"},
                          {"%a = defer %t : f16[8]", "wrong kind"},
                          {"%a = exchange %t {combine=\"add\"} : f16[8,2]", "keeps its type"},
                          {"%a = exchange %t : f16[4,2]", "one more dimension"},
                          {"%a = scan %t {combine=\"add\", dim=1} : f16[8]", "dim is out of range"},
                          {"%a = pin %t : f32[8]", "the type changes"},
                          {"%a = convert %r : f16[8]", "wrong kind"}});
}

TEST(Verify, ChecksTheTypesOfLowOps) {
  expect_refusals(
      "%p = array {size=8} : ptr<f32>\n %v = splat f32(1.0) : f32[4]\n %i = iota : i32[4]\n",
      {{"%a = array {size=8} : f32", "gives a pointer"},
       {"%a = offset %p, 1 : ptr<i32>", "the type changes"},
       {"%a = read %p, 0 : i32", "pointer of its dtype"},
       {"%a = read %p, %i : f32[4]", "bad index"},
       {"%a = read %p, 0, bool(1) : f32[4]", "bad mask"},
       {"write %p, 0, %v, 1, 2", "wrong number of operands"},
       {"write %v, 0, %v", "pointer of its dtype"},
       {"%a = read_each %p, 0, %i : f32[4]", "bad index"},
       {"write_each %p, %i, %v, %i", "bad mask"},
       {"%a = update %p, 0 : f32 {\n yield f32(1.0)\n}", "needs the old contents"},
       {"%a, %b = call {callee=\"f\"} : i32, i32", "wrong number of results"},
       {"%a = splat 1 : f32[4]", "of one dtype"},
       {"%a = extract %v, %i : f32", "bad lane"},
       {"%a = insert %v, 0, f32(1.0) : f32[8]", "bad lane or result"},
       {"%a = shuffle %v, %v {lanes=[8]} : f32[1]", "bad lanes"},
       {"%a = shuffle %v, %v {lanes=[0,7]} : f32[4]", "wrong result type"}});
}

// Spells out F, T and R as a fill, a take and a release of kRing's ring, and P as a release of the
// previous tile. N, 3 and 4 open loops of so many trips, and C a branch; `|` turns to its other
// side. `[` opens the consumers and `/` the producer. `)` closes a loop or a branch.
std::string ring_kernel(std::string_view program) {
  static const std::map<char, const char*> spellings = {
      {'F', "fill %x, %r, 0, 8, %c {dims=[0]}"},
      {'T', "%s = take %r : shared<f16[8]>"},
      {'R', "release %r"},
      {'P', "release %r {previous=1}"},
      {'N', "%end = add %n, 1 : i32\n for 0, %end, 1 { ^(%i: i32)"},
      {'3', "for 0, 3, 1 { ^(%i: i32)"},
      {'4', "for 0, 8, 2 { ^(%i: i32)"},
      {'C', "if %c {"},
      {'|', "yield\n} {"},
      {')', "yield\n}"},
      {'[', "roles {"},
      {'/', "} {"},
      {']', "}"}};
  return kernel(kRing + join(program, "\n", [](char letter) { return spellings.at(letter); }));
}

TEST(Verify, AcceptsBalancedRings) {
  for (const char* program :
       {"FT", "FTR", "NFTR)", "FCTR|TR)", "[NTR)/NF)]", "[NTCP|))CR|)/NF)]", "[3TR)TR/4F)]"}) {
    EXPECT_EQ(complaint(ring_kernel(program)), "") << program;
  }
}

TEST(Verify, RefusesUnbalancedRings) {
  for (const auto& [program, reason] : Refusals{{"F", "never taken"},
                                                {"TF", "taken before it is filled"},
                                                {"FRT", "released before it is taken"},
                                                {"FTFTR", "never released"},
                                                {"FNT)", "a trip of a loop"},
                                                {"NFT)R", "a trip of a loop"},
                                                {"FCT|)", "the sides of a branch"},
                                                {"FTCR|)", "the sides of a branch"},
                                                {"[NTCP|))/NF)]", "never released"},
                                                {"[FTR/]", "only the producer fills"},
                                                {"[/FT]", "only the producer fills"},
                                                {"[NTR)/]", "but not both"},
                                                {"[/NF)]", "but not both"},
                                                {"[NTR)/NFF)]", "more or fewer"},
                                                {"[NTR)TR/NF)]", "more or fewer"},
                                                {"[3TR)/4F)]", "more or fewer"}}) {
    EXPECT_THAT(complaint(ring_kernel(program)), HasSubstr(reason)) << program;
  }
}

}  // namespace
}  // namespace tile
