#include <lamina/stacks.h>

#include <lamina/host.hpp>
#include <lamina_test/failure.hpp>
#include <thread>
#include <vector>

#include "intern_table.hpp"

namespace lamina::test {
namespace {

using Lines = std::vector<uint32_t>;

// An interpreter whose frames are line numbers, innermost first.
class Stacks : public testing::Test {
 protected:
  void SetUp() override { api().stacks->set_source(&kSource); }
  void TearDown() override { api().stacks->set_source(nullptr); }

  static lamina_stack_t capture_at(Lines lines, uint32_t flags = 0) {
    running = std::move(lines);
    return api().stacks->capture(4, flags);
  }

  static std::string shown(lamina_stack_t stack) {
    const auto add = [](void* text, const lamina_frame_t* frame) {
      std::string& out = *static_cast<std::string*>(text);
      if (frame->kind == LAMINA_FRAME_SCRIPT) {
        out += concat(frame->file, ":", frame->line, " ", frame->function, ";");
      } else {
        out += frame->kind == LAMINA_FRAME_NATIVE ? concat(frame->file, ";") : "other thread;";
      }
    };
    std::string text;
    api().stacks->visit(stack, add, &text);
    return text;
  }

  static inline thread_local Lines running;
  static inline thread_local int descriptions = 0;
  static constexpr lamina_frame_source_t kSource = {
      sizeof(lamina_frame_source_t),
      [](uint64_t* out_keys, uint32_t capacity) {
        const auto count = std::min(static_cast<uint32_t>(running.size()), capacity);
        std::copy_n(running.begin(), count, out_keys);
        return count;
      },
      [](uint32_t count, lamina_frame_fn visit, void* user) {
        ++descriptions;
        for (uint32_t index = 0; index < count; ++index) {
          const lamina_frame_t frame{LAMINA_FRAME_SCRIPT, running[index], "a.py", "f"};
          visit(user, &frame);
        }
      }};
};

TEST_F(Stacks, AreDescribedOnceAndToldApart) {
  const lamina_stack_t stack = capture_at({1, 2});
  const int described = descriptions;
  EXPECT_EQ(capture_at({1, 2}), stack);
  EXPECT_EQ(descriptions, described);
  EXPECT_EQ(shown(stack), "a.py:1 f;a.py:2 f;");
  EXPECT_EQ(shown(capture_at({2, 1})), "a.py:2 f;a.py:1 f;");
  EXPECT_EQ(shown(capture_at({2})), "a.py:2 f;");
  EXPECT_EQ(shown(LAMINA_NO_STACK) + shown(UINT32_MAX), "");
}

TEST_F(Stacks, ThatAreTooDeepKeepTheirInnermostFrames) {
  Lines lines(LAMINA_MAX_FRAMES, 3);
  const lamina_stack_t deepest = capture_at(lines);
  lines.push_back(4);
  EXPECT_EQ(capture_at(lines), deepest);
}

TEST_F(Stacks, OfAThreadWithoutScriptShowTheLatestScriptLine) {
  capture_at({5});
  std::thread([] {
    EXPECT_EQ(shown(capture_at({})), "other thread;a.py:5 f;");
    EXPECT_THAT(shown(capture_at({}, LAMINA_STACK_UNWIND)),
                testing::EndsWith("loader_test;other thread;a.py:5 f;"));
  }).join();
}

TEST_F(Stacks, WithoutASourceStartInTheProgram) {
  capture_at({6});
  api().stacks->set_source(nullptr);
  const std::string text = shown(capture_at({6}));
  EXPECT_THAT(text.substr(0, text.find(';')), testing::EndsWith("loader_test"));
  EXPECT_EQ(api().stacks->capture(0, 0), LAMINA_NO_STACK);
}

TEST_F(Stacks, GetOneNumberOnAllThreads) {
  std::array<std::vector<lamina_stack_t>, 4> seen;
  {
    std::vector<std::jthread> threads;
    threads.reserve(seen.size());
    for (auto& stacks : seen) {
      threads.emplace_back([&stacks] {
        for (uint32_t line = 100; line < 2100; ++line) stacks.push_back(capture_at({line, 7}));
      });
    }
  }
  EXPECT_THAT(seen, testing::Each(seen[0]));
  EXPECT_EQ(shown(seen[0].back()), "a.py:2099 f;a.py:7 f;");
}

TEST(InternTable, RefusesNewKeysWhenFullAndKeepsTheOld) {
  struct Record {
    uint64_t key;
  };
  loader::InternTable<Record, 4> table{};
  for (uint32_t key = 1; key <= 4; ++key) EXPECT_EQ(table.add({key * uint64_t{10}}), key);
  EXPECT_EQ(table.add({50}), 0U);
  for (uint32_t key = 1; key <= 4; ++key) EXPECT_EQ(table.find(key * uint64_t{10}), key);
  // Some of these share a place in the cache with a key that was just found.
  for (uint64_t key = 50; key < 5000; ++key) ASSERT_EQ(table.find(key), 0U) << key;
  EXPECT_EQ(table.find(30), 3U);
}

}  // namespace
}  // namespace lamina::test
