// What a finding says, and where it goes.
#include <lamina/stacks.h>
#include <unistd.h>

#include <fstream>
#include <sstream>

#include "fixture.hpp"

namespace lamina::test {

[[gnu::noinline, gnu::visibility("default")]] void free_here(const Chain& chain,
                                                             const lamina_block_t& block,
                                                             lamina_stream_t* user = nullptr) {
  api().block_free_after(chain.get(), &block, LAMINA_HOST_STREAM, &user, user != nullptr ? 1 : 0);
}

namespace {

using testing::Not;
using Reports = Debug;

TEST_F(Reports, NameWhoFreedTheBlockAndWhoFreedItAgain) {
  start();
  const lamina_block_t block = allocate_here(chain_, 100);
  poke(block, 100);
  ASSERT_EQ(check_now().size(), 1U);
  EXPECT_EQ(free_stack_, "");

  free_here(chain_, block);
  try_put(block);
  ASSERT_EQ(take().size(), 1U);
  EXPECT_THAT(stack_, AllOf(HasSubstr("allocate_here"), Not(HasSubstr(".so+"))));
  EXPECT_THAT(free_stack_, HasSubstr("free_here"));
  EXPECT_THAT(message_, HasSubstr(concat("allocated by\n", stack_, "and freed by\n", free_stack_,
                                         "the bad free is by\n  #0 ")));
}

TEST_F(Reports, NameTheCallerOfAFreeThatWasDelayed) {
  SKIP_WITHOUT(lamina_streams_table_t);
  start();
  const Stream user = driver_.create_stream();
  const lamina_block_t block = get(100);
  poke(block, 100);
  Stall stall(user.get());
  free_here(chain_, block, user.get());
  EXPECT_EQ(counters().live_bytes, 100U);
  stall.release();
  chain_.synchronize();
  ASSERT_EQ(take().size(), 1U);
  EXPECT_THAT(free_stack_, HasSubstr("free_here"));
}

TEST_F(Reports, ShowTheProgramsOwnLinesBehindAFrameworksFrames) {
  constexpr uint32_t kDepth = 40;
  static constexpr lamina_frame_source_t kSource = {
      sizeof(lamina_frame_source_t),
      [](uint64_t* out_keys, uint32_t) {
        for (uint32_t index = 0; index < kDepth; ++index) out_keys[index] = index;
        return kDepth;
      },
      [](uint32_t count, lamina_frame_fn visit, void* user) {
        for (uint32_t line = 1; line <= count; ++line) {
          const char* file = line < count ? "/site-packages/nn.py" : "train.py";
          const lamina_frame_t frame{LAMINA_FRAME_SCRIPT, line, file, "f"};
          visit(user, &frame);
        }
      }};
  start("debug:frames=2");
  api().stacks->set_source(&kSource);
  const lamina_block_t block = get(100);
  api().stacks->set_source(nullptr);
  findings_->report_leaks(findings_.context);
  ASSERT_EQ(take().size(), 1U);
  EXPECT_EQ(stack_,
            "  #0 f (/site-packages/nn.py:1)\n  #1 f (/site-packages/nn.py:2)\n"
            "  #39 f (train.py:40)\n");
  put(block);
}

TEST_F(Reports, AreCountedAndKeptUntilTaken) {
  start("debug:frames=0");
  const lamina_block_t block = cycle({.size = 100});
  for (int count = 0; count < 1000; ++count) try_put(block);
  EXPECT_EQ(take().size(), 1000U);
  std::array<char, 13> text{};
  EXPECT_EQ(findings_->take_findings(findings_.context, text.data(), text.size()), 1000U);
  EXPECT_STREQ(text.data(), "double free:");
  EXPECT_EQ(findings_->take_findings(findings_.context, text.data(), text.size()), 0U);
  EXPECT_STREQ(text.data(), "");
}

TEST_F(Reports, AreAddedToTheFindingsFile) {
  const std::string path = concat(testing::TempDir(), "lamina-findings-", getpid());
  std::ofstream(path) << "earlier\n";
  start();
  const lamina_block_t block = cycle({.size = 100});
  setenv("LAMINA_FINDINGS_FILE", path.c_str(), 1);
  try_put(block);
  std::ostringstream kept;
  kept << std::ifstream(path).rdbuf();
  EXPECT_EQ(kept.str(), "earlier\n" + message_);

  setenv("LAMINA_FINDINGS_FILE", (path + "/below-a-file").c_str(), 1);
  testing::internal::CaptureStderr();
  try_put(block);
  EXPECT_THAT(testing::internal::GetCapturedStderr(), HasSubstr("cannot add a finding to"));
  EXPECT_EQ(take().size(), 2U);
  unsetenv("LAMINA_FINDINGS_FILE");
  unlink(path.c_str());
}

}  // namespace
}  // namespace lamina::test
