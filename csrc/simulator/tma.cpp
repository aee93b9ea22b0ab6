#include "csrc/simulator/tma.h"

#include <algorithm>
#include <cstring>

#include "csrc/simulator/fault.h"

namespace tile::sim {
namespace {

constexpr int64_t kChunk = 16;  // The bytes that a swizzle moves as one.

// Where a row of the box starts in the tensor, or null if it is out of range.
std::byte* row_in_tensor(const BoxCopy& copy, int64_t row) {
  const TensorMap& map = copy.map;
  int64_t offset = 0;
  for (int dim = 1; dim < map.rank; ++dim) {
    const int64_t index = copy.origin[dim] + row % map.box[dim];
    if (index < 0 || index >= map.sizes[dim]) return nullptr;
    offset += index * map.strides[dim];
    row /= map.box[dim];
  }
  return map.start + offset;
}

// Calls visit(shared offset, row, byte within the row) for each chunk of the box.
template <class Visit>
void for_each_chunk(const BoxCopy& copy, Visit visit) {
  const int64_t row_bytes = copy.map.row_bytes();
  const int64_t rows = copy.map.box_bytes() / row_bytes;
  for (int64_t row = 0; row < rows; ++row) {
    for (int64_t byte = 0; byte < row_bytes; byte += kChunk) {
      const int64_t offset = copy.shared_offset + row * row_bytes + byte;
      visit(swizzled(offset, copy.map.swizzle_bytes), row, byte);
    }
  }
}

void add_floats(std::byte* to, const std::byte* from, int64_t bytes) {
  for (int64_t at = 0; at < bytes; at += sizeof(float)) {
    float sum = 0;
    float term = 0;
    std::memcpy(&sum, to + at, sizeof sum);
    std::memcpy(&term, from + at, sizeof term);
    sum += term;
    std::memcpy(to + at, &sum, sizeof sum);
  }
}

}  // namespace

TmaCopies::TmaCopies(Scheduler& scheduler, const GlobalMemory& global, SharedMemory& shared,
                     Mbarriers& barriers)
    : scheduler_(scheduler),
      global_(global),
      shared_(shared),
      barriers_(barriers),
      stores_(scheduler.threads()) {}

BoxCopy TmaCopies::describe(int64_t shared_offset, const void* map,
                            std::span<const int> origin) const {
  BoxCopy copy{.map = {}, .shared_offset = shared_offset};
  const auto* bytes = static_cast<const std::byte*>(map);
  const bool is_parameter = bytes >= stack_at(0) && bytes < stack_at(kStacks);
  if (is_parameter) std::memcpy(&copy.map, map, sizeof copy.map);
  if (!is_parameter || copy.map.mark != TensorMap::kMark) {
    fault("starts a TMA copy with something that is not a tensor map");
  }
  if (copy.map.is_empty) fault("starts a TMA copy with the map of an empty tensor");
  if (std::ssize(origin) != copy.map.rank) {
    fault("gives ", origin.size(), " coordinates to a tensor map of rank ", copy.map.rank);
  }
  if (origin[0] * copy.map.strides[0] % kChunk != 0) {
    fault("starts a TMA copy at inner coordinate ", origin[0],
          ", which is misaligned: it needs 16 bytes");
  }
  std::ranges::copy(origin, copy.origin.begin());
  shared_.check(copy.shared_offset, copy.map.box_bytes(), 128, "copies by TMA");
  return copy;
}

void TmaCopies::load(int64_t to, const void* map, int64_t barrier, std::span<const int> origin) {
  BoxCopy copy = describe(to, map, origin);
  copy.barrier = barrier;
  barriers_.check(copy.barrier);
  shared_.start_tma_load(copy.shared_offset, copy.map.box_bytes());
  loads_.push_back(copy);
}

void TmaCopies::store(const void* from, const void* map, std::span<const int> origin, bool adds) {
  BoxCopy copy = describe(shared_.offset_of(from), map, origin);
  if (adds && !copy.map.holds_floats) fault("adds by TMA to a tensor that is not of f32");
  copy.adds = adds;
  if (std::ranges::min(origin) < 0) fault("starts a TMA store at a negative coordinate");
  shared_.check_fenced(copy.shared_offset, copy.map.box_bytes(), "a TMA store");
  Stores& stores = stores_[scheduler_.current()];
  copy.group = stores.committed;
  stores.pending.push_back(copy);
}

void TmaCopies::commit() { ++stores_[scheduler_.current()].committed; }

void TmaCopies::wait(int leave) {
  Stores& stores = stores_[scheduler_.current()];
  const auto is_due = [&](const BoxCopy& copy) { return copy.group < stores.committed - leave; };
  if (std::ranges::none_of(stores.pending, is_due)) return;
  scheduler_.linger();
  for (const BoxCopy& copy : stores.pending) {
    if (is_due(copy)) transfer(copy, false);
  }
  std::erase_if(stores.pending, is_due);
}

bool TmaCopies::finish_a_load() {
  if (loads_.empty()) return false;
  std::swap(loads_[scheduler_.random_below(loads_.size())], loads_.front());
  auto chosen = std::ranges::find_if(
      loads_, [&](const BoxCopy& copy) { return barriers_.is_awaited(copy.barrier); });
  if (chosen == loads_.end()) return false;
  transfer(*chosen, true);
  barriers_.receive(chosen->barrier, chosen->map.box_bytes());
  loads_.erase(chosen);
  return true;
}

void TmaCopies::transfer(const BoxCopy& copy, bool is_load) {
  const int64_t first_byte = copy.origin[0] * copy.map.strides[0];
  const int64_t end_byte = copy.map.sizes[0] * copy.map.strides[0];
  std::byte* tensor_row = nullptr;
  for_each_chunk(copy, [&](int64_t offset, int64_t row, int64_t byte) {
    if (byte == 0) tensor_row = row_in_tensor(copy, row);
    shared_.check(offset, kChunk, kChunk, "copies by TMA");
    std::byte* chunk = shared_.at(offset);
    if (is_load) std::memset(chunk, 0, kChunk);
    const int64_t position = first_byte + byte;
    const int64_t bytes = std::min(kChunk, end_byte - position);
    if (tensor_row == nullptr || position < 0 || bytes <= 0) return;
    std::byte* global = tensor_row + position;
    global_.check(global, bytes, 1, is_load ? "a TMA load reads" : "a TMA store writes");
    if (copy.adds) return add_floats(global, chunk, bytes);
    std::memcpy(is_load ? chunk : global, is_load ? global : chunk, bytes);
  });
}

void TmaCopies::check_thread_exit() const {
  if (!stores_[scheduler_.current()].pending.empty()) fault("exits with a TMA store pending");
}

void TmaCopies::check_block_exit() const {
  if (loads_.empty()) return;
  fault("exits with a TMA load pending, to shared offset ", loads_.front().shared_offset);
}

}  // namespace tile::sim
