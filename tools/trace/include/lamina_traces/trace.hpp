// A recording of allocations, in one form for every file format.
#pragma once

#include <algorithm>
#include <cstdint>
#include <functional>
#include <optional>
#include <stdexcept>
#include <string>
#include <string_view>
#include <vector>

namespace lamina::traces {

inline constexpr uint64_t kMaxFileBytes = uint64_t{16} << 30;  // after decompression too
inline constexpr uint64_t kMaxExpansion = 800;                 // of gzip, whose own is 1032
inline constexpr uint64_t kMaxEvents = 100'000'000;
inline constexpr uint64_t kMaxStreams = 4096;
inline constexpr uint64_t kMaxTextBytes = uint64_t{1} << 20;  // one row or one string
inline constexpr uint64_t kMaxNesting = 64;
inline constexpr uint64_t kMaxBlockBytes = uint64_t{1} << 56;

// A file that cannot be read. The message names the place, the cause and the remedy.
class BadTrace : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

struct Event {
  uint64_t size;    // at least 1; a free has its block's
  uint32_t slot;    // pairs a free with its allocation, and is then used again
  uint16_t stream;  // counted from 0
  uint8_t alignment_log2;
  bool is_free;
};

// A moment is a count of events: the state after that many.
using Moment = uint64_t;

// A request that failed when the trace was recorded. It is no event.
struct RecordedFailure {
  Moment moment = 0;
  uint64_t size = 0;
  uint64_t live_bytes = 0;
  uint32_t stack = 0;
  // What the file says of that moment.
  std::optional<uint64_t> device_free_bytes;  // or what was left of the budget
  std::optional<uint64_t> device_bytes;
  std::optional<uint64_t> budget_bytes;
  std::optional<uint64_t> process_bytes;
  bool in_capture = false;
  // The job did not go on after it: it is the last failure, or an earlier try of that request.
  // The rest is set only for the last.
  bool is_fatal = false;
  uint16_t stream = 0;
  uint64_t idle_in_pools = 0;
  uint64_t idle_on_other_streams = 0;
};

// A private pool, such as a graph's, keeps what it has held. From `moment` on this one holds at
// least `bytes`; with 0 it gives back what is idle.
struct PoolChange {
  Moment moment;
  uint32_t pool;
  uint64_t bytes;

  bool operator==(const PoolChange&) const = default;
};

// What the original allocator held from the device, from `moment` on.
struct Reservation {
  Moment moment;
  uint64_t bytes;
};

// Frames as text, innermost first.
using Stack = std::vector<std::string>;

struct Trace {
  std::string format;
  std::optional<uint32_t> device;

  // Starts with one allocation for each block that was live before the recording.
  std::vector<Event> events;
  uint32_t slot_count = 0;
  uint32_t stream_count = 0;  // a stream counts once more for each pool that it uses
  uint32_t recorded_streams = 0;
  std::vector<uint32_t> stream_pools;  // by stream: its pool, counted from 1, or else 0
  std::vector<PoolChange> pool_changes;
  bool recorded_on_lamina = false;

  uint64_t allocations = 0;  // recorded ones, those of no bytes included
  uint64_t frees = 0;
  uint64_t unmatched_frees = 0;
  uint64_t prior_blocks = 0;
  uint64_t prior_bytes = 0;
  uint64_t peak_live_bytes = 0;
  Moment peak_moment = 0;

  std::vector<RecordedFailure> failures;
  std::vector<Reservation> reservations;  // empty if the file does not say
  std::vector<Stack> stacks{Stack{}};     // the first is empty, for blocks that have none
  std::vector<uint32_t> event_stacks;     // as long as `events`, or empty
  std::vector<std::string> warnings;

  uint32_t stack_of(uint64_t event) const { return event_stacks.empty() ? 0 : event_stacks[event]; }
  // The indices of the allocations that are live at `moment`, in no order.
  std::vector<uint32_t> live_at(Moment moment) const;
  std::optional<uint64_t> reserved_at(Moment moment) const;
  std::optional<uint64_t> peak_reserved() const;
  // They come first among the failures.
  size_t survived_failures() const {
    return static_cast<size_t>(std::ranges::count(failures, false, &RecordedFailure::is_fatal));
  }
  const RecordedFailure* fatal_failure() const {
    return !failures.empty() && failures.back().is_fatal ? &failures.back() : nullptr;
  }
};

struct ReadOptions {
  // Needed only for a file that has several.
  std::optional<uint32_t> device;
  // Called now and then with the share of the file that has been read.
  std::function<void(double)> progress;
};

// Reads an RMM log, a PyTorch snapshot or a MiniMalloc table, plain or gzipped. "-" is stdin.
Trace read_trace(const std::string& path, const ReadOptions& options = {});

// Text from a file, made safe for a terminal and cut to about `most` bytes.
std::string printable(std::string_view text, size_t most = 60);
// The same, but the start is cut, as suits a path.
std::string printable_end(std::string_view text, size_t most);

}  // namespace lamina::traces
