// What the conformance suite does not reach: misused pages, the system's limits, and fault
// handlers.
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <unistd.h>

#include <atomic>
#include <csignal>
#include <lamina/external.hpp>
#include <lamina_test/failure.hpp>

namespace lamina::test {
namespace {

constexpr uint64_t kPage = 2 * kMiB;

class HostDriver : public testing::Test {
 protected:
  std::string try_allocate(const lamina_request_t& request) const {
    lamina_block_t block{};
    return outcome(api().block_allocate(chain_.get(), &request, LAMINA_HOST_STREAM, &block));
  }

  const Chain chain_ = Chain::create("host");
  const Capability<lamina_virtual_memory_table_t> mapper_ =
      chain_.capability<lamina_virtual_memory_table_t>();
};

TEST_F(HostDriver, PagesAndRangesMustBeWholeAndOfTheDeviceHeap) {
  lamina_pages_t pages{};
  EXPECT_EQ(mapper_->query_pages(mapper_.context, 1, &pages), LAMINA_UNSUPPORTED);
  check(mapper_->query_pages(mapper_.context, 0, &pages));
  EXPECT_THAT(
      try_allocate({.size = kPage + 1, .flags = LAMINA_REQUEST_PAGE, .source = pages.source}),
      says("invalid argument", "multiples of 2097152"));

  lamina_block_t range{};
  EXPECT_EQ(mapper_->reserve(mapper_.context, 1, kPage, &range), LAMINA_UNSUPPORTED);
  EXPECT_EQ(mapper_->reserve(mapper_.context, 0, kPage / 2, &range), LAMINA_INVALID_ARGUMENT);
  EXPECT_EQ(mapper_->reserve(mapper_.context, 0, 4 * LAMINA_MAX_SIZE, &range),
            LAMINA_OUT_OF_MEMORY);
}

TEST_F(HostDriver, AMapThatFailsHalfwayLeavesNothingMapped) {
  lamina_pages_t pages{};
  check(mapper_->query_pages(mapper_.context, 0, &pages));
  const lamina_block_t page =
      chain_.allocate_block({.size = kPage, .flags = LAMINA_REQUEST_PAGE, .source = pages.source});
  lamina_block_t range{};
  check(mapper_->reserve(mapper_.context, 0, 2 * kPage, &range));
  EXPECT_THAT(outcome(mapper_->map(mapper_.context, &range.span, &page.span, 1)),
              says("invalid argument", "cover the target"));

  // The system refuses the second, whose offset is not that of a page.
  const std::array spans = {page.span, slice(page.span, 1, kPage)};
  EXPECT_THAT(outcome(mapper_->map(mapper_.context, &range.span, spans.data(), 2)),
              says("device error", "mmap"));
  EXPECT_DEATH(*static_cast<volatile char*>(range.host_address) = 1, "");
  check(mapper_->release(mapper_.context, &range.span));
  chain_.free_block(page);
}

TEST_F(HostDriver, ALimitOnFileSizesIsRespectedInsteadOfEndingTheProcess) {
  rlimit before{};
  getrlimit(RLIMIT_FSIZE, &before);
  const rlimit small{kMiB, before.rlim_max};
  ASSERT_EQ(setrlimit(RLIMIT_FSIZE, &small), 0);
  const std::string exportable =
      try_allocate({.size = 2 * kMiB, .export_type = LAMINA_EXTERNAL_FD});
  const Chain limited = Chain::create("host");
  setrlimit(RLIMIT_FSIZE, &before);
  EXPECT_THAT(exportable, says("out of range", "ulimit -f"));
  EXPECT_FALSE(limited.capability<lamina_virtual_memory_table_t>());
}

TEST_F(HostDriver, AFileThatIsShortOrCannotBeMappedIsRefused) {
  const auto try_import = [&](const Descriptor& file, uint64_t size, uint32_t count) {
    const lamina_external_t piece{.type = LAMINA_EXTERNAL_FD,
                                  .fd = file.get(),
                                  .size = size,
                                  .object_size = size,
                                  .format = LAMINA_FORMAT_FILE};
    const std::array pieces = {piece, piece};
    return try_allocate({.size = count * size,
                         .flags = LAMINA_REQUEST_IMPORT,
                         .external = pieces.data(),
                         .external_count = count});
  };
  const Descriptor file(memfd_create("test", MFD_ALLOW_SEALING));
  ASSERT_EQ(ftruncate(file.get(), kMiB), 0);
  EXPECT_THAT(try_import(file, 2 * kMiB, 1), says("truncated"));
  EXPECT_THAT(try_import(file, kMiB, 2), says("cannot be joined"));
  ASSERT_EQ(fcntl(file.get(), F_ADD_SEALS, F_SEAL_WRITE), 0);
  EXPECT_THAT(try_import(file, kMiB, 1), says("mapping the descriptor"));
}

// The driver installs its signal handler once, so each case runs in a process of its own.
class HostFaults : public HostDriver {
 protected:
  HostFaults() { GTEST_FLAG_SET(death_test_style, "threadsafe"); }

  // Touches a forbidden page, which the program's own handler then opens.
  void exit_with_0_if_both_handlers_run(struct sigaction programs) const {
    page = static_cast<char*>(mmap(nullptr, 1, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
    watch_after(programs);
    *static_cast<volatile char*>(page + 5) = 1;
    std::exit(reported == reinterpret_cast<uintptr_t>(page + 5) ? 0 : 1);
  }

  void watch_after(struct sigaction programs) const {
    sigaction(SIGSEGV, &programs, nullptr);
    const auto faults = chain_.capability<lamina_faults_table_t>();
    check(faults->watch(faults.context, [](uint64_t address) { reported = address; }));
  }

  static void open_page() { mprotect(page, 1, PROT_READ | PROT_WRITE); }

  static inline char* page = nullptr;
  static inline std::atomic<uint64_t> reported{0};
};

TEST_F(HostFaults, TheProgramsOwnHandlerStillRuns) {
  struct sigaction plain {};
  plain.sa_handler = [](int) { open_page(); };
  EXPECT_EXIT(exit_with_0_if_both_handlers_run(plain), testing::ExitedWithCode(0), "");

  struct sigaction with_info {};
  with_info.sa_sigaction = [](int, siginfo_t*, void*) { open_page(); };
  with_info.sa_flags = SA_SIGINFO;
  EXPECT_EXIT(exit_with_0_if_both_handlers_run(with_info), testing::ExitedWithCode(0), "");
}

TEST_F(HostFaults, ASignalThatWasSentIsNoFault) {
  const auto send_signal = [&] {
    struct sigaction ignoring {};
    ignoring.sa_handler = SIG_IGN;
    watch_after(ignoring);
    reported = 1;
    raise(SIGSEGV);
    std::exit(reported == 1 ? 0 : 1);
  };
  EXPECT_EXIT(send_signal(), testing::ExitedWithCode(0), "");
}

}  // namespace
}  // namespace lamina::test
