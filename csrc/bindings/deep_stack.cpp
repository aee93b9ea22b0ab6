#include "csrc/bindings/deep_stack.h"

#include <pthread.h>

#include <future>

namespace tile {
namespace {

constexpr size_t kBytesPerOp = size_t{4} << 10;
constexpr size_t kUsualBytes = size_t{8} << 20;

}  // namespace

size_t count_ops(const Function& function) {
  size_t count = 0;
  walk(*function.body, [&](const Op* /*op*/) { ++count; });
  return count;
}

void with_stack_for(size_t ops, const std::function<void()>& work) {
  if (ops * kBytesPerOp < kUsualBytes / 2) return work();
  using Task = std::packaged_task<void()>;
  Task task(work);
  std::future<void> outcome = task.get_future();
  const auto run = [](void* context) -> void* {
    (*static_cast<Task*>(context))();
    return nullptr;
  };
  pthread_attr_t attributes;
  pthread_attr_init(&attributes);
  pthread_attr_setstacksize(&attributes, kUsualBytes + ops * kBytesPerOp);
  pthread_t thread{};
  const int status = pthread_create(&thread, &attributes, run, &task);
  pthread_attr_destroy(&attributes);
  if (status != 0) {
    throw Unsupported(cat("There is not enough memory to compile ", ops,
                          " operations. Unroll fewer loops: use range for hl.static_range."));
  }
  pthread_join(thread, nullptr);
  outcome.get();
}

void with_stack_for(const Program& program, const std::function<void()>& work) {
  size_t ops = 0;
  for (const Function& kernel : program.kernels) ops += count_ops(kernel);
  with_stack_for(ops, work);
}

}  // namespace tile
