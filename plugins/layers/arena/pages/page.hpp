// Pages, the address ranges that they are mapped in, and what one stream has of both.
#pragma once

#include <array>
#include <atomic>
#include <bit>
#include <lamina/block.hpp>

#include "size_bins.hpp"
#include "stream_heap.hpp"

namespace lamina::arena {

struct AddressRange;
struct Page;
struct PagedStream;

// A search gives up after this many streams, so that its cost does not grow with their number.
inline constexpr size_t kDonorsToCompare = 8;

// A page at an address. It outlives its blocks, as an alias of a page that may be in use elsewhere,
// so that a layout which recurs needs no driver call.
//
// The lock of its range's owner protects it. Changing `state` or a link needs the heap's lock too.
struct Mapping {
  enum class State : uint8_t {
    kPending,    // a slow path is mapping it, or putting its stream behind the page's last user
    kReady,      // blocks may lie on it, unless its page is in use elsewhere
    kUnmapping,  // some thread is removing it
  };

  Page* page;
  uint64_t offset;
  uint64_t end;
  AddressRange* range;
  State state = State::kPending;
  bool used_again = false;    // since the search for old aliases last passed it
  uint32_t blocks = 0;        // that lie on it; at most one mapping of a page has any
  lamina_fence_t last_use{};  // behind all work at these addresses
  Link<Mapping> of_page;
  Link<Mapping> by_age;
};

// Whoever has the page protects `state` and `last_use`. The heap's lock protects the lists.
struct Page {
  enum class State : uint8_t {
    kIdle,       // `idle_on` has it, and may use it at once
    kBusy,       // the owner of the blocks on it has it
    kInTransit,  // a slow path has it, to make, map or order it
    kLeaving,    // a thread has it, to unmap it and give it back
  };

  uint64_t size() const { return uint64_t{1} << size_bits; }
  bool exists() const { return block.span.size != 0; }
  template <class Test>
  bool has_mapping(Test test) const {
    const Mapping* mapping = mappings.oldest();
    while (mapping != nullptr && !test(*mapping)) mapping = mapping->of_page.newer;
    return mapping != nullptr;
  }

  uint8_t size_bits;
  State state = State::kInTransit;
  // Not NULL exactly while the page is idle. It becomes, or stops being, a stream under that
  // stream's lock, so a stream that reads itself here may rely on it.
  std::atomic<PagedStream*> idle_on{nullptr};
  lamina_fence_t last_use{};  // behind all work on it, at any address
  Link<Page> in_idle;
  Link<Page> in_heap;
  List<Mapping, &Mapping::of_page> mappings;
  uint64_t last_survey = 0;
  lamina_block_t block{};
};

// Fine ranges are for small blocks, and coarse ones for the rest.
enum class RangeKind : uint8_t { kFine, kCoarse };

// Reserved addresses, divided into slots of the smallest page that may be mapped there.
struct AddressRange : Segment {
  AddressRange(HostMemory memory, StreamHeap& first_owner, RangeKind range_kind, uint64_t slot_size)
      : Segment(memory, first_owner),
        slots(memory),
        slot_bits(static_cast<uint8_t>(std::countr_zero(slot_size))),
        kind(range_kind) {}

  uint64_t slot_size() const { return uint64_t{1} << slot_bits; }
  uint64_t slot_start(uint64_t offset) const { return offset >> slot_bits << slot_bits; }
  // Nothing was ever mapped from here on.
  uint64_t fresh_offset() const { return uint64_t{slots.size()} << slot_bits; }
  Mapping* mapping_at(uint64_t offset) const {
    const uint64_t slot = offset >> slot_bits;
    return slot < slots.size() ? slots[slot] : nullptr;
  }
  void fill_slots(const Mapping& mapping, Mapping* value) {
    std::fill_n(&slots[mapping.offset >> slot_bits], (mapping.end - mapping.offset) >> slot_bits,
                value);
  }

  Vector<Mapping*> slots;
  uint8_t slot_bits;
  RangeKind kind;
  size_t mapping_count = 0;  // those that are being replaced included
};

// One stream's idle pages, by size and then by the time since they fell idle.
class IdlePages {
 public:
  static constexpr unsigned kLeastBits = 21;
  static constexpr unsigned kMostBits = 30;

  void push(Page& page) {
    lists_[page.size_bits - kLeastBits].push(&page);
    bytes_ += page.size();
  }
  void remove(Page& page) {
    lists_[page.size_bits - kLeastBits].remove(&page);
    bytes_ -= page.size();
  }
  uint64_t bytes() const { return bytes_; }
  Page* oldest(unsigned size_bits) const { return lists_[size_bits - kLeastBits].oldest(); }

 private:
  uint64_t bytes_ = 0;
  std::array<List<Page, &Page::in_idle>, kMostBits - kLeastBits + 1> lists_;
};

struct PagedStream : StreamHeap {
  // What the stream has of one kind of range.
  struct Addresses {
    AddressRange* last_idle = nullptr;  // the last to fall idle, which it may no longer be
    uint64_t reserved = 0;
    SizeBins free;
  };

  using StreamHeap::StreamHeap;

  Addresses& of(RangeKind kind) { return addresses[static_cast<size_t>(kind)]; }

  void take(Page& page, Page::State next) {
    idle.remove(page);
    page.idle_on.store(nullptr, std::memory_order_relaxed);
    page.state = next;
  }

  bool is_donor = false;
  uint64_t requests_credited = 0;  // to the page policy
  Link<PagedStream> in_donors;
  IdlePages idle;
  std::array<Addresses, 2> addresses;
};

inline AddressRange& range_of(const Range* range) {
  return static_cast<AddressRange&>(*range->segment);
}
inline PagedStream& owner_of(const AddressRange& range) {
  return static_cast<PagedStream&>(*range.owner);
}

// Takes a stream's lock unless it is the one that the caller has. It needs the heap's lock.
inline std::unique_lock<SpinLock> lock_unless(StreamHeap& wanted, const StreamHeap* held) {
  return &wanted != held ? std::unique_lock(wanted.lock) : std::unique_lock<SpinLock>();
}

}  // namespace lamina::arena
