// bundle_seeds BUNDLE FOLDER: writes the contents of a small bundle for each variant in BUNDLE.
#include <iostream>

#include "csrc/bundle/bundle.h"
#include "csrc/cache/files.h"

namespace tile {
namespace {

// The reader does not look into machine code, so changing that would waste the search's time.
Binary without_code(Binary binary) {
  if (auto* cpu = std::get_if<CpuKernel>(&binary)) cpu->object.clear();
  if (auto* device = std::get_if<DeviceKernel>(&binary)) device->code = {};
  return binary;
}

void write_seeds(const Bundle& whole, const std::string& folder) {
  int count = 0;
  for (const Bundle::Operator& exported : whole.operators) {
    for (Bundle::Variant variant : exported.variants) {
      Bundle small{whole.targets, {}, {exported}};
      for (int& index : variant.binaries) {
        small.binaries.push_back(without_code(whole.binaries[index]));
        index = static_cast<int>(small.binaries.size()) - 1;
      }
      small.operators[0].variants = {variant};
      const std::string bytes = bundle_to_bytes(small);
      const std::string path = cat(folder, "/seed-", count++);
      write_atomically(path, bytes.substr(bytes.find('\n') + 1));
      if (count == 1) write_atomically(path + "-sealed", bytes);
    }
  }
}

}  // namespace
}  // namespace tile

int main(int count, char** words) try {
  if (count != 3) throw std::invalid_argument("usage: bundle_seeds BUNDLE FOLDER");
  const std::string bytes = tile::read_file(words[1], tile::kMaxBundleBytes);
  tile::write_seeds(tile::bundle_from_bytes(bytes), words[2]);
  // Seeds are written in the newest format, and an older one has a reader of its own.
  tile::write_atomically(tile::cat(words[2], "/as-stored-", bytes.size()),
                         bytes.substr(bytes.find('\n') + 1));
} catch (const std::exception& error) {
  std::cerr << error.what() << "\n";
  return 1;
}
