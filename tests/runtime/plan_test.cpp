// Replays a plan with no Python in the process.
#include <gmock/gmock.h>

#include "codegen/ir/text.h"
#include "csrc/runtime/make_plan.h"
#include "csrc/runtime/plan_table.h"

namespace tile {
namespace {

// out[i] = x[i] * gain
struct Scale : Executable {
  void launch(std::span<const Scalar> arguments) const override {
    const auto* x = std::bit_cast<const float*>(arguments[0]);
    auto* out = std::bit_cast<float*>(arguments[1]);
    for (int64_t i = 0; i < arguments[2].as_int(); ++i) {
      out[i] = x[i] * static_cast<float>(arguments[3].as_float());
    }
  }
};

// For a vector of at least 2 floats and a gain, returns x[1:] * gain.
std::shared_ptr<Plan> scale_tail(int tag) {
  const Program program = parse_program(R"(program @scale_tail {
    %x, %address, %n, %stride = tensor_argument {alias=0, device="cpu", dtype="float32", hints=[0,3,1]} : tensor<f32>, i64, i64, i64
    %gain = number_argument {value=2.0} : f64
    %rest = sub %n, i64(1) : i64
    %any = lt i64(0), %rest : bool
    guard %any, bool(1)
    %tail = view %x, %stride, %rest, %stride {dtype="float32"} : tensor<f32>
    %out = allocate %rest, i64(1) {alias=1, device="cpu", dtype="float32"} : tensor<f32>
    launch %tail, %out, %rest, %gain {kernel=0}
    return %out
  })");
  const std::shared_ptr<const Executable> scale = std::make_shared<Scale>();
  auto plan = std::make_shared<Plan>(make_plan(program, {&scale, 1}));
  plan->tag = tag;
  return plan;
}

OwnedTensor tensor_of(std::vector<float>& values) {
  const int64_t size = std::ssize(values);
  const int64_t stride = 1;
  AtenTensorHandle tensor = nullptr;
  check_torch(aoti_torch_create_tensor_from_blob(values.data(), 1, &size, &stride, 0,
                                                 aoti_torch_dtype_float32(),
                                                 aoti_torch_device_type_cpu(), -1, &tensor),
              "make a tensor");
  return OwnedTensor(tensor);
}

class Plans : public testing::Test {
 protected:
  // Nothing if no plan fits.
  std::optional<std::vector<float>> call(std::vector<float> values, double gain) {
    const OwnedTensor x = tensor_of(values);
    Invocation invocation;
    invocation.add_tensor(x.get());
    invocation.add_number(Scalar::of_float(gain));
    const auto plan = table->match(invocation);
    if (!plan) return std::nullopt;
    const auto results = invocation.replay(*plan);
    void* data = nullptr;
    int64_t count = 0;
    aoti_torch_get_data_ptr(results.at(0).get(), &data);
    aoti_torch_get_numel(results.at(0).get(), &count);
    return std::vector(static_cast<float*>(data), static_cast<float*>(data) + count);
  }

  std::shared_ptr<LastPlan> last = std::make_shared<LastPlan>();
  std::shared_ptr<PlanTable> table = PlanTable::create({true, false}, last);
};

TEST_F(Plans, OnePlanServesEverySizeThatPassesItsGuards) {
  table->add(scale_tail(7));
  EXPECT_EQ(call({1, 2, 3}, 2), (std::vector<float>{4, 6}));
  EXPECT_EQ(call({1, 2, 3, 4}, -1), (std::vector<float>{-2, -3, -4}));
  EXPECT_EQ(last->tag, 7);
  EXPECT_EQ(call({1}, 2), std::nullopt);
}

TEST_F(Plans, APlanForAnotherDtypeIsPassedOver) {
  const auto for_halves = scale_tail(8);
  for_halves->input_guards[1].value = {aoti_torch_dtype_float16()};
  table->add(scale_tail(7));
  table->add(for_halves);
  EXPECT_EQ(call({1, 2}, 3), (std::vector<float>{6}));
  EXPECT_EQ(last->tag, 7);
}

TEST_F(Plans, ATableIsFoundOnlyWhileItLives) {
  const int64_t number = table->number();
  EXPECT_EQ(PlanTable::find(number), table);
  table.reset();
  EXPECT_EQ(PlanTable::find(number), nullptr);
}

}  // namespace
}  // namespace tile
