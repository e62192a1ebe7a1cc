// What `debug` says when the process exits or faults.
#include <dlfcn.h>
#include <unistd.h>

#include <csetjmp>
#include <csignal>

#include "fixture.hpp"

namespace lamina::test {
namespace {

// Each of these runs in a process of its own.
class DebugProcess : public Debug {
 protected:
  DebugProcess() { GTEST_FLAG_SET(death_test_style, "threadsafe"); }
};

TEST_F(DebugProcess, ReportsLeaksAtExitWithoutTheDriver) {
  const auto leak = [&] {
    start();
    for (int count = 0; count < 35; ++count) allocate_here(chain_, 777);
    spy_.on_call = []() -> lamina_status_t { std::abort(); };
    std::exit(0);
  };
  EXPECT_EXIT(leak(), testing::ExitedWithCode(0),
              "leak: nobody freed block #1 \\(777 bytes.*allocate_here.*3 more blocks");
}

TEST_F(DebugProcess, WithAFindingsFileEveryBlockIsCheckedAtExit) {
  const auto overrun = [&] {
    setenv("LAMINA_FINDINGS_FILE", "/dev/null", 1);
    start();
    poke(get(1000), 1000);
    const lamina_block_t freed = get(2000);
    put(freed);
    poke(freed, 5);
    std::exit(0);
  };
  EXPECT_EXIT(overrun(), testing::ExitedWithCode(0),
              "overrun: a write at offset 1000 .*write after free: at offset 5 ");
}

TEST_F(DebugProcess, ReportsThePointerApisBadFrees) {
  if (driver_.allocate({.size = 1}).info().device_address == 0) {
    GTEST_SKIP() << "the driver has no addresses";
  }
  const auto misuse = [] {
    setenv("LAMINA_CHAIN", (driver_name() + "+debug").c_str(), 1);
    void* pointer = lamina_malloc(1000, 0, nullptr);
    lamina_free(pointer, 1000, 0, nullptr);
    lamina_free(pointer, 1000, 0, nullptr);
    lamina_free(&pointer, 0, 0, nullptr);
    lamina_free(lamina_malloc(1000, 0, nullptr), 999, 0, nullptr);
    _exit(0);
  };
  EXPECT_EXIT(misuse(), testing::ExitedWithCode(0),
              "double free: of block #1.*foreign free.*wrong size: 999 bytes .* block #2");
}

TEST_F(DebugProcess, AWriteToTheGuardPageFaults) {
  SKIP_WITHOUT(lamina_virtual_memory_table_t);
  // The driver may fault, abort or return an error.
  const auto overrun = [&] {
    start("debug:guard_page=true");
    const lamina_block_t block = get(1024);
    poke(block, 1023);
    std::fputs("the last byte is writable\n", stderr);
    _exit(guard([&] { poke(block, 1024); }));
  };
  EXPECT_DEATH(overrun(), "the last byte is writable");
}

TEST_F(DebugProcess, AFaultOnAGuardPageNamesItsBlock) {
  start("debug:guard_page=true");
  if (std::string_view(chain_.info().fallbacks).find("no fault addresses") != std::string::npos ||
      !driver_.capability<lamina_virtual_memory_table_t>()) {
    GTEST_SKIP() << chain_.info().fallbacks;
  }
  const auto overrun = [&] {
    findings_->set_handler(findings_.context, nullptr, nullptr);
    get(1024);
    const lamina_block_t block = allocate_here(chain_, 2048);
    get(1024);
    // AMD's runtime refuses a stray fill, so the stand-in beneath it reports the fault instead.
    if (void* report = dlsym(RTLD_DEFAULT, "lamina_kfd_report_fault")) {
      reinterpret_cast<void (*)(uint64_t)>(report)(block.device_address + 2048 + 4096);
      sleep(3);
      _exit(1);  // from ROCm 7 on, a fault only makes later calls fail
    } else {
      poke(block, 2048 + 4096);
    }
  };
  EXPECT_DEATH(overrun(), "offset 6144 faulted on the guard page behind block #2 .*allocate_here");
}

TEST_F(DebugProcess, TheProgramsOwnHandlerStillGetsEachFault) {
  if (driver_name() != "host") GTEST_SKIP() << "a GPU's fault is no signal";
  const auto touch = [&](int64_t offset) {
    static sigjmp_buf recovered;
    std::signal(SIGSEGV, [](int) { siglongjmp(recovered, 1); });
    start("debug:guard_page=true,frames=0");
    findings_->set_handler(findings_.context, nullptr, nullptr);
    findings_->allow_live_at_exit(findings_.context);
    const lamina_block_t block = get(1024);
    if (sigsetjmp(recovered, 1) != 0) std::exit(7);
    if (offset == 0) std::raise(SIGSEGV);
    static_cast<void>(static_cast<volatile char*>(block.host_address)[offset]);
  };
  EXPECT_EXIT(touch(1024), testing::ExitedWithCode(7), "offset 1024 faulted");
  EXPECT_EXIT(touch(0), testing::ExitedWithCode(7), "^$");
}

}  // namespace
}  // namespace lamina::test
