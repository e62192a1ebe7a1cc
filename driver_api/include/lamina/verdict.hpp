// Why a request ran out of memory. The loader's error and `lamina replay` both decide it here.
#pragma once

#include <algorithm>
#include <lamina/block.hpp>
#include <lamina/error.hpp>
#include <optional>
#include <string>

namespace lamina {

// Who had a device's memory when a request was refused. All figures are bytes.
struct Shortage {
  uint64_t request = 0;
  uint64_t live = 0;
  uint64_t held = 0;  // by the allocator, live or idle
  uint64_t free = 0;  // what it could still have taken
  uint64_t idle_in_pools = 0;
  uint64_t idle_on_other_streams = 0;
  bool in_capture = false;
  std::optional<uint64_t> limit;    // set if a budget refused the request, and not the card
  std::optional<uint64_t> card;     // its size
  std::optional<uint64_t> process;  // all that this process has on the card
  // Live bytes that piled up step by step, which only a history shows.
  uint64_t grown = 0;

  uint64_t needed() const { return live + request; }
  uint64_t room() const { return limit.value_or(held + free); }
  uint64_t shortfall() const { return excess(needed(), room()); }
  uint64_t idle() const { return excess(held, live); }
  // No allocator does without about 1% for rounding.
  bool could_fit() const { return needed() <= room() - room() / 100; }

  uint64_t outside() const { return limit ? 0 : excess(card.value_or(0), held + free); }
  uint64_t rest_of_process() const {
    return std::min(excess(process.value_or(0), held), outside());
  }
  uint64_t other_processes() const { return outside() - rest_of_process(); }
};

enum class Cause {
  kTooLarge,
  kFragmentation,
  kGraphPools,
  kOtherStreams,
  kGrowth,
  kOtherProcess,
  kOtherLibrary,
  kAllocatorLimit,
};

// Of the holders whose memory would have let the request through, the largest is the cause.
inline Cause diagnose(const Shortage& shortage) {
  const uint64_t lacking = shortage.shortfall();
  const uint64_t usable_idle = shortage.could_fit() ? shortage.idle() : 0;
  // What keeps growing would fill any card, so it comes before those who share this one.
  if (shortage.grown > std::max({lacking, usable_idle, shortage.room() / 50}))
    return Cause::kGrowth;

  // A context and its kernels take up to about this much, and no job can do without them.
  constexpr uint64_t kContext = kGiB;
  const uint64_t library = excess(shortage.rest_of_process(), kContext);
  const uint64_t others = excess(shortage.other_processes(), shortage.process ? 0 : kContext);
  if (shortage.free < shortage.request || !shortage.could_fit()) {
    const uint64_t least = std::max({lacking, usable_idle, shortage.card.value_or(0) / 20, 1UL});
    if (others >= std::max(least, library)) return Cause::kOtherProcess;
    if (library >= least) return Cause::kOtherLibrary;
  }
  if (!shortage.could_fit()) return Cause::kTooLarge;
  if (shortage.free >= std::max(shortage.request, usable_idle)) return Cause::kAllocatorLimit;

  const uint64_t pools = shortage.idle_in_pools;
  const uint64_t streams = shortage.idle_on_other_streams;
  const uint64_t own = excess(usable_idle, pools + streams);
  if (shortage.in_capture || pools > std::max(own, streams)) return Cause::kGraphPools;
  return streams > own ? Cause::kOtherStreams : Cause::kFragmentation;
}

// The cause as one sentence.
inline std::string verdict(const Shortage& shortage) {
  const auto size = format_size;
  const char* const source = shortage.limit ? "its limit allows" : "the card has";
  const std::string of_card = concat(" of the card's ", size(shortage.card.value_or(0)),
                                     ", which leaves the job ", size(shortage.room()), ".");
  const std::string request = concat("the request for ", size(shortage.request));
  switch (diagnose(shortage)) {
    case Cause::kTooLarge:
      if (shortage.shortfall() == 0) {
        return concat("The job needs all that ", source, ": at least ", size(shortage.needed()),
                      " of ", size(shortage.room()), ", which leaves too little for rounding.");
      }
      return concat("The job needs more than ", source, ": at least ", size(shortage.needed()),
                    ", which is ", size(shortage.shortfall()), " more than the ",
                    size(shortage.room()), " that it can get.");
    case Cause::kFragmentation:
      return concat("Memory is fragmented: ", size(shortage.idle() + shortage.free),
                    " is unused, enough for ", request, ", but not in one piece.");
    case Cause::kGraphPools:
      if (shortage.in_capture) {
        return concat("A graph's pool cannot grow: ", size(shortage.idle()),
                      " is idle, but none can be given back during graph capture.");
      }
      return concat("Graphs' pools hold the memory: ", size(shortage.idle_in_pools),
                    " is idle in them, where ", request, " cannot use it.");
    case Cause::kOtherStreams:
      return concat("Other streams hold the memory: ", size(shortage.idle_on_other_streams),
                    " is idle on them, where ", request, " cannot use it.");
    case Cause::kGrowth:
      return concat("Something grows with every step: it has reached ", size(shortage.grown),
                    " of the ", size(shortage.room()), " that the job can get.");
    case Cause::kOtherProcess:
      return concat(shortage.process ? "Another process holds "
                                     : "Another process, or another library in this one, holds ",
                    size(shortage.other_processes()), of_card);
    case Cause::kOtherLibrary:
      return concat("Another library in this process holds ", size(shortage.rest_of_process()),
                    of_card);
    case Cause::kAllocatorLimit:
      break;
  }
  return concat("The allocator could not take the ", size(shortage.free),
                " that is free: it grows in larger steps, or has a limit of its own.");
}

}  // namespace lamina
