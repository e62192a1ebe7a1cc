// The text formats. Snapshots are tested in ../lamina/tests, on files that Python's pickle writes.
#include <gmock/gmock.h>
#include <unistd.h>
#include <zlib.h>

#include <filesystem>
#include <fstream>
#include <lamina_traces/trace.hpp>

namespace lamina::traces {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::IsEmpty;
using ::testing::ThrowsMessage;

const std::string kHeader = "Thread,Time,Action,Pointer,Size,Stream\n";
const std::string kLog = kHeader +
                         "7,10:00:00.000001,allocate,0xa00,1048576,0x0\n"
                         "7,10:00:00.000002,allocate,0xb00,2560,0x55aa\n"
                         "7,10:00:00.000003,free,0xa00,1048576,0x0\n"
                         "7,10:00:00.000004,allocate,0xa00,64,0x55aa\n";
const std::string kLogEvents = "+1048576@0 +2560@1 -1048576@0 +64@1 ";

class TableTest : public ::testing::Test {
 protected:
  ~TableTest() override { std::filesystem::remove(path_); }

  Trace read(const std::string& bytes) {
    std::ofstream(path_, std::ios::binary) << bytes;
    return read_trace(path_);
  }

  std::string gzip(const std::string& bytes) {
    gzFile file = gzopen(path_.c_str(), "wb");
    gzwrite(file, bytes.data(), static_cast<unsigned>(bytes.size()));
    gzclose(file);
    std::ifstream in(path_, std::ios::binary);
    return {std::istreambuf_iterator<char>(in), {}};
  }

  void expect_refused(const std::string& bytes, const std::string& cause) {
    EXPECT_THAT([&] { read(bytes); }, ThrowsMessage<BadTrace>(HasSubstr(cause)));
  }

