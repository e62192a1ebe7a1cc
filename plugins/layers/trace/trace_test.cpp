#include <fcntl.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include <csignal>
#include <filesystem>
#include <fstream>
#include <lamina_test/layer_test.hpp>
#include <map>
#include <sstream>

namespace lamina::test {
namespace {

namespace fs = std::filesystem;
using testing::ElementsAre;
using testing::MatchesRegex;
using testing::UnorderedElementsAre;

struct Line {
  std::string thread, time, action, pointer, size, stream;
};

// Accepts only whole lines of the form that RMM writes.
std::vector<Line> read_log(const fs::path& path) {
  static const testing::Matcher<std::string> kForm = MatchesRegex(
      "[0-9]+,[0-9]{2}:[0-9]{2}:[0-9]{2}\\.[0-9]{6},"
      "((allocate|free),0x[0-9a-f]+|allocate failure,\\(nil\\)),[0-9]+,0x[0-9a-f]+");
  std::ifstream file(path);
  std::string text;
  std::getline(file, text);
  EXPECT_EQ(text, "Thread,Time,Action,Pointer,Size,Stream");
  std::vector<Line> lines;
  while (std::getline(file, text)) {
    EXPECT_FALSE(file.eof()) << "the last line is cut short";
    EXPECT_THAT(text, kForm);
    std::istringstream fields(text);
    Line& line = lines.emplace_back();
    for (std::string* field :
         {&line.thread, &line.time, &line.action, &line.pointer, &line.size, &line.stream}) {
      std::getline(fields, *field, ',');
    }
  }
  return lines;
}

class Trace : public LayerTest {
 protected:
  Trace() {
    std::string name = testing::TempDir() + "lamina-trace-XXXXXX";
    folder_ = mkdtemp(name.data());
    log_ = folder_ / "log.csv";
  }
  ~Trace() override { fs::remove_all(folder_); }

  static std::string trace_to(const fs::path& path) {
    return concat("trace:file=\"", path.string(), '"');
  }
  std::vector<std::string> files() const {
    std::vector<std::string> names;
    for (const auto& entry : fs::directory_iterator(folder_)) {
      names.push_back(entry.path().filename());
    }
    return names;
  }
  // Fails unless the log replays to the layer's own counts and peak.
  void expect_faithful_log() {
    std::map<std::string, uint64_t> live;
    lamina_counters_t replayed{};
    std::string time;
    for (const Line& line : read_log(log_)) {
      ASSERT_LE(std::exchange(time, line.time), line.time);
      const uint64_t size = std::stoull(line.size);
      if (line.action == "allocate") {
        ASSERT_TRUE(live.emplace(line.pointer, size).second) << line.pointer << " is live twice";
        ++replayed.allocations;
        replayed.peak_live_bytes = std::max(replayed.peak_live_bytes, replayed.live_bytes += size);
      } else {
        ASSERT_EQ(live[line.pointer], size) << line.pointer;
        live.erase(line.pointer);
        replayed.live_bytes -= size;
      }
    }
    EXPECT_EQ(replayed.allocations, counters().allocations);
    EXPECT_EQ(replayed.peak_live_bytes, counters().peak_live_bytes);
    EXPECT_EQ(replayed.live_bytes, counters().live_bytes);
  }

