// lamina-soak: a long run of allocations from many threads, with each block's contents checked.
#include <getopt.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <cstdio>
#include <fstream>
#include <future>
#include <lamina/host.hpp>
#include <lamina_test/arguments.hpp>
#include <lamina_test/counting_allocator.hpp>
#include <mutex>
#include <random>

namespace lamina {
namespace {

constexpr const char* kUsage =
    "Usage: lamina-soak [--chain host+arena] [--calls 100000000] [--threads 16] [--streams 8]\n"
    "Exit status: 0 if all contents held and host memory stayed flat, 1 if not, 2 for a bad call.";

struct Settings {
  std::string chain = "host+arena";
  uint64_t calls = 100'000'000;
  uint64_t threads = 16;
  uint64_t streams = 8;
};

// A live block, whose checked bytes were stamped on `stream`.
struct Stamped {
  lamina_block_t block;
  lamina_stream_t* stream;
  uint32_t stamp;
};

struct Shared {
  Chain chain;
  std::atomic<uint64_t> calls{0};
  std::atomic<bool> stop{false};
  std::mutex mutex;
  Stamped parcel{};  // left by one thread for the next to free
};

// Stamps are written and collected in stream order, and compared a batch at a time, so that frees
// and reuse happen with work still queued.
class Worker {
 public:
  Worker(Shared& shared, lamina_stream_t* stream, uint32_t seed)
      : shared_(shared),
        transfer_(shared.chain.capability<lamina_transfer_table_t>()),
        stream_(stream),
        random_(seed),
        log_(shared.chain.allocate({.size = kLogBytes})) {
    if (!transfer_) throw Error(LAMINA_UNSUPPORTED, "the chain cannot move bytes");
    expected_.reserve(kLogBytes / sizeof(uint32_t));
    actual_.reserve(kLogBytes / sizeof(uint32_t));
  }

  void run(uint64_t calls) {
    while (shared_.calls < calls && !shared_.stop) {
      for (size_t step = 0; step < kBatch; ++step) {
        Stamped& slot = slots_[random_() % slots_.size()];
        if (random_() % 64 == 0) trade(slot);
        retire(slot);
        slot = make();
      }
      compare();
    }
    for (Stamped& slot : slots_) retire(slot);
    Stamped last{};
    trade(last);
    retire(last);
    compare();
  }

 private:
  static constexpr size_t kBatch = 512;
  static constexpr uint64_t kCheckedBytes = 16 * kKiB;
  static constexpr uint64_t kLogBytes = 256 * kKiB;

  // Visits the whole of a small block, and both ends of a large one.
  template <class Visit>
  static void for_checked(const lamina_span_t& span, const Visit& visit) {
    if (span.size <= kCheckedBytes) return visit(span);
    constexpr uint64_t kEnd = kCheckedBytes / 2;
    visit(slice(span, 0, kEnd));
    visit(slice(span, span.size - kEnd, kEnd));
  }

  Stamped make() {
    // Most blocks are under 16 KiB; one in 256 is up to 2 MiB.
    const uint64_t most_words = random_() % 256 == 0 ? 1U << 19 : 1U << (random_() % 13);
    const uint64_t size = sizeof(uint32_t) * (1 + random_() % most_words);
    const Stamped made{shared_.chain.allocate_block({.size = size}, stream_), stream_,
                       static_cast<uint32_t>(random_())};
    ++uncounted_calls_;
    for_checked(made.block.span, [&](const lamina_span_t& part) {
      check(transfer_->fill(transfer_.context, &part, made.stamp, sizeof(made.stamp), stream_));
    });
    return made;
  }

  uint64_t logged_bytes() const { return expected_.size() * sizeof(uint32_t); }

  void retire(const Stamped& live) {
    if (live.block.span.size == 0) return;
    if (logged_bytes() + kCheckedBytes > kLogBytes) compare();
    if (live.stream != stream_) check(api().fence_order(api().fence_mark(live.stream), stream_));
    for_checked(live.block.span, [&](const lamina_span_t& part) {
      const lamina_span_t entry = slice(log_span_, logged_bytes(), part.size);
      check(transfer_->copy(transfer_.context, &part, &entry, stream_));
      expected_.insert(expected_.end(), part.size / sizeof(live.stamp), live.stamp);
    });
    shared_.chain.free_block(live.block, stream_);
    ++uncounted_calls_;
  }

  void trade(Stamped& mine) {
    const std::lock_guard lock(shared_.mutex);
    std::swap(mine, shared_.parcel);
  }

  void compare() {
    check(api().fence_wait(api().fence_mark(stream_)));
    actual_.resize(expected_.size());
    log_.read(0, actual_.data(), logged_bytes());
    if (actual_ != expected_) throw Error(LAMINA_INTERNAL, "a block lost its contents");
    expected_.clear();
    shared_.calls += std::exchange(uncounted_calls_, 0);
  }

