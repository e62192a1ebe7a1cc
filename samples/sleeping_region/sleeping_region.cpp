// Lends a region's memory to other work, and gets it back with its contents.
#include <cstdio>
#include <lamina/region.hpp>

int main(int count, char** arguments) try {
  const lamina::Chain chain =
      lamina::Chain::create(count > 1 ? arguments[1] : "auto+limit:100mib+arena");
  const lamina::Region weights = lamina::Region::create(chain, "weights");
  const lamina::Buffer buffer = weights.allocate({.size = 64 * lamina::kMiB});
  buffer.fill(7);

  weights.sleep();
  // The budget has no room for both.
  chain.allocate({.size = 64 * lamina::kMiB}).fill(0);
  weights.wake();

  uint8_t last = 0;
  buffer.read(buffer.size() - 1, &last, 1);
  std::printf("after the wake, the last byte is %d\n", last);
  return last == 7 ? 0 : 1;
} catch (const lamina::Error& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
