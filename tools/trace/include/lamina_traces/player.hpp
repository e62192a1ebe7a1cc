// Plays a trace's events on an allocator. Every replay and benchmark times this loop.
#pragma once

#include <algorithm>
#include <lamina_traces/trace.hpp>
#include <span>
#include <vector>

namespace lamina::traces {

// `Target` is the allocator. It is a template parameter so that the loop adds no indirect call:
//   using Block = ...;
//   bool allocate(const Event&, Block&);  // false if it failed
//   void free(const Event&, Block&);      // also gets the empty block of a failed allocation
template <class Target>
class Player {
 public:
  using Block = typename Target::Block;

  Player(const Trace& trace, Target& target)
      : trace_(trace), target_(target), blocks_(trace.slot_count) {}

  // Plays from `now` to `stop`. Returns `stop`, or the index of the allocation that failed.
  [[nodiscard]] Moment play(Moment now, Moment stop) {
    const Event* const events = trace_.events.data();
    Block* const blocks = blocks_.data();
    for (; now < stop; ++now) {
      const Event& event = events[now];
      Block& block = blocks[event.slot];
      if (event.is_free) {
        target_.free(event, block);
      } else if (!target_.allocate(event, block)) {
        block = {};
        break;
      }
    }
    return now;
  }

  // Plays every event, and returns false at the first failure.
  [[nodiscard]] bool play_all() { return play(0, trace_.events.size()) == trace_.events.size(); }

  // Ends a pass that reached `now`, oldest block first, so that another can start.
  void free_live(Moment now) {
    std::vector<uint32_t> live = trace_.live_at(now);
    std::sort(live.begin(), live.end());
    for (const uint32_t index : live) {
      const Event& event = trace_.events[index];
      target_.free(event, blocks_[event.slot]);
    }
  }

  // By slot.
  std::span<const Block> blocks() const { return blocks_; }

 private:
  const Trace& trace_;
  Target& target_;
  std::vector<Block> blocks_;
};

}  // namespace lamina::traces
