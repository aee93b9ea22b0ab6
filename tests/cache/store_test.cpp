#include "csrc/cache/store.h"

#include <gmock/gmock.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <fstream>
#include <thread>

#include "codegen/support/error.h"
#include "csrc/cache/digest.h"
#include "tests/environment.h"

namespace tile {
namespace {

namespace fs = std::filesystem;
using namespace std::chrono_literals;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::ThrowsMessage;

constexpr Section kBinaries = Section::Binaries;
constexpr Section kTuning = Section::Tuning;

std::vector<std::string> warnings;

bool at_once() { return false; }
std::string name(int number) { return entry_name("entry", cat(number), "bin"); }

template <class Work>
pid_t in_child(const Work& work) {
  const pid_t child = fork();
  if (child == 0) _exit(work() ? 0 : 1);
  return child;
}

int status_of(pid_t child) {
  int status = -1;
  waitpid(child, &status, 0);
  return status;
}

// A write past the limit kills the process, unless it ignores SIGXFSZ.
void limit_files_to(rlim_t bytes) {
  const rlimit none{0, 0};
  const rlimit limit{bytes, bytes};
  setrlimit(RLIMIT_CORE, &none);
  setrlimit(RLIMIT_FSIZE, &limit);
}

class StoreTest : public testing::Test {
 protected:
  StoreTest() {
    warnings.clear();
    set_cache_warning_handler([](const std::string& message) { warnings.push_back(message); });
  }

  std::vector<fs::path> files_of(const char* section) const {
    return {fs::directory_iterator(fs::path(folder.path()) / section), {}};
  }
  static void make_old(const fs::path& path, std::chrono::seconds age) {
    fs::last_write_time(path, fs::file_time_type::clock::now() - age);
  }

