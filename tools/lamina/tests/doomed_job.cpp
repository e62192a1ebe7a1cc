// Runs out of memory in the way that its argument names, and prints the error.
#include <cstdio>
#include <lamina/region.hpp>
#include <random>
#include <vector>

using namespace lamina;

// Exported, so that a stack names it.
extern "C" [[gnu::noinline]] LAMINA_EXPORT bool keep_a_block() {
  return lamina_malloc(64 * kMiB, 0, nullptr) != nullptr;
}

// Leaks until memory runs out, after `before` has happened to 832 MiB in another chain.
void leak_after(const std::string& before) {
  const Region region = Region::create(Chain::default_for(0), "weights");
  Chain pool = region.extend("arena:hold=true");
  pool.allocate_block({.size = 512 * kMiB});
  pool.allocate({.size = 320 * kMiB});
  if (before == "destruction") {
    pool = {};
  } else {
    region.sleep(LAMINA_SLEEP_DISCARD);
    keep_a_block();
    if (before == "wake") region.wake();
  }
  while (keep_a_block()) continue;
  std::puts(lamina_last_error());
}

int main(int /*argc*/, char** argv) {
  const std::string way = argv[1];
  if (way == "leak") {
    while (keep_a_block()) continue;
  } else if (way.starts_with("after-")) {
    leak_after(way.substr(way.find('-') + 1));
    return 0;
  } else if (way == "hidden-leak") {
    for (int i = 0; i < 160'000; ++i) lamina_malloc(256, 0, nullptr);
    while (keep_a_block()) continue;
  } else if (way == "retry-and-free") {
    std::vector<void*> blocks(160'000);
    for (void*& block : blocks) block = lamina_malloc(256, 0, nullptr);
    for (int i = 0; i < 100; ++i) lamina_malloc(kGiB, 0, nullptr);
    for (void* block : blocks) lamina_free(block, 0, 0, nullptr);
  } else if (way == "retry") {
    for (int i = 1000; i > 0; --i) lamina_malloc(2 * kGiB + i, 0, nullptr);
  } else if (way == "long") {
    keep_a_block();
    for (int i = 0; i < 140'000; ++i) lamina_free(lamina_malloc(1, 0, nullptr), 0, 0, nullptr);
    for (int i = 0; i < 160'000; ++i) lamina_malloc(256, 0, nullptr);
    lamina_malloc(kGiB, 0, nullptr);
  } else if (way == "earlier-peak") {
    std::vector<void*> blocks(8192);
    for (void*& block : blocks) block = lamina_malloc(64 * kKiB, 0, nullptr);
    for (void* block : blocks) lamina_free(block, 0, 0, nullptr);
    lamina_malloc(2 * kGiB, 0, nullptr);
  } else if (way == "churn") {
    // Block N has N + 1 KiB, and the lower N is, the more often it is replaced.
    std::vector<void*> blocks(400);
    const auto replace = [&](size_t index) {
      lamina_free(blocks[index], 0, 0, nullptr);
      blocks[index] = lamina_malloc((index + 1) * kKiB, 0, nullptr);
    };
    for (size_t index = 0; index < blocks.size(); ++index) replace(index);
    std::mt19937 random(1);
    for (int turn = 0; turn < 5000; ++turn) {
      const size_t bound = 1 + random() % blocks.size();
      replace(random() % bound);
    }
    lamina_malloc(2 * kGiB, 0, nullptr);
  } else {
    static const Chain* const pool =
        new Chain(Chain::default_for(0).extend("arena:hold=true,mode=" + way));
    pool->allocate({.size = 768 * kMiB});
    lamina_malloc(512 * kMiB, 0, nullptr);
  }
  std::puts(lamina_last_error());
}
