#include "runtime/kernel_cache.hpp"

#include <gmock/gmock.h>
#include <sys/resource.h>

#include <csignal>
#include <fstream>
#include <sstream>

#include "runtime/fails_with.hpp"
#include "runtime/sandbox.hpp"

namespace sailfin::testing {
namespace {

namespace fs = std::filesystem;
using namespace impl;
using namespace std::literals;
using ::testing::FieldsAre;
using ::testing::Optional;

std::string read_file(const fs::path& path) {
  std::ostringstream content;
  content << std::ifstream{path}.rdbuf();
  return content.str();
}

void write_file(const fs::path& path, const std::string& content) {
  std::ofstream{path} << content;
}

class DiskCache : public ::testing::Test {
 protected:
  [[nodiscard]] std::vector<fs::path> files() const {
    return {fs::directory_iterator{folder.path()}, {}};
  }

  fs::path store_entry() {
    cache.store(key, kernel);
    return files().at(0);
  }

  TemporaryFolder folder;
  KernelCache cache{folder.path()};
  std::string key = "key";
  CompiledKernel kernel{.compiler = "NVRTC 13.0", .symbol = "_Z1k", .image = "\177ELF\0\n\377"s};
};

TEST_F(DiskCache, ReturnsWhatWasStoredInTheDocumentedFormat) {
  EXPECT_FALSE(cache.find(key));
  const fs::path entry = store_entry();
  EXPECT_THAT(cache.find(key), Optional(FieldsAre(kernel.compiler, kernel.symbol, kernel.image,
                                                  true, "", -1, -1, -1)));
  EXPECT_EQ(entry.filename(), "a4bdf4e564564cf8bbea0d63a05165e3.kernel");
  EXPECT_EQ(
      read_file(entry),
      "sailfin kernel 2\n896e08e1eca3d424532d896d7034234c\nNVRTC 13.0\n_Z1k\n7\n" + kernel.image);
}

TEST_F(DiskCache, RefusesEveryTruncationAndEveryAlteredByte) {
  const fs::path entry = store_entry();
  const std::string whole = read_file(entry);
  for (std::size_t i = 0; i < whole.size(); ++i) {
    write_file(entry, whole.substr(0, i));
    EXPECT_FALSE(cache.find(key)) << "cut to " << i;
    std::string altered = whole;
    altered[i] ^= 1;
    write_file(entry, altered);
    EXPECT_FALSE(cache.find(key)) << "altered at " << i;
  }
  write_file(entry, whole + '\0');
  EXPECT_FALSE(cache.find(key));
  cache.store(key, kernel);
  EXPECT_TRUE(cache.find(key));
}

TEST_F(DiskCache, RefusesAnotherKeysEntry) {
  const fs::path entry = store_entry();
  fs::remove(entry);
  cache.store("other", kernel);
  fs::rename(files().at(0), entry);
  EXPECT_FALSE(cache.find(key));
}

TEST_F(DiskCache, RacingProcessesSeeOnlyWholeEntries) {
  in_children(16, [&] {
    kernel.image.assign(20'000 + getpid() % 1000, static_cast<char>(getpid()));
    for (int round = 0; round < 50; ++round) {
      cache.store(key, kernel);
      ASSERT_TRUE(cache.find(key));
    }
  });
  EXPECT_EQ(files().size(), 1);
}

TEST_F(DiskCache, AFailedWriteLeavesTheOldEntryAndNoDraft) {
  store_entry();
  in_child([&] {
    const rlimit full{100, RLIM_INFINITY};
    static_cast<void>(std::signal(SIGXFSZ, SIG_IGN));
    setrlimit(RLIMIT_FSIZE, &full);
    cache.store(key, {.image = std::string(1000, 'x')});
  });
  EXPECT_EQ(cache.find(key).value().image, kernel.image);
  EXPECT_EQ(files().size(), 1);
}

TEST_F(DiskCache, AKilledWriterLeavesAWholeEntryAndADraftThatIsCollected) {
  const fs::path entry = store_entry();
  const pid_t writer = fork();
  if (writer == 0) {
    const rlimit halfway{500, 500};
    static_cast<void>(std::signal(SIGXFSZ, [](int) { raise(SIGKILL); }));
    setrlimit(RLIMIT_FSIZE, &halfway);
    cache.store(key, {.image = std::string(1000, 'x')});
    _exit(0);
  }
  int status = 0;
  waitpid(writer, &status, 0);
  ASSERT_EQ(WTERMSIG(status), SIGKILL);
  EXPECT_EQ(cache.find(key).value().image, kernel.image);

  KernelCache{folder.path()}.store(key, kernel);
  ASSERT_EQ(files().size(), 2) << "a young draft's writer may still be at work";
  for (const fs::path& file : files()) fs::last_write_time(file, fs::last_write_time(file) - 2h);
  KernelCache{folder.path()}.store(key, kernel);
  EXPECT_THAT(files(), ::testing::ElementsAre(entry));
}

TEST_F(DiskCache, IsStillReadWhenItIsReadOnly) {
  store_entry();
  fs::permissions(folder.path(), fs::perms{0555});
  in_child([&] {
    constexpr uid_t nobody = 65534;
    ASSERT_TRUE(geteuid() != 0 || setuid(nobody) == 0);
    EXPECT_FALSE(cache.store("other", kernel));
    EXPECT_EQ(cache.find(key).value().image, kernel.image);
  });
  fs::permissions(folder.path(), fs::perms::owner_all);
}

class SmallCache : public DiskCache {
 protected:
  static std::string key_of(int number) { return std::to_string(number); }
  /// As a new process would. It has room for ten kernels.
  KernelCache open() { return KernelCache{folder.path(), 10'900}; }

  CompiledKernel large{.image = std::string(1000, 'x')};
};

TEST_F(SmallCache, EvictsWhatWasUsedLongestAgoButNoTuningRecord) {
  cache.store_tuning(key, "record");
  for (int i = 0; i < 30; ++i) {
    EXPECT_TRUE(open().store(key_of(i), large));
    EXPECT_TRUE(cache.find(key_of(0)));
    EXPECT_LE(cache.usage().bytes, 10'900);
  }
  EXPECT_GE(cache.usage().entries, 9);
  for (int i = 1; i < 30; ++i) {
    if (i > 20 && i < 22) continue;
    EXPECT_EQ(cache.find(key_of(i)).has_value(), i > 20) << i;
  }
  EXPECT_EQ(cache.find_tuning(key), "record");
}

TEST_F(SmallCache, SaysWhenItCannotHoldAllThatIsInUse) {
  const KernelCache small = open();
  for (int i = 0; i < 15; ++i) EXPECT_EQ(small.store(key_of(i), large), i < 10) << i;
  EXPECT_EQ(small.usage().entries, 10);
}

TEST_F(SmallCache, SixteenProcessesEvictAtOnce) {
  in_children(16, [&] {
    const KernelCache small = open();
    for (int round = 0; round < 60; ++round) {
      const int number = (getpid() + round) % 20;
      small.store(key_of(number), {.image = std::string(1000, static_cast<char>(number))});
      const auto found = small.find(key_of(round % 20));
      ASSERT_TRUE(!found || found->image == std::string(1000, static_cast<char>(round % 20)));
    }
  });
  EXPECT_LE(cache.usage().bytes, 10'900);
}

TEST_F(DiskCache, TakesItsLimitFromTheEnvironment) {
  in_child([&] {
    setenv("SAILFIN_CACHE_DIR", folder.path().c_str(), 1);
    setenv("SAILFIN_CACHE_LIMIT_MB", "1", 1);
    EXPECT_TRUE(KernelCache::from_environment().store(key, {.image = std::string(999'000, 'x')}));
    EXPECT_FALSE(
        KernelCache::from_environment().store(key, {.image = std::string(1'000'000, 'x')}));
    for (const char* bad : {"0", "-1", "1.5", "2GB", "99999999999"}) {
      setenv("SAILFIN_CACHE_LIMIT_MB", bad, 1);
      EXPECT_THAT(KernelCache::from_environment,
                  fails_with(Status::bad_argument, "SAILFIN_CACHE_LIMIT_MB is"));
    }
  });
}

TEST_F(DiskCache, RecreatesADeletedDirectory) {
  fs::remove(folder.path());
  EXPECT_EQ(cache.usage().entries, 0);
  cache.clear();
  store_entry();
  EXPECT_TRUE(cache.find(key));
}

TEST_F(DiskCache, HoldsNothingWhereItCannotWrite) {
  write_file(folder / "file", "");
  for (const std::string& directory : {""s, (folder / "file/below").native()}) {
    const KernelCache unwritable{directory};
    unwritable.store(key, kernel);
    EXPECT_FALSE(unwritable.find(key));
    EXPECT_THAT(unwritable.usage(), FieldsAre(directory, 0, 0));
  }
}

TEST_F(DiskCache, CountsAndClearsOnlyItsOwnFiles) {
  const fs::path entry = store_entry();
  write_file(entry.native() + ".draft-a1B2c3", "12345");
  const std::vector<fs::path> others{folder / "notes.kernel", folder / std::string(32, 'a'),
                                     entry.native() + ".backup-12345"};
  for (const fs::path& other : others) write_file(other, "keep");
  EXPECT_THAT(cache.usage(), FieldsAre(folder.path(), 1, fs::file_size(entry) + 5));
  cache.clear();
  EXPECT_THAT(files(), ::testing::UnorderedElementsAreArray(others));
}

TEST_F(DiskCache, FallsBackThroughTheEnvironment) {
  in_child([&] {
    const auto chosen = [] { return KernelCache::from_environment().usage().directory; };
    write_file(folder / "file", "");
    setenv("SAILFIN_CACHE_DIR", (folder / "own").c_str(), 1);
    setenv("XDG_CACHE_HOME", (folder / "xdg").c_str(), 1);
    setenv("HOME", (folder / "home").c_str(), 1);
    EXPECT_EQ(chosen(), folder / "own");
    setenv("SAILFIN_CACHE_DIR", (folder / "file/below").c_str(), 1);
    EXPECT_EQ(chosen(), folder / "xdg/sailfin");
    setenv("XDG_CACHE_HOME", "", 1);
    EXPECT_EQ(chosen(), folder / "home/.cache/sailfin");
    unsetenv("HOME");
    EXPECT_EQ(chosen(), "");
  });
}

}  // namespace
}  // namespace sailfin::testing
