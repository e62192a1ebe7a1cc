// Turns calls that name blocks by address into a Trace.
#pragma once

#include <deque>
#include <lamina_traces/trace.hpp>
#include <unordered_map>
#include <unordered_set>

#include "holdings.hpp"

namespace lamina::traces {

struct Call {
  uint64_t address = 0;
  uint64_t size = 0;
  uint64_t stream = 0;
  uint64_t place = 0;  // where the file has it, for messages
  uint32_t stack = 0;
  uint32_t pool = 0;
  uint8_t alignment_log2 = 0;
};

class Builder {
 public:
  // `place_name` is what `Call::place` counts, such as "line".
  Builder(std::string format, std::string place_name);

  void allocate(const Call& call);
  // A block that is not live is taken to be older than the recording.
  void free(const Call& call);
  // After the last event: a block that the file says is live.
  void live_at_end(const Call& call);
  void fail(Holder requester, RecordedFailure failure);

  // What the original allocator held: in all, and for each stream and pool.
  void reserve(uint64_t total_bytes);
  void change_holding(Holder holder, int64_t bytes);
  void held_at_end(Holder holder, uint64_t bytes) { holdings_.at_end[holder] += bytes; }
  void note_recorded_on_lamina() { trace_.recorded_on_lamina = true; }

  void warn(std::string text) { trace_.warnings.push_back(std::move(text)); }
  uint32_t add_stack(Stack stack);

  Trace finish() &&;

 private:
  struct Block {
    uint64_t size;
    uint32_t slot;
    uint16_t stream;
  };
  struct Unmatched {
    uint64_t address;
    uint64_t place;
    size_t event;
    size_t earlier_frees;
  };
  // A kind of oddity, reported once with its count.
  struct Oddity {
    uint64_t count = 0;
    uint64_t first_place = 0;
    void note(uint64_t place) {
      if (count++ == 0) first_place = place;
    }
  };

  uint16_t stream_of(Holder holder, uint64_t place);
  Event make_event(const Call& call, uint32_t slot, bool is_free);
  void append(const Event& event, uint32_t stack);
  void report(const Oddity& oddity, std::string_view what, std::string_view consequence);
  std::vector<size_t> resolve_unmatched();
  void measure();
  void judge_last_failure();

  Trace trace_;
  std::string place_name_;
  std::unordered_map<uint64_t, Block> live_;
  std::map<Holder, uint16_t> streams_;
  std::vector<Holder> holders_;  // by stream
  std::unordered_set<uint64_t> recorded_streams_;
  Holdings holdings_;
  Holder last_requester_;
  std::vector<uint32_t> spare_slots_;
  std::deque<uint64_t> freed_addresses_;
  std::vector<Unmatched> unmatched_;
  std::vector<Event> prior_;
  std::vector<uint32_t> prior_stacks_;
  Oddity allocated_twice_;
  Oddity wrong_size_;
};

}  // namespace lamina::traces
