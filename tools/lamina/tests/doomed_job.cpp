// Runs out of memory in the way that its argument names, and prints the error.
#include <cstdio>
#include <lamina/host.hpp>
#include <vector>

using namespace lamina;

// Exported, so that a stack names it.
extern "C" [[gnu::noinline]] LAMINA_EXPORT bool keep_a_block() {
  return lamina_malloc(64 * kMiB, 0, nullptr) != nullptr;
}

int main(int /*argc*/, char** argv) {
  const std::string way = argv[1];
  if (way == "leak") {
    while (keep_a_block()) continue;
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
  } else {
    static const Chain* const pool =
        new Chain(Chain::default_for(0).extend("arena:hold=true,mode=" + way));
    pool->allocate({.size = 768 * kMiB});
    lamina_malloc(512 * kMiB, 0, nullptr);
  }
  std::puts(lamina_last_error());
}
