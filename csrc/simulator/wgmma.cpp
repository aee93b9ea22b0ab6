#include "csrc/simulator/wgmma.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cstring>

#include "csrc/simulator/fault.h"
#include "csrc/simulator/mma_operands.h"

namespace tile::sim {
namespace {

constexpr int kMaxN = 256;
constexpr int kMaxDepth = 32;
constexpr int64_t kABytes = 16;
// A signalling NaN: any arithmetic on it changes it.
constexpr uint32_t kPoison = 0x7FA0DEAD;

void check_form(const WgmmaCall& call) {
  if (call.n < 8 || call.n > kMaxN || call.n % 8 != 0) fault("runs a wgmma with N = ", call.n);
  if (call.input == MmaInput::E4M3FNUZ || call.input == MmaInput::E5M2FNUZ) {
    fault("runs a wgmma of ", name_of(call.input));
  }
  if (call.input == MmaInput::I8 && call.n > 24 && call.n % 16 != 0)
    fault("runs a wgmma of integers with N = ", call.n);
  if (element_bytes(call.input) != 2 && (call.transpose_a || call.transpose_b)) {
    fault("runs a wgmma that transposes an operand of ", name_of(call.input));
  }
  if (call.a_registers != nullptr && call.transpose_a) {
    fault("runs a wgmma that transposes an A in registers");
  }
}

}  // namespace

WgmmaQueue::WgmmaQueue(Scheduler& scheduler, Team& warpgroup, SharedMemory& shared)
    : scheduler_(scheduler), warpgroup_(warpgroup), shared_(shared), members_(kWarpgroupSize) {}

std::byte* WgmmaQueue::registers(int rank, int64_t depth) const {
  return scheduler_.stack_of(warpgroup_.first() + rank + 1) - depth;
}

int64_t WgmmaQueue::depth_of_registers(const void* start, int64_t bytes) const {
  const int64_t depth = registers(warpgroup_.rank(), 0) - static_cast<const std::byte*>(start);
  if (depth < bytes || depth > static_cast<int64_t>(kStackBytes)) {
    fault("gives wgmma registers that are not a local array");
  }
  return depth;
}

void WgmmaQueue::fence() {
  const auto* here = static_cast<const std::byte*>(__builtin_frame_address(0));
  const std::byte* top = registers(warpgroup_.rank(), 0);
  expose_stack(here, top - here);
  members_[warpgroup_.rank()].stack_at_fence.assign(here, top);
}

void WgmmaQueue::check_fenced(int64_t depth, int64_t bytes, const char* what) const {
  const std::vector<std::byte>& before = members_[warpgroup_.rank()].stack_at_fence;
  if (depth > std::ssize(before) || std::memcmp(&before[before.size() - depth],
                                                registers(warpgroup_.rank(), depth), bytes) != 0) {
    fault("runs a wgmma with no wgmma_fence since it wrote ", what);
  }
}

void WgmmaQueue::issue(const WgmmaCall& call) {
  check_form(call);
  if (warpgroup_.alive() != kWarpgroupSize) fault("runs a wgmma in an incomplete warpgroup");
  Member& member = members_[warpgroup_.rank()];
  if (member.stack_at_fence.empty()) fault("runs a wgmma with no wgmma_fence before it");
  const bool a_in_registers = call.a_registers != nullptr;
  const Instruction instruction{
      .input = call.input,
      .n = call.n,
      .transpose_a = call.transpose_a,
      .transpose_b = call.transpose_b,
      .accumulate = call.accumulate,
      .d_depth = depth_of_registers(call.d, int64_t{call.n} * 2),
      .a_depth = a_in_registers ? depth_of_registers(call.a_registers, kABytes) : 0,
      .a = call.a,
      .b = call.b,
      .group = member.committed};
  if (member.issued == pending_.size()) enqueue(instruction);
  const Pending& pending = pending_[member.issued++];
  if (pending.instruction != instruction) {
    fault("diverges: its wgmma differs from that of the others in its warpgroup");
  }
  if (a_in_registers) check_fenced(instruction.a_depth, kABytes, "the A registers");
  if (pending.starts_chain) take_accumulator(pending);
}

void WgmmaQueue::enqueue(const Instruction& next) {
  if (next.a_depth == 0) check_operand(next.a, next.input, next.transpose_a, kWgmmaRows);
  check_operand(next.b, next.input, next.transpose_b, next.n);
  for (const Pending& earlier : pending_) {
    const Instruction& other = earlier.instruction;
    if (other.d_depth == next.d_depth && other.n == next.n) {
      pending_.push_back({next, earlier.sums, false});
      return;
    }
    if (other.d_depth - other.d_bytes() < next.d_depth &&
        next.d_depth - next.d_bytes() < other.d_depth) {
      fault("runs a wgmma whose accumulator overlaps that of a pending one of another shape");
    }
  }
  pending_.push_back({next, std::make_shared<std::vector<float>>(kWgmmaRows * next.n), true});
}

void WgmmaQueue::check_operand(uint64_t descriptor, MmaInput input, bool is_mn_major,
                               int extent) const {
  const SharedOperand operand(descriptor, input, is_mn_major, extent);
  operand.for_each_chunk([&](int64_t address, int /*mn*/, int /*k*/) {
    const int64_t offset = address - SharedMemory::kFirstAddress;
    shared_.check(offset, 16, 16, "starts a wgmma that reads");
    shared_.check_fenced(offset, 16, "a wgmma");
  });
}

void WgmmaQueue::take_accumulator(const Pending& pending) {
  const Instruction& instruction = pending.instruction;
  if (instruction.accumulate) {
    check_fenced(instruction.d_depth, instruction.d_bytes(), "the accumulator");
  }
  const int rank = warpgroup_.rank();
  std::byte* d = registers(rank, instruction.d_depth);
  for (int i = 0; i < instruction.n / 2; ++i, d += sizeof(float)) {
    const auto [row, column] = accumulator_position(rank, i);
    std::memcpy(&(*pending.sums)[row * instruction.n + column], d, sizeof(float));
    std::memcpy(d, &kPoison, sizeof(float));
  }
}

void WgmmaQueue::return_accumulator(const Pending& pending) {
  const Instruction& instruction = pending.instruction;
  for (int rank = 0; rank < kWarpgroupSize; ++rank) {
    std::byte* const d = registers(rank, instruction.d_depth);
    for (int i = 0; i < instruction.n / 2; ++i) {
      std::byte* element = d + i * sizeof(float);
      if (std::memcmp(element, &kPoison, sizeof(float)) != 0) {
        fault("finds that the accumulator was written while a wgmma on it was pending");
      }
      const auto [row, column] = accumulator_position(rank, i);
      std::memcpy(element, &(*pending.sums)[row * instruction.n + column], sizeof(float));
    }
    // What a wgmma writes needs no fence.
    std::vector<std::byte>& before = members_[rank].stack_at_fence;
    if (instruction.d_depth <= std::ssize(before)) {
      std::memcpy(&before[before.size() - instruction.d_depth], d, instruction.d_bytes());
    }
  }
}

void WgmmaQueue::read_operand(uint64_t descriptor, MmaInput input, bool is_mn_major, int extent,
                              float* to) {
  const int count = 16 / element_bytes(input);
  const int stride = is_mn_major ? 1 : extent;
  const SharedOperand operand(descriptor, input, is_mn_major, extent);
  std::array<float, 16> chunk;
  operand.for_each_chunk([&](int64_t address, int mn, int k) {
    widen(input, shared_.at(address - SharedMemory::kFirstAddress), count, chunk.data());
    for (int i = 0; i < count; ++i) to[k * extent + mn + i * stride] = chunk[i];
  });
}

void WgmmaQueue::read_a_registers(const Instruction& instruction, float* to) const {
  const int count = static_cast<int>(kABytes) / element_bytes(instruction.input);
  std::array<float, kABytes> elements;
  for (int rank = 0; rank < kWarpgroupSize; ++rank) {
    widen(instruction.input, registers(rank, instruction.a_depth), count, elements.data());
    for (int i = 0; i < count; ++i) {
      const auto [row, k] = a_position(instruction.input, rank, i);
      to[k * kWgmmaRows + row] = elements[i];
    }
  }
}

void WgmmaQueue::finish_oldest() {
  const Pending& oldest = pending_.front();
  const Instruction& instruction = oldest.instruction;
  std::array<float, size_t{kMaxDepth} * kWgmmaRows> a;
  std::array<float, size_t{kMaxDepth} * kMaxN> b;
  if (instruction.a_depth != 0) {
    read_a_registers(instruction, a.data());
  } else {
    read_operand(instruction.a, instruction.input, instruction.transpose_a, kWgmmaRows, a.data());
  }
  read_operand(instruction.b, instruction.input, instruction.transpose_b, instruction.n, b.data());
  if (!instruction.accumulate) std::ranges::fill(*oldest.sums, 0.0F);
  const bool is_integer = instruction.input == MmaInput::I8;
  std::vector<float> step(is_integer ? oldest.sums->size() : 0);
  multiply_add(a.data(), b.data(), is_integer ? step.data() : oldest.sums->data(), kWgmmaRows,
               instruction.n, depth_of(instruction.input));
  // One step's products of bytes are exact as floats. Their sums hold the bits of integers.
  for (size_t i = 0; i < step.size(); ++i) {
    float& sum = (*oldest.sums)[i];
    sum = std::bit_cast<float>(std::bit_cast<uint32_t>(sum) + static_cast<int32_t>(step[i]));
  }
  const bool ends_chain = oldest.sums.use_count() == 1;
  if (ends_chain) return_accumulator(oldest);
  pending_.pop_front();
  for (Member& member : members_) --member.issued;
}

void WgmmaQueue::commit() { ++members_[warpgroup_.rank()].committed; }

void WgmmaQueue::wait(int leave) {
  const Member& member = members_[warpgroup_.rank()];
  const auto is_due = [&] {
    return member.issued > 0 && pending_.front().instruction.group < member.committed - leave;
  };
  if (!is_due()) return;
  warpgroup_.meet({"wgmma_wait<#>, with # pending", leave, static_cast<int64_t>(member.issued)},
                  [&] {
                    if (warpgroup_.alive() != kWarpgroupSize)
                      fault("waits for a wgmma in an incomplete warpgroup");
                    scheduler_.linger();
                    while (is_due()) finish_oldest();
                  });
}

void WgmmaQueue::check_thread_exit() const {
  if (members_[warpgroup_.rank()].issued > 0) fault("exits with a wgmma pending");
}

}  // namespace tile::sim
