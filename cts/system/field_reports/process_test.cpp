// Scenarios that need a process of their own. host.cpp plays them.
#include <fcntl.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <fstream>

#include "chains.hpp"

namespace lamina::test {
namespace {

class ProcessReports : public testing::TestWithParam<const char*> {
 protected:
  // `settings` are arguments for env(1).
  static testing::AssertionResult play(const char* scenario,
                                       std::vector<std::string> settings = {}) {
    settings.insert(settings.begin(), "env");
    settings.insert(settings.end(),
                    {concat("LAMINA_CHAIN=", GetParam()), LAMINA_FIELD_HOST, scenario});
    std::vector<char*> arguments;
    arguments.reserve(settings.size() + 1);
    for (std::string& setting : settings) arguments.push_back(setting.data());
    arguments.push_back(nullptr);

    const TemporaryFolder folder;
    const std::string log = folder.path() + "/stderr";
    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_addopen(&actions, STDERR_FILENO, log.c_str(), O_WRONLY | O_CREAT,
                                     0600);
    pid_t child = 0;
    int status = -1;
    if (posix_spawnp(&child, "env", &actions, nullptr, arguments.data(), environ) == 0) {
      waitpid(child, &status, 0);
    }
    posix_spawn_file_actions_destroy(&actions);
    if (status == 0) return testing::AssertionSuccess();
    return testing::AssertionFailure() << "wait status " << status << '\n'
                                       << std::ifstream(log).rdbuf();
  }
};

TEST_P(ProcessReports, Device1LeavesDevice0Alone) { EXPECT_TRUE(play("device-1")); }

// Over all of the chains, that is more than 100 exits.
TEST_P(ProcessReports, ExitWithLiveBuffersAndLateFreesSucceeds) {
  for (size_t i = 0; i <= 100 / kChains.size(); ++i) ASSERT_TRUE(play("exit"));
}

TEST_P(ProcessReports, AForkedChildIgnoresFreesAndRefusesAllocations) { EXPECT_TRUE(play("fork")); }

TEST_P(ProcessReports, ClosingTheLibraryLeavesItsMemoryUsable) { EXPECT_TRUE(play("dlclose")); }

TEST_P(ProcessReports, OnlyTheRuntimeThatTheHostLoadedIsUsed) {
  const TemporaryFolder bundled;
  const TemporaryFolder system;
  const std::string hosts_own = bundled.path() + "/libamdhip64.so";
  for (const std::string& copy : {hosts_own, system.path() + "/libamdhip64.so.7"}) {
    std::filesystem::copy_file(std::getenv("LAMINA_HIP_LIBRARY"), copy);
  }
  const std::vector<std::string> settings{"-u", "LAMINA_HIP_LIBRARY", "HOSTS_OWN_HIP=" + hosts_own,
                                          "LD_LIBRARY_PATH=" + system.path()};
  EXPECT_TRUE(play("searched-runtime", settings));
  EXPECT_TRUE(play("loaded-runtime", settings));
}

INSTANTIATE_TEST_SUITE_P(, ProcessReports, testing::ValuesIn(kChains), spec_as_name);

}  // namespace
}  // namespace lamina::test