  Shared& shared_;
  Capability<lamina_transfer_table_t> transfer_;
  lamina_stream_t* stream_;
  std::mt19937 random_;
  Buffer log_;
  lamina_span_t log_span_ = log_.info().span;
  std::array<Stamped, 64> slots_{};
  std::vector<uint32_t> expected_;
  std::vector<uint32_t> actual_;
  uint64_t uncounted_calls_ = 0;
};

uint64_t resident_bytes() {
  uint64_t total_pages = 0;
  uint64_t resident_pages = 0;
  std::ifstream("/proc/self/statm") >> total_pages >> resident_pages;
  return resident_pages * static_cast<uint64_t>(sysconf(_SC_PAGESIZE));
}

// The peaks of one figure in each half of the run.
class Trend {
 public:
  Trend(const char* name, uint64_t slack) : name_(name), slack_(slack) {}

  void sample(bool second_half, uint64_t bytes) {
    uint64_t& peak = second_half ? late_ : early_;
    peak = std::max(peak, bytes);
  }
  // A steady leak would double the figure; chance adds far less.
  bool report() const {
    const bool flat = late_ <= early_ + early_ / 4 + slack_;
    std::printf("%s: at most %s in the first half and %s in the second: %s\n", name_,
                format_size(early_).c_str(), format_size(late_).c_str(), flat ? "flat" : "GROWING");
    return flat;
  }

 private:
  const char* name_;
  uint64_t slack_;
  uint64_t early_ = 0;
  uint64_t late_ = 0;
};

bool soak(const Settings& settings, const Chain& chain,
          const test::CountingAllocator& host_memory) {
  Shared shared{chain};
  std::vector<Stream> streams(settings.streams);
  for (Stream& stream : streams) stream = chain.create_stream();
  std::vector<std::future<void>> workers(settings.threads);
  for (uint32_t index = 0; index < workers.size(); ++index) {
    workers[index] = std::async(std::launch::async, [&, index] {
      try {
        Worker(shared, streams[index % streams.size()].get(), index).run(settings.calls);
      } catch (const Error&) {
        shared.stop = true;
        throw;
      }
    });
  }

  Trend resident("resident memory", 32 * kMiB);
  Trend bookkeeping("bookkeeping", kMiB);
  uint64_t tenths = 0;
  for (std::future<void>& worker : workers) {
    do {
      const uint64_t calls = shared.calls;
      resident.sample(calls > settings.calls / 2, resident_bytes());
      bookkeeping.sample(calls > settings.calls / 2, host_memory.live_bytes());
      if (std::exchange(tenths, calls * 10 / settings.calls) == calls * 10 / settings.calls)
        continue;
      std::puts(concat(calls, " calls: resident ", format_size(resident_bytes()), ", bookkeeping ",
                       format_size(host_memory.live_bytes()), ", footprint ",
                       format_size(chain.driver().statistics().device.held_bytes))
                    .c_str());
      std::fflush(stdout);
    } while (worker.wait_for(std::chrono::milliseconds(5)) != std::future_status::ready);
    worker.get();
  }

  std::puts(concat(chain.info().spec, ": ", shared.calls.load(), " calls from ", settings.threads,
                   " threads on ", settings.streams, " streams, all contents intact")
                .c_str());
  const bool resident_flat = resident.report();
  return bookkeeping.report() && resident_flat;
}

Settings read_settings(int argc, char** argv) {
  constexpr std::array kFlags = {option{"chain", required_argument, nullptr, 'c'},
                                 option{"calls", required_argument, nullptr, 'n'},
                                 option{"threads", required_argument, nullptr, 't'},
                                 option{"streams", required_argument, nullptr, 's'}, option{}};
  Settings settings;
  for (int flag = 0; (flag = getopt_long(argc, argv, "", kFlags.data(), nullptr)) != -1;) {
    if (flag == 'c') settings.chain = optarg;
    if (flag == 'n') settings.calls = test::read_count("--calls", optarg, 1'000'000'000'000);
    if (flag == 't') settings.threads = test::read_count("--threads", optarg, 256);
    if (flag == 's') settings.streams = test::read_count("--streams", optarg, 256);
    if (flag == '?') throw Error(LAMINA_INVALID_ARGUMENT, kUsage);
  }
  if (optind < argc) throw Error(LAMINA_INVALID_ARGUMENT, kUsage);
  return settings;
}

}  // namespace
}  // namespace lamina

int main(int argc, char** argv) {
  lamina::test::CountingAllocator host_memory;
  lamina::Chain chain;
  try {
    const lamina::Settings settings = lamina::read_settings(argc, argv);
    chain = lamina::Chain::create(settings.chain, {.host_allocator = host_memory.get()});
    return lamina::soak(settings, chain, host_memory) ? 0 : 1;
  } catch (const lamina::Error& error) {
    std::fprintf(stderr, "lamina-soak: %s\n", error.what());
    return chain ? 1 : 2;
  }
}
