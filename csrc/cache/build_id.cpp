#include "csrc/cache/build_id.h"

#include <link.h>
#include <sys/stat.h>

#include <algorithm>
#include <bit>
#include <cstring>
#include <span>

#include "codegen/support/error.h"
#include "codegen/support/numbers.h"
#include "csrc/cache/digest.h"

namespace tile {
namespace {

using Segment = ElfW(Phdr);

std::string_view find_build_note(std::string_view notes, int64_t alignment) {
  for (ElfW(Nhdr) note{}; notes.size() >= sizeof note;) {
    std::memcpy(&note, notes.data(), sizeof note);
    const size_t start = round_up(sizeof note + note.n_namesz, alignment);
    if (start + note.n_descsz > notes.size()) break;
    if (note.n_type == NT_GNU_BUILD_ID && notes.substr(sizeof note).starts_with("GNU")) {
      return notes.substr(start, note.n_descsz);
    }
    notes.remove_prefix(std::min<size_t>(round_up(start + note.n_descsz, alignment), notes.size()));
  }
  return {};
}

std::string identify(const dl_phdr_info& library) {
  for (const Segment& segment : std::span(library.dlpi_phdr, library.dlpi_phnum)) {
    if (segment.p_type != PT_NOTE) continue;
    const auto* notes = std::bit_cast<const char*>(library.dlpi_addr + segment.p_vaddr);
    const auto found = find_build_note({notes, segment.p_memsz}, segment.p_align == 8 ? 8 : 4);
    if (!found.empty()) return digest_of(found);
  }
  return file_id(*library.dlpi_name != '\0' ? library.dlpi_name : "/proc/self/exe");
}

struct Search {
  uintptr_t address;
  std::string id;
};

int look_in(dl_phdr_info* library, size_t /*size*/, void* context) {
  Search& search = *static_cast<Search*>(context);
  const auto holds = [&](const Segment& segment) {
    return segment.p_type == PT_LOAD &&
           search.address - library->dlpi_addr - segment.p_vaddr < segment.p_memsz;
  };
  if (std::ranges::none_of(std::span(library->dlpi_phdr, library->dlpi_phnum), holds)) return 0;
  search.id = identify(*library);
  return 1;
}

}  // namespace

std::string build_id(const void* function) {
  Search search{std::bit_cast<uintptr_t>(function), {}};
  dl_iterate_phdr(look_in, &search);
  TILE_CHECK(!search.id.empty(), "a loaded library has neither a build id nor a file");
  return search.id;
}

std::string file_id(const std::string& path) {
  struct stat status{};
  if (stat(path.c_str(), &status) != 0) return "";
  return cat(status.st_size, "@", status.st_mtim.tv_sec, ".", status.st_mtim.tv_nsec);
}

}  // namespace tile
