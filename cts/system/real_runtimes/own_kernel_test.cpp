// A program's own kernel, compiled by hipRTC, on the stand-in for the kernel driver.
#include <gtest/gtest.h>

#include <cstdlib>
#include <lamina/host.hpp>
#include <lamina_sim/library.hpp>
#include <vector>

namespace lamina::test {
namespace {

constexpr const char* kSource =
    R"(extern "C" __global__ void set_to_two(int* word) { *word = 2; })";

std::vector<char> compile_kernel() {
  const sim::Library rtc("libhiprtc.so.6");
  void* program = nullptr;
  size_t size = 0;
  using Create = int(void**, const char*, const char*, int, const char**, const char**);
  EXPECT_EQ(rtc.function<Create>("hiprtcCreateProgram")(&program, kSource, "", 0, {}, {}), 0);
  EXPECT_EQ(rtc.function<int(void*, int, const char**)>("hiprtcCompileProgram")(program, 0, {}), 0);
  EXPECT_EQ(rtc.function<int(void*, size_t*)>("hiprtcGetCodeSize")(program, &size), 0);
  std::vector<char> code(size);
  EXPECT_EQ(rtc.function<int(void*, char*)>("hiprtcGetCode")(program, code.data()), 0);
  EXPECT_EQ(rtc.function<int(void**)>("hiprtcDestroyProgram")(&program), 0);
  return code;
}

// Returns what became of a word that held 1.
int run_kernel() {
  const Chain chain = Chain::create("hip+arena");
  const Buffer buffer = chain.allocate({.size = sizeof(int)});
  int word = 1;
  buffer.write(0, &word, sizeof(word));

  const sim::Library hip;
  const std::vector<char> code = compile_kernel();
  void* module = nullptr;
  void* kernel = nullptr;
  EXPECT_EQ(hip.function<int(void**, const void*)>("hipModuleLoadData")(&module, code.data()), 0);
  using Find = int(void**, void*, const char*);
  EXPECT_EQ(hip.function<Find>("hipModuleGetFunction")(&kernel, module, "set_to_two"), 0);
  const lamina_span_t span = buffer.info().span;
  uint64_t address = span.handle + span.offset;
  void* argument = &address;
  using Launch = int(void*, int, int, int, int, int, int, int, void*, void**, void**);
  const auto launch = hip.function<Launch>("hipModuleLaunchKernel");
  EXPECT_EQ(launch(kernel, 1, 1, 1, 1, 1, 1, 0, nullptr, &argument, nullptr), 0);
  chain.synchronize();
  buffer.read(0, &word, sizeof(word));
  return word;
}

TEST(OwnKernel, AbortsByDefault) {
  // The stand-in reads its settings once, so the child must be a fresh process.
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  unsetenv("LAMINA_KFD_SKIP_KERNELS");
  EXPECT_DEATH(run_kernel(), "cannot run the kernel 'set_to_two");
  setenv("LAMINA_KFD_SKIP_KERNELS", "1", 1);
}

TEST(OwnKernel, DoesNothingOnRequest) { EXPECT_EQ(run_kernel(), 1); }

}  // namespace
}  // namespace lamina::test