  std::string path_ = ::testing::TempDir() + "lamina-table-" + std::to_string(getpid());
};

std::string spell(const Trace& trace) {
  std::string text;
  for (const Event& event : trace.events) {
    text += event.is_free ? '-' : '+';
    text += std::to_string(event.size) + "@" + std::to_string(event.stream) + " ";
  }
  return text;
}

std::string replace(std::string text, const std::string& from, const std::string& to) {
  for (size_t at = 0; (at = text.find(from, at)) != std::string::npos; at += to.size()) {
    text.replace(at, from.size(), to);
  }
  return text;
}

std::string long_log(int pairs) {
  std::string log = kHeader;
  for (int i = 1; i <= pairs; ++i) {
    const std::string rest = ",0x" + std::to_string(i) + "," + std::to_string(i) + ",0\n";
    log.append("1,t,allocate").append(rest).append("1,t,free").append(rest);
  }
  return log;
}

TEST_F(TableTest, ReadsALog) {
  const Trace trace = read(kLog);
  EXPECT_EQ(spell(trace), kLogEvents);
  EXPECT_EQ(trace.allocations, 3);
  EXPECT_EQ(trace.peak_live_bytes, 1048576 + 2560);
  EXPECT_EQ(trace.peak_moment, 2);
  EXPECT_EQ(trace.slot_count, 2);
  EXPECT_THAT(trace.live_at(3), ElementsAre(1));
}

TEST_F(TableTest, AResavedLogReadsLikeTheCleanOne) {
  const std::string semicolons = replace(kLog, ",", ";");
  const std::string quoted = "\"" + replace(replace(kLog, ",", "\",\""), "\n", "\"\n\"") + "\"\n";
  for (const std::string& variant : {
           gzip(kLog),
           gzip(kLog.substr(0, 50)) + gzip(kLog.substr(50)) + std::string(512, '\0'),
           "\xEF\xBB\xBF" + kLog,
           replace(replace(kLog, ",", "\t"), "\n", "\r\n"),
           replace(kLog, "\n", "\r"),
           "[run 7]\n" + kLog,
           replace(kLog, "\n", "\n\n,,,,,\n"),
           replace(kLog, "\n", ",,\n"),
           replace(kLog, ",", " , "),
           quoted,
           "sep=;\nRun \"7, size and action\n\n" + semicolons,
           replace(replace(replace(kLog, "allocate", "ALLOCATE"), "Size", "SIZE"), "0xa", "0XA"),
           replace(kLog, "1048576", "\"1,048,576\""),
           replace(kLog, "2560", "2560.0"),
           replace(replace(kLog, "2560", "2.560E+03"), "64", "6.40e1"),
           replace(replace(semicolons, "1048576", "1.048.576,00"), "2560", "2.560"),
           kLog.substr(0, kLog.size() - 1),
           kLog + std::string(600'000, '\0'),
           kLog + "# the end\n",
           kLog + kHeader,
           std::string("Stream,Size,Note,Pointer,Action\n0,1048576,\"a,\nb\",0xa00,allocate\n"
                       "0x55aa,2560,,0xb00,allocate\n0,1048576,,0xa00,free\n"
                       "0x55aa,64,,0xa00,allocate\n"),
           // RMM 0.14: no thread, a colon before the fraction, decimal streams.
           replace(replace(replace(replace(kLog, "Thread,", ""), "7,10:00:00.", "10:00:00:"),
                           "0x55aa", "21930"),
                   "0x0\n", "0\n"),
       }) {
    SCOPED_TRACE(printable(variant, 200));
    const Trace trace = read(variant);
    EXPECT_EQ(spell(trace), kLogEvents);
    EXPECT_THAT(trace.warnings, IsEmpty());
  }
}

TEST_F(TableTest, ReadsAcrossChunks) {
  const std::string log = long_log(8000);
  const std::string events = spell(read(log));
  EXPECT_THAT(events, ::testing::EndsWith("+8000@0 -8000@0 "));
  EXPECT_EQ(spell(read(gzip(log))), events);
}

TEST_F(TableTest, LostInformationNamesTheLineAndTheCause) {
  expect_refused(replace(kLog, "2560", "1.2E+09"), "line 3: size '1.2E+09' is in scientific");
  expect_refused("title\r\n\r\n" + replace(replace(kLog, "\n", "\r\n"), "64", "6.5"),
                 "line 7: size '6.5' is not a whole number");
  expect_refused(replace(replace(kLog, ",", ";"), "64", "64.000"), "line 5: size '64.000' may");
  expect_refused(replace(kLog, "2560", "2,560"), "line 3 has more cells");
  expect_refused(replace(kLog, ",2560,0x55aa", ""), "line 3 has fewer cells");
  expect_refused(replace(kLog, "2560", ""), "line 3: size '' is empty");
  expect_refused(replace(kLog, "2560", "-1"), "is negative");
  expect_refused(replace(kLog, "2560", "99999999999999999999"), "does not fit in 64 bits");
  expect_refused(replace(kLog, "2560", "9999999999999999999"), "limit of 2^56");
  expect_refused(replace(kLog, "0xb00", "0xg"), "line 3: pointer '0xg'");
  expect_refused(replace(kLog, "free", "\x1b[2J"), "line 4: action '\\x1b[2J'");
  expect_refused(replace(kLog, "0xb00", "\"0xb00"), "line 3 has a quote that is never closed");
  expect_refused(replace(kLog, "free", std::string(1, '\0')), "line 4 has a zero byte");
  expect_refused(replace(kLog, "Size", "MB"), "no column 'size'");
  expect_refused(replace(kLog, "Time", "Size"), "two columns for 'size'");
}

TEST_F(TableTest, OtherFilesAreNamed) {
  expect_refused(" \n", "it is empty");
  expect_refused("hello\n", "starts with 'hello', and is no known trace");
  expect_refused("PK\x03\x04", "save the sheet as CSV");
  expect_refused({"\xFF\xFET\0h\0", 6}, "it is UTF-16; save it as UTF-8");
  expect_refused({"\xFE\xFF\0T\0h", 6}, "it is UTF-16; save it as UTF-8");
  expect_refused({"\0T\0h\0r\0e\0a\0d", 12}, "it is UTF-16");
  expect_refused({"T\0h\0r\0e\0a\0d\0", 12}, "it is UTF-16");
  expect_refused(gzip("log.csv" + std::string(250, '\0') + "ustar\n" + kLog), "a tar archive");
  expect_refused("version https://git-lfs.github.com/spec/v1\nsize 9\n", "a Git LFS pointer");
  expect_refused(
      "Event Type,Device ID,Address,Stream,Size (bytes),Free Memory,Total Memory,"
      "Current Allocs,Start,End,Elapsed,Location\nAlloc,0,0xa,0,80,0,0,1,1.1,1.2,0.1,a.cu:7\n",
      "a log of RMM's from 2019");
  expect_refused("\x89PNG\r\n", "it is not plain text");
  expect_refused(gzip(gzip(kLog)), "gzipped twice");
  std::string damaged = gzip(kLog);
  damaged[damaged.size() - 6] ^= 1;
  expect_refused(damaged, "gzip data is damaged");
}

TEST_F(TableTest, ALastLineCutAnywhereIsDropped) {
  const size_t last_line = kLog.rfind('\n', kLog.size() - 2) + 1;
  for (size_t length = last_line + 1; length < kLog.size() - 1; ++length) {
    const std::string cut = kLog.substr(0, length);
    SCOPED_TRACE(cut);
    const Trace trace = read(cut);
    EXPECT_EQ(spell(trace), "+1048576@0 +2560@1 -1048576@0 ");
    EXPECT_THAT(trace.warnings, ElementsAre("line 5, the last, is cut off and was dropped"));
  }
}

TEST_F(TableTest, ACutGzipKeepsWhatCameBefore) {
  const std::string whole = gzip(long_log(2000));
  const Trace trace = read(whole.substr(0, whole.size() / 2));
  EXPECT_GT(trace.allocations, 500);
  EXPECT_THAT(trace.warnings, ::testing::Contains(HasSubstr("gzip data is cut off")));
}

TEST_F(TableTest, AWindowCountsOlderBlocksButNotSecondFrees) {
  const Trace trace = read(kHeader +
                           "1,t,allocate,0xa,10,0\n"
                           "1,t,free,0xa,10,0\n"
                           "1,t,free,0xa,10,0\n"
                           "1,t,allocate failure,(nil),999,0\n"
                           "1,t,free,0xb,300,0\n"
                           "1,t,allocate,(nil),0,0\n"
                           "1,t,free,(nil),0,0\n");
  EXPECT_EQ(spell(trace), "+300@0 +10@0 -10@0 -300@0 ");
  EXPECT_EQ(trace.allocations, 2);
  EXPECT_EQ(trace.unmatched_frees, 2);
  EXPECT_EQ(trace.prior_bytes, 300);
  EXPECT_EQ(trace.peak_live_bytes, 310);
  ASSERT_EQ(trace.failures.size(), 1);
  EXPECT_EQ(trace.failures[0].moment, 3);
  EXPECT_EQ(trace.failures[0].size, 999);
  EXPECT_EQ(trace.failures[0].live_bytes, 300);
  EXPECT_THAT(trace.warnings, ElementsAre(HasSubstr("line 6: a free with no allocation"),
                                          HasSubstr("line 4: a second free")));
}

TEST_F(TableTest, RowsThatContradictEachOtherAreReported) {
  const Trace trace =
      read(kHeader + "1,t,allocate,0xa,10,0\n1,t,allocate,0xa,20,0\n1,t,free,0xa,30,0\n");
  EXPECT_EQ(spell(trace), "+10@0 -10@0 +20@0 -20@0 ");
  EXPECT_THAT(trace.warnings, ElementsAre(HasSubstr("line 3: an allocation at an address"),
                                          HasSubstr("line 4: a free with another size")));
}

TEST_F(TableTest, LimitsAreRefused) {
  expect_refused(kHeader + std::string(2 * kMaxTextBytes, 'x'), "line 2 is longer than the limit");
  expect_refused(kHeader + std::string(2 * kMaxTextBytes, ','), "line 2 is longer than the limit");
  expect_refused(gzip(kHeader + std::string(size_t{96} << 20, '\0')), "expands more than");
  std::string streams = kHeader;
  for (uint64_t i = 0; i <= kMaxStreams; ++i) {
    streams.append("1,t,free,0x1,1,").append(std::to_string(i)) += '\n';
  }
  expect_refused(streams, "limit of 4096 streams");
  std::filesystem::resize_file(path_, kMaxFileBytes + 1);
  EXPECT_THAT([&] { read_trace(path_); }, ThrowsMessage<BadTrace>(HasSubstr("limit of 16 GiB")));
}

TEST_F(TableTest, MiniMallocLifetimesAreHalfOpenUnlessTheColumnIsEnd) {
  const std::string rows = "b,5,9,20\na,-1,5,10\n";
  EXPECT_EQ(spell(read("id,lower,upper,size\n" + rows)), "+10@0 -10@0 +20@0 -20@0 ");
  EXPECT_EQ(spell(read("buffer,start,end,size\n" + rows)), "+10@0 +20@0 -10@0 -20@0 ");
}

TEST_F(TableTest, ASpreadsheetsTotalIsNoBuffer) {
  const std::string table = "id,lower,upper,size\na,0,5,10\nb,1,3,20\n";
  EXPECT_EQ(read(table + "Total,1,8,30\n").allocations, 2);
  EXPECT_EQ(read(table + "SUM,,,30\n").allocations, 2);
  EXPECT_EQ(read(table + "sum,1,8,4\n").allocations, 3);
  EXPECT_THAT(read(table + "Gesamt,1,8,30\n").warnings,
              ElementsAre(HasSubstr("line 4 is the sum")));
}

TEST_F(TableTest, MiniMallocOptionalColumns) {
  const std::string header = "id,lower,upper,size,alignment,gaps\n";
  const Trace trace = read(header + "a,0,9,10,4096,2-3\nnever,4,4,99,,\n");
  EXPECT_EQ(spell(trace), "+10@0 -10@0 ");
  EXPECT_EQ(trace.allocations, 2);
  EXPECT_EQ(trace.events[0].alignment_log2, 12);
  EXPECT_THAT(trace.warnings, ElementsAre(HasSubstr("gaps are not used")));
  expect_refused(header + "a,0,9,10,3,\n", "line 2: alignment '3' is not a power of two");
  expect_refused(header + "a,9,0,10,,\n", "line 2: upper '0' is before");
  EXPECT_THAT(read("id,lower,upper,size\na,0,1,10").warnings,
              ElementsAre(HasSubstr("no line end")));
}

}  // namespace
}  // namespace lamina::traces
