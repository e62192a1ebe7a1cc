// A private pool for a captured graph, whose memory no one else gets until the pool is released.
#include <iostream>
#include <lamina/guards.hpp>
#include <lamina/host.hpp>

namespace {

void run() {
  const lamina::Chain shared = lamina::Chain::create("auto+arena");
  const lamina::Stream stream = shared.create_stream();

  lamina::Chain pool = shared.extend("arena:hold=true");
  lamina::CaptureScope capture(pool.get());
  // Begin the vendor's capture on stream.native() here.
  const lamina_block_t temporary = pool.allocate_block({.size = lamina::kMiB}, stream.get());
  pool.free_block(temporary, stream.get());
  // End the vendor's capture here.
  capture.end();

  // Each launch of the graph uses `temporary` again, so even a trim leaves it with the pool.
  pool.trim();
  const uint64_t kept = shared.statistics().device.live_bytes;
  pool.reset();  // once the graph is destroyed
  const uint64_t left = shared.statistics().device.live_bytes;

  std::cout << "the pool kept " << kept << " bytes, and left " << left << '\n';
  if (kept < lamina::kMiB || left != 0) throw lamina::Error(LAMINA_INTERNAL, "wrong figures");
}

}  // namespace

int main() {
  if (lamina::guard(run) == LAMINA_OK) return 0;
  std::cerr << "graph_pool: " << lamina::api().last_error() << '\n';
  return 1;
}
