// What the layer does by itself. tools/lamina/tests/test_explain.py reads the files that it writes.
#include <sys/resource.h>
#include <unistd.h>

#include <filesystem>
#include <fstream>
#include <lamina_test/failure.hpp>
#include <thread>

namespace lamina::test {
namespace {

namespace fs = std::filesystem;
using testing::ElementsAre;
using testing::ExitedWithCode;
using testing::IsEmpty;
using testing::Not;

class ExplainLayer : public testing::Test {
 protected:
  ExplainLayer() {
    fs::create_directory(folder_);
    set_command("echo The verdict.");
  }
  ~ExplainLayer() override { fs::remove_all(folder_); }

  // A script stands for `lamina replay`.
  void set_command(const std::string& script) const {
    std::ofstream(command_) << "#!/bin/sh\n" << script << "\n";
    fs::permissions(command_, fs::perms::owner_all);
    setenv("LAMINA_EXPLAIN_COMMAND", command_.c_str(), 1);
  }
  Chain chain(const std::string& spec = "host+limit:64mib+arena") const {
    return Chain::create(concat(spec, "+explain:\"", folder_.string(), "\""));
  }
  static std::string refusal(const Chain& chain) {
    const lamina_request_t request{.size = kGiB};
    lamina_block_t block{};
    return outcome(api().block_allocate(chain.get(), &request, LAMINA_HOST_STREAM, &block));
  }
  std::vector<fs::path> reports() const {
    std::vector<fs::path> paths(fs::directory_iterator(folder_), {});
    std::erase(paths, command_);
    return paths;
  }
  fs::path snapshot(const std::string& rank = "") const {
    return folder_ / concat("lamina-oom", rank, ".", getpid(), ".dev0.pickle");
  }

  fs::path folder_ = testing::TempDir() + concat("lamina-explain-", getpid());
  fs::path command_ = folder_ / "command";
};
using ExplainLayerDeathTest = ExplainLayer;

TEST_F(ExplainLayer, TheReplaysVerdictReplacesTheLoaders) {
  setenv("RANK", "3", 1);
  const std::string error = refusal(chain());
  unsetenv("RANK");
  EXPECT_THAT(error, AllOf(says("\n  The verdict.\n", snapshot(".rank3").string(), "budget is"),
                           Not(says("The job needs"))));
  EXPECT_THAT(reports(), ElementsAre(snapshot(".rank3")));
}

TEST_F(ExplainLayer, WithoutTheCommandThereIsStillAHistory) {
  fs::remove(command_);
  EXPECT_THAT(refusal(chain("addressless+limit:64mib")),
              says("The job needs", snapshot().string()));
  EXPECT_THAT(reports(), ElementsAre(snapshot()));
}

TEST_F(ExplainLayer, AFileThatCannotBeWrittenFailsNothingAndLeavesNothing) {
  const Chain limited = chain();
  const Buffer live = limited.allocate({.size = kMiB});
  rlimit before{};
  getrlimit(RLIMIT_FSIZE, &before);
  const rlimit tiny{16, before.rlim_max};
  setrlimit(RLIMIT_FSIZE, &tiny);
  const std::string error = refusal(limited);
  setrlimit(RLIMIT_FSIZE, &before);
  EXPECT_THAT(error, says("The job needs", "There is no report", "File too large"));
  EXPECT_THAT(reports(), IsEmpty());
  EXPECT_EQ(limited.allocate({.size = kMiB}).size(), kMiB);
}

TEST_F(ExplainLayer, APageThatTheReplayDiedOnIsRemoved) {
  set_command(R"(if [ -n "$5" ]; then echo '<html' >"$5"; kill -9 $$; fi; echo The verdict.)");
  EXPECT_THAT(refusal(chain()), AllOf(says("The verdict."), Not(says("Report:"))));
  EXPECT_THAT(reports(), ElementsAre(snapshot()));
}

TEST_F(ExplainLayer, TheFileStopsGrowingHoweverLongTheJobRuns) {
  const Chain limited = chain();
  const auto size_after_more_work = [&] {
    const auto work = [&] {
      for (int i = 0; i < 70'000; ++i) limited.free_block(limited.allocate_block({.size = 256}));
    };
    std::thread one(work);
    std::thread other(work);
    one.join();
    other.join();
    return refusal(limited), static_cast<double>(fs::file_size(snapshot()));
  };
  const double first = size_after_more_work();
  EXPECT_GT(first, 1e6);
  EXPECT_NEAR(size_after_more_work(), first, first / 100);
}

TEST_F(ExplainLayer, TheVariablePutsOneOnEveryChainAndFiguresStayTheSame) {
  setenv("LAMINA_EXPLAIN", folder_.c_str(), 1);
  const Chain shared = Chain::create("host+arena");
  const Chain pool = shared.extend("arena:hold=true");
  unsetenv("LAMINA_EXPLAIN");
  EXPECT_STREQ(pool.info().spec, "host+arena+explain+arena:hold=true+explain");
  pool.allocate({.size = 8 * kMiB});
  EXPECT_EQ(pool.statistics().device.held_bytes, 8 * kMiB);
  EXPECT_EQ(pool.statistics().device.live_bytes, 0);
}

TEST_F(ExplainLayerDeathTest, ARefusalTooSoonForAReplayIsStillSavedAndReplayedAtExit) {
  set_command(R"(if [ -e "$0.ran" ]; then echo The last verdict.; exit; fi
                 : >"$0.ran"; : >"$5"; /bin/sleep 1.2; echo The first.)");
  const auto job = [&] {
    const Chain limited = chain();
    const fs::path page = snapshot().replace_extension(".html");
    const bool had_page = refusal(limited).find("Report: " + page.string()) != std::string::npos;
    fs::remove(snapshot());
    const bool is_put_off = refusal(limited).find("memory: lamina replay") != std::string::npos;
    limited.allocate({.size = 8});
    std::exit(had_page && is_put_off && fs::exists(snapshot()) && !fs::exists(page) ? 0 : 1);
  };
  EXPECT_EXIT(job(), ExitedWithCode(0), "The first.*The last verdict");
}

}  // namespace
}  // namespace lamina::test
