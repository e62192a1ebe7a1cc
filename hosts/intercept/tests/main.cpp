// Runs each test in a process of its own, since a default chain lasts as long as its process.
#include <gtest/gtest.h>
#include <sys/wait.h>
#include <unistd.h>

int main(int argc, char** argv) {
  testing::InitGoogleTest(&argc, argv);
  if (GTEST_FLAG_GET(filter) != "*" || GTEST_FLAG_GET(list_tests)) return RUN_ALL_TESTS();
  const testing::UnitTest& all = *testing::UnitTest::GetInstance();
  int failures = 0;
  for (int suite_index = 0; suite_index < all.total_test_suite_count(); ++suite_index) {
    const testing::TestSuite& suite = *all.GetTestSuite(suite_index);
    for (int index = 0; index < suite.total_test_count(); ++index) {
      const std::string name = std::string(suite.name()) + "." + suite.GetTestInfo(index)->name();
      const pid_t child = fork();
      if (child == 0) {
        GTEST_FLAG_SET(filter, name);
        return RUN_ALL_TESTS();
      }
      int status = -1;
      waitpid(child, &status, 0);
      if (status == 0) continue;
      std::fprintf(stderr, "%s ended with status %#x\n", name.c_str(), status);
      ++failures;
    }
  }
  return failures == 0 ? 0 : 1;
}
