// Any bytes give a BadTrace, or a trace that is safe to replay.
#include <sys/mman.h>
#include <unistd.h>

#include <cstdlib>
#include <lamina_traces/trace.hpp>

namespace lamina::traces {
namespace {

void require(bool condition) {
  if (!condition) std::abort();
}

void check(const Trace& trace) {
  require(trace.event_stacks.empty() || trace.event_stacks.size() == trace.events.size());
  std::vector<uint64_t> sizes(trace.slot_count);
  uint64_t live = 0;
  for (size_t i = 0; i < trace.events.size(); ++i) {
    const Event& event = trace.events[i];
    require(event.size != 0 && event.size <= kMaxBlockBytes && event.slot < trace.slot_count);
    require(event.stream < trace.stream_count && trace.stack_of(i) < trace.stacks.size());
    require(sizes[event.slot] == (event.is_free ? event.size : 0));
    sizes[event.slot] = event.is_free ? 0 : event.size;
    live = event.is_free ? live - event.size : live + event.size;
    require(i + 1 == trace.peak_moment ? live == trace.peak_live_bytes
                                       : live <= trace.peak_live_bytes);
  }
  for (const RecordedFailure& failure : trace.failures) {
    require(failure.moment <= trace.events.size() && failure.stack < trace.stacks.size());
    require(!failure.is_fatal || failure.stream < trace.stream_count);
  }
  require(trace.stream_pools.size() == trace.stream_count);
  for (const PoolChange& change : trace.pool_changes) require(change.moment <= trace.events.size());
}

}  // namespace
}  // namespace lamina::traces

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  using namespace lamina::traces;
  static const int file = memfd_create("trace", 0);
  require(ftruncate(file, 0) == 0 && pwrite(file, data, size, 0) == static_cast<ssize_t>(size));
  try {
    check(read_trace("/proc/self/fd/" + std::to_string(file)));
  } catch (const BadTrace& error) {
    require(*error.what() != '\0');
  }
  return 0;
}