  fs::path folder_;
  fs::path log_;
};

TEST_F(Trace, RecordsEachCallAtOnce) {
  stack("limit:5000+" + trace_to(log_));
  const lamina_block_t block = cycle({.size = 1234});
  EXPECT_EQ(try_cycle(6000), LAMINA_OUT_OF_MEMORY);
  const std::vector<Line> lines = read_log(log_);
  ASSERT_GE(lines.size(), 3U);
  EXPECT_THAT((std::array{lines[0].action, lines[1].action, lines[2].action}),
              ElementsAre("allocate", "free", "allocate failure"));
  EXPECT_THAT((std::array{lines[0].size, lines[1].size, lines[2].size}),
              ElementsAre("1234", "1234", "6000"));
  EXPECT_EQ(lines[0].thread, concat(gettid()));
  EXPECT_EQ(lines[0].pointer, lines[1].pointer);
  if (block.device_address != 0) {
    EXPECT_EQ(std::stoull(lines[0].pointer, nullptr, 16), block.device_address);
  }
  EXPECT_EQ(spy_.frees[0].block.cookie, spy_.allocations[0].block.cookie);
}

TEST_F(Trace, TellsStreamsApartEvenOnceTheyAreGone) {
  SKIP_WITHOUT(lamina_streams_table_t);
  stack(trace_to(log_));
  const Stream null_stream = driver_.register_stream(nullptr);
  const Stream created = driver_.create_stream();
  UnregisteredStream unregistered(driver_);
  cycle({.size = 1000}, null_stream.get());
  cycle({.size = 1000}, created.get());
  const lamina_block_t block = get(1000, unregistered.get());
  unregistered.destroy_native();
  put(block, unregistered.get());

  const std::vector<Line> lines = read_log(log_);
  ASSERT_EQ(lines.size(), 6U);
  EXPECT_EQ(lines[0].stream, "0x0");
  EXPECT_EQ((std::set{lines[0].stream, lines[2].stream, lines[4].stream}).size(), 3U);
  for (size_t line = 0; line < 6; line += 2) EXPECT_EQ(lines[line].stream, lines[line + 1].stream);
}

TEST_F(Trace, PagesGetPointersOfTheirOwn) {
  SKIP_WITHOUT(lamina_virtual_memory_table_t);
  stack(trace_to(log_));
  const lamina_block_t first = chain_.allocate_block(page_request());
  cycle(page_request());
  put(first);
  EXPECT_EQ(counters().allocations, 2U);
  expect_faithful_log();
  // As older versions of RMM read them.
  for (const Line& line : read_log(log_)) EXPECT_GT(std::stoll(line.pointer, nullptr, 16), 0);
}

TEST_F(Trace, SeesEveryByteBeneathAnArenaOrAPool) {
  for (const char* above : {"+arena:mode=pages", "+arena:mode=slabs", "+mempool"}) {
    fs::remove(log_);
    stack(trace_to(log_) + above);
    const lamina_block_t block = get(12 * kMiB);
    uint64_t logged = 0;
    for (const Line& line : read_log(log_)) logged += std::stoull(line.size);
    EXPECT_EQ(logged, spy_.bytes) << above;
    put(block);
    chain_.reset();
  }
}

TEST_F(Trace, LeavesImportsOut) {
  stack(trace_to(log_));
  alignas(4096) static std::array<std::byte, 4096> memory;
  if (!import(memory)) GTEST_SKIP() << "the driver imports nothing";
  EXPECT_TRUE(read_log(log_).empty());
}

TEST_F(Trace, NoAddressIsLiveTwiceUnderThreads) {
  stack("caching+" + trace_to(log_));
  churn(1000);
  EXPECT_EQ(counters().allocations, 4000U);
  expect_faithful_log();
}

TEST_F(Trace, WritesAFreeBeforeItsAddressCanBeReused) {
  stack(trace_to(log_));
  std::vector<size_t> lines_so_far;
  spy_.on_call = [&] {
    lines_so_far.push_back(read_log(log_).size());
    return LAMINA_OK;
  };
  cycle({.size = 1000});
  EXPECT_THAT(lines_so_far, ElementsAre(0, 2));
}

TEST_F(Trace, NeverReplacesAFile) {
  std::ofstream(log_) << "precious";
  testing::internal::CaptureStderr();
  stack(trace_to(log_) + "+" + trace_to(log_));
  const std::string stem = concat("log.", getpid(), ".dev0");
  EXPECT_THAT(testing::internal::GetCapturedStderr(), HasSubstr(stem + ".2.csv"));
  cycle({.size = 1000});
  EXPECT_THAT(files(), UnorderedElementsAre("log.csv", stem + ".csv", stem + ".2.csv"));
  EXPECT_EQ(fs::file_size(log_), 8U);
  EXPECT_EQ(read_log(folder_ / (stem + ".csv")).size(), 2U);
  EXPECT_EQ(read_log(folder_ / (stem + ".2.csv")).size(), 2U);
}

TEST_F(Trace, NamesFilesByProcessAndDevice) {
  stack(trace_to(folder_) + "+" + trace_to(folder_ / "a+b, %d-%p-%%d-%s%"));
  const fs::path before = fs::current_path();
  fs::current_path(folder_);
  stack("trace");
  fs::current_path(before);
  EXPECT_THAT(files(), UnorderedElementsAre(concat("lamina.", getpid(), ".dev0.csv"),
                                            concat("lamina.", getpid(), ".dev0.2.csv"),
                                            concat("a+b, 0-", getpid(), "-%d-%s%")));
}

TEST_F(Trace, ExplainsAPathThatCannotBeWritten) {
  EXPECT_THAT(refusal(trace_to(folder_ / "missing" / "log.csv")),
              HasSubstr("missing/log.csv': No such file or directory"));
}

TEST_F(Trace, AFullDiskFailsNothing) {
  testing::internal::CaptureStderr();
  stack("trace:/dev/full");
  EXPECT_EQ(try_cycle(1000), LAMINA_OK);
  EXPECT_EQ(testing::internal::GetCapturedStderr(),
            "lamina trace: cannot write to '/dev/full': No space left on device; the log ends "
            "here\n");
  EXPECT_EQ(counters().allocations, 1U);
}

TEST_F(Trace, WritesToAPipeAndOutlivesItsReader) {
  ASSERT_EQ(mkfifo(log_.c_str(), 0600), 0);
  const int reader = open(log_.c_str(), O_RDONLY | O_NONBLOCK);
  stack(trace_to(log_));
  cycle({.size = 1234});
  std::array<char, 1024> text{};
  EXPECT_GT(read(reader, text.data(), text.size() - 1), 0);
  EXPECT_THAT(text.data(), HasSubstr(",1234,"));

  close(reader);
  testing::internal::CaptureStderr();
  EXPECT_EQ(try_cycle(1000), LAMINA_OK);
  EXPECT_THAT(testing::internal::GetCapturedStderr(), HasSubstr("Broken pipe; the log ends here"));
}

TEST_F(Trace, ALimitOnFileSizeKillsNothingAndLeavesWholeLines) {
  stack(trace_to(log_));
  rlimit before{};
  getrlimit(RLIMIT_FSIZE, &before);
  const rlimit tight{1000, before.rlim_max};
  setrlimit(RLIMIT_FSIZE, &tight);
  for (int call = 0; call < 30; ++call) cycle({.size = 1000});
  setrlimit(RLIMIT_FSIZE, &before);
  cycle({.size = 1000});
  EXPECT_GT(read_log(log_).size(), 10U);
  EXPECT_LE(fs::file_size(log_), 1000U);
}

TEST_F(Trace, IsWholeAfterTheProcessIsKilled) {
  if (driver_name() != "host") GTEST_SKIP() << "a forked child can start only the host driver";
  const auto crash = [&] {
    chain_ = Chain::create("host+" + trace_to(log_));
    cycle({.size = 1000});
    get(2000);
    std::raise(SIGKILL);
  };
  EXPECT_EXIT(crash(), testing::KilledBySignal(SIGKILL), "");
  EXPECT_EQ(read_log(log_).size(), 3U);
}

TEST_F(Trace, AForkedChildLogsItsOwnThread) {
  if (driver_name() != "host") GTEST_SKIP() << "a forked child can start only the host driver";
  stack("trace:/dev/null");
  cycle({.size = 1000});
  const auto child = [&] {
    Chain::create("host+" + trace_to(log_)).allocate({.size = 1000});
    _exit(read_log(log_).at(0).thread == concat(gettid()) ? 0 : 1);
  };
  EXPECT_EXIT(child(), testing::ExitedWithCode(0), "");
}

TEST_F(Trace, SurvivesRefusedBookkeeping) { survive_without_bookkeeping("trace:/dev/null"); }

}  // namespace
}  // namespace lamina::test