  TemporaryFolder folder;
  Store store{folder.path(), 1 << 20};
};

TEST(Digest, IsXxh3ForEver) { EXPECT_EQ(digest_of(""), "99aa06d3014798d86001c324468d497f"); }

TEST_F(StoreTest, ReadsListsAndClearsOnlyItsOwnFiles) {
  const std::string bytes("a\0b", 3);
  const std::string other = entry_name("other", "", "json");
  EXPECT_FALSE(store.read(kTuning, other));
  ASSERT_TRUE(store.write(kTuning, name(1), "old") && store.write(kTuning, name(1), bytes));
  ASSERT_TRUE(store.write(kTuning, other, "{}") && store.write(kBinaries, name(2), ""));
  const fs::path notes = folder.path() + "/tuning/my-notes.json";
  std::ofstream(notes) << "mine";

  EXPECT_EQ(store.read(kTuning, name(1)), bytes);
  EXPECT_EQ(store.list(kTuning).size(), 2);
  EXPECT_THAT(store.list(kTuning, "oth"), ElementsAre(testing::FieldsAre(other, 2, testing::_)));
  EXPECT_TRUE(store.clear(kTuning));
  EXPECT_THAT(files_of("tuning"), ElementsAre(notes));
  EXPECT_EQ(store.read(kBinaries, name(2)), "");
}

TEST_F(StoreTest, NoNameLeavesTheFolder) {
  const std::vector<std::string> labels = {
      "../../up", "/absolute", "..", "", "核", std::string("a\0b", 3), std::string(5000, 'x')};
  for (const std::string& label : labels) {
    EXPECT_TRUE(store.write(kBinaries, entry_name(label, label, "bin"), "x")) << label;
    EXPECT_THROW(store.write(kBinaries, label, "x"), InternalError);
  }
  EXPECT_EQ(files_of("binaries").size(), labels.size());
  EXPECT_THROW(store.read(kBinaries, "../" + name(1)), InternalError);
  EXPECT_THROW(store.read(kBinaries, name(1) + "/.."), InternalError);
}

TEST_F(StoreTest, WhatIsNotAFileIsAMiss) {
  store.write(kBinaries, name(0), "");
  ASSERT_EQ(mkfifo(store.path(kBinaries, name(1)).c_str(), 0600), 0);
  fs::create_directory(store.path(kBinaries, name(2)));
  EXPECT_FALSE(store.read(kBinaries, name(1)));
  EXPECT_FALSE(store.read(kBinaries, name(2)));
}

TEST_F(StoreTest, AWriterKilledHalfWayLeavesTheOldEntryAndNoLock) {
  store.write(kBinaries, name(1), "old");
  const int status = status_of(in_child([&] {
    limit_files_to(5000);
    const auto lock = store.lock(kBinaries, name(1));
    return store.write(kBinaries, name(1), std::string(10000, 'x'));
  }));
  ASSERT_TRUE(WIFSIGNALED(status) && WTERMSIG(status) == SIGXFSZ);
  ASSERT_EQ(files_of("binaries").size(), 3);
  EXPECT_EQ(store.read(kBinaries, name(1)), "old");
  EXPECT_EQ(store.list(kBinaries).size(), 1);

  for (const fs::path& file : files_of("binaries")) make_old(file, 1h);
  store.clear(kBinaries);
  EXPECT_THAT(files_of("binaries"), ElementsAre());
}

TEST_F(StoreTest, AFullFolderWarnsOnceAndKeepsWhatItHad) {
  store.write(kBinaries, name(0), "old");
  const auto fill = [&] {
    std::signal(SIGXFSZ, SIG_IGN);
    limit_files_to(100);
    bool wrote = false;
    for (int i = 0; i < 3; ++i) wrote |= store.write(kBinaries, name(i), std::string(200, 'x'));
    return !wrote && warnings.size() == 1;
  };
  EXPECT_EQ(status_of(in_child(fill)), 0);
  EXPECT_EQ(store.read(kBinaries, name(0)), "old");
  EXPECT_EQ(files_of("binaries").size(), 1);
}

TEST_F(StoreTest, AReadOnlyFolderIsReadAndWarnsOnce) {
  const mode_t mask = umask(022);
  store.write(kBinaries, name(0), "old");
  umask(mask);
  const auto use = [&] {
    for (const char* each : {"", "/binaries"}) chmod((folder.path() + each).c_str(), 0555);
    if (geteuid() == 0 && setuid(65534) != 0) return false;  // Root may write anywhere.
    return store.read(kBinaries, name(0)) == "old" && store.lock(kBinaries, name(1)) &&
           warnings.empty() && !store.write(kBinaries, name(1), "") &&
           !store.write(kTuning, name(1), "") && !store.clear(kBinaries) && warnings.size() == 1 &&
           warnings[0].find("Permission denied") != std::string::npos;
  };
  EXPECT_EQ(status_of(in_child(use)), 0);
  for (const char* each : {"", "/binaries"}) chmod((folder.path() + each).c_str(), 0755);
}

TEST_F(StoreTest, TheCapDropsTheLeastRecentlyUsedBinaries) {
  const std::string bytes(100'000, 'x');
  store.write(kTuning, name(0), "{}");
  make_old(store.path(kTuning, name(0)), 10h);
  for (int i = 0; i < 40; ++i) {
    ASSERT_TRUE(store.write(kBinaries, name(i), bytes));
    make_old(store.path(kBinaries, name(i)), 1h - i * 1s);
    ASSERT_TRUE(store.read(kBinaries, name(0))) << i;
    ASSERT_LE(store.list(kBinaries).size() * bytes.size(), store.capacity());
    if (i == 20) fs::remove(folder.path() + "/.torch-tile-tally");
  }
  EXPECT_GE(store.list(kBinaries).size(), 8);
  EXPECT_TRUE(store.read(kBinaries, name(38)) && store.read(kTuning, name(0)));
  EXPECT_FALSE(store.read(kBinaries, name(20)));
  EXPECT_FALSE(store.write(kBinaries, name(50), std::string(2 << 20, 'x')));
  EXPECT_THAT(warnings, ElementsAre());
}

TEST_F(StoreTest, ProcessesAndThreadsTakeTurns) {
  store.write(kTuning, name(0), "0");
  const auto count = [&] {
    for (int i = 0; i < 10; ++i) {
      const auto lock = store.lock(kTuning, name(0));
      store.write(kTuning, name(0), cat(std::stoi(store.read(kTuning, name(0)).value()) + 1));
    }
  };
  std::vector<pid_t> children(8);
  std::ranges::generate(children, [&] {
    return in_child([&] {
      const std::jthread other(count);
      count();
      return true;
    });
  });
  for (const pid_t child : children) EXPECT_EQ(status_of(child), 0);
  EXPECT_EQ(store.read(kTuning, name(0)), "160");
  EXPECT_EQ(files_of("tuning").size(), 1);
}

TEST_F(StoreTest, ALockDiesWithItsHolder) {
  const pid_t holder = in_child([&] {
    const auto lock = store.lock(kTuning, name(0));
    return raise(SIGSTOP) == 0;
  });
  waitpid(holder, nullptr, WUNTRACED);
  EXPECT_FALSE(store.lock(kTuning, name(0), at_once));
  EXPECT_TRUE(store.lock(kTuning, name(1), at_once));
  kill(holder, SIGKILL);
  status_of(holder);
  EXPECT_TRUE(store.lock(kTuning, name(0), at_once));
}

TEST_F(StoreTest, AForkedChildNeitherHoldsNorReleasesALock) {
  auto lock = store.lock(kTuning, name(0));
  const auto release = [&] {
    lock.reset();
    return !store.lock(kTuning, name(0), at_once);
  };
  EXPECT_EQ(status_of(in_child(release)), 0);
  const pid_t waiter = in_child([&] { return store.lock(kTuning, name(0)) != nullptr; });
  lock.reset();
  EXPECT_EQ(status_of(waiter), 0);
}

TEST_F(StoreTest, FollowsTheVariables) {
  const ScopedVariable home("HOME", "/home/a");
  const auto folder_for = [](const char* own, const char* user) {
    const ScopedVariable first("TILE_CACHE_DIR", own);
    const ScopedVariable second("XDG_CACHE_HOME", user);
    return Store::from_environment().folder();
  };
  EXPECT_EQ(folder_for("/own", "/user"), "/own");
  EXPECT_EQ(folder_for("~/own", ""), "/home/a/own");
  EXPECT_EQ(folder_for("", "/user"), "/user/torch-tile");
  EXPECT_EQ(folder_for("", "relative"), "/home/a/.cache/torch-tile");

  const auto capacity_for = [](const char* text) {
    const ScopedVariable size("TILE_CACHE_SIZE", text);
    return Store::from_environment().capacity();
  };
  EXPECT_EQ(capacity_for(""), 1 << 30);
  EXPECT_EQ(capacity_for("1000"), 1000);
  EXPECT_EQ(capacity_for("1.5 MiB"), 3 << 19);
  EXPECT_EQ(capacity_for("2g"), int64_t{2} << 30);
  for (const char* text : {"-1", "big", "G", "1X", "nan", "inf", "1e30"}) {
    EXPECT_THAT([&] { capacity_for(text); }, ThrowsMessage<UserError>(HasSubstr("CACHE_SIZE")));
  }
}

TEST_F(StoreTest, WithNoCapacityNothingIsTouched) {
  const Store off(folder.path(), 0);
  EXPECT_TRUE(off.lock(kTuning, name(0)));
  EXPECT_FALSE(off.write(kTuning, name(0), ""));
  EXPECT_TRUE(fs::is_empty(folder.path()));
  store.write(kTuning, name(0), "");
  EXPECT_FALSE(off.read(kTuning, name(0)));
  EXPECT_THAT(warnings, ElementsAre());
}

}  // namespace
}  // namespace tile
