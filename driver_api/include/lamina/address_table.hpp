// Live blocks by address, for hosts whose callers free by pointer alone.
#pragma once

#include <lamina/lamina.h>

#include <array>
#include <bit>
#include <lamina/host_memory.hpp>
#include <lamina/lock.hpp>
#include <lamina/maps.hpp>
#include <mutex>
#include <optional>
#include <utility>

namespace lamina {

// Maps each block's range to a `Value`. The ranges must not overlap.
//
// Any thread may make any call. Entries are spread over shards by a hash of their start, and each
// shard's lock protects its entries and their values. At most one lock is held at a time. A `visit`
// function runs under it, so it must be short and must not call the table.
template <class Value>
class AddressTable {
 public:
  explicit AddressTable(HostMemory memory = &kMallocMemory)
      : shards_(make_shards(memory, std::make_index_sequence<kShards>())) {}

  // Throws std::bad_alloc, and then leaves `value` as it was.
  template <class Source>
  void insert(uint64_t start, uint64_t size, Source&& value) {
    Shard& shard = shard_of(start);
    const std::lock_guard lock(shard.lock);
    if (shard.count == shard.buckets.size()) [[unlikely]]
      shard.grow();
    Entry*& head = shard.bucket(start);
    Entry* entry = shard.entries.make(head, start, size, std::forward<Source>(value));
    head = entry;
    ++shard.count;
    if (shard.is_ordered) [[unlikely]]
      shard.add_to_order(entry);
  }

  // Removes the block that starts at `start`, if there is one.
  std::optional<Value> take(uint64_t start) {
    Shard& shard = shard_of(start);
    const std::lock_guard lock(shard.lock);
    Entry** link = shard.link_to(start);
    if (link == nullptr) return std::nullopt;
    Entry* entry = std::exchange(*link, (*link)->next);
    --shard.count;
    if (shard.is_ordered) [[unlikely]]
      shard.ordered.erase(start);
    const auto recycle = [&](Entry* taken) { shard.entries.recycle(taken); };
    const std::unique_ptr<Entry, decltype(recycle)> taken(entry, recycle);
    return std::move(entry->value);
  }

  // Calls `visit(Value&)` on the block that starts at `start`. Returns whether there is one.
  template <class Visit>
  bool find(uint64_t start, Visit visit) {
    Shard& shard = shard_of(start);
    const std::lock_guard lock(shard.lock);
    Entry** link = shard.link_to(start);
    if (link != nullptr) visit((*link)->value);
    return link != nullptr;
  }

  // The same for the block that has `address` anywhere in it. The first call with an interior
  // address builds an ordered index, which makes `insert` and `take` logarithmic from then on.
  // Throws std::bad_alloc.
  template <class Visit>
  bool find_containing(uint64_t address, Visit visit) {
    if (find(address, visit)) return true;
    for (Shard& shard : shards_) {
      const std::lock_guard lock(shard.lock);
      if (!shard.is_ordered) shard.build_order();
      const auto after = shard.ordered.upper_bound(address);
      if (after == shard.ordered.begin()) continue;
      Entry& entry = *std::prev(after)->second;
      if (address - entry.start >= entry.size) continue;
      visit(entry.value);
      return true;
    }
    return false;
  }

  // Calls `visit(const Value&)` on each block that is in the table throughout, and on some others.
  template <class Visit>
  void for_each(Visit visit) const {
    for (const Shard& shard : shards_) {
      const std::lock_guard lock(shard.lock);
      shard.for_each([&](const Entry* entry) { visit(entry->value); });
    }
  }

 private:
  // Many shards keep threads apart, and make each doubling short.
  static constexpr int kShardBits = 7;
  static constexpr size_t kShards = size_t{1} << kShardBits;

  static uint64_t hash_of(uint64_t start) { return std::rotr(start, 8) * 0x9E3779B97F4A7C15U; }

  struct Entry {
    Entry* next;  // in its bucket
    uint64_t start;
    uint64_t size;
    Value value;
  };

  struct Shard {
    explicit Shard(HostMemory memory) : buckets(memory), entries(memory), ordered(memory) {}
    ~Shard() {
      for_each([&](Entry* entry) { entries.recycle(entry); });
    }

    // By the bits just below the shard's, which are the best mixed of the rest.
    Entry*& bucket(uint64_t start) { return buckets[(hash_of(start) << kShardBits) >> shift]; }

    Entry** link_to(uint64_t start) {
      if (count == 0) return nullptr;
      Entry** link = &bucket(start);
      while (*link != nullptr && (*link)->start != start) link = &(*link)->next;
      return *link != nullptr ? link : nullptr;
    }

    template <class Visit>
    void for_each(Visit visit) const {
      for (Entry* entry : buckets) {
        while (entry != nullptr) visit(std::exchange(entry, entry->next));
      }
    }

    [[gnu::noinline]] void grow() {
      Vector<Entry*> old(std::max<size_t>(2 * buckets.size(), 16), buckets.get_allocator());
      old.swap(buckets);
      shift = 64 - std::countr_zero(buckets.size());
      for (Entry* entry : old) {
        while (entry != nullptr) {
          Entry* moved = std::exchange(entry, entry->next);
          moved->next = std::exchange(bucket(moved->start), moved);
        }
      }
    }

    void build_order() {
      ordered.clear();
      for_each([&](Entry* entry) { ordered.emplace(entry->start, entry); });
      is_ordered = true;
    }

    [[gnu::noinline]] void add_to_order(Entry* entry) noexcept {
      try {
        ordered.emplace(entry->start, entry);
      } catch (const std::bad_alloc&) {
        is_ordered = false;  // the next interior lookup builds it again
      }
    }

    mutable SpinLock lock;
    int shift = 0;
    size_t count = 0;
    bool is_ordered = false;  // whether `ordered` has exactly the shard's entries
    Vector<Entry*> buckets;
    RecordPool<Entry> entries;
    OrderedMap<uint64_t, Entry*> ordered;
  };

  template <size_t... Index>
  static std::array<Shard, kShards> make_shards(HostMemory memory,
                                                std::index_sequence<Index...> /*each*/) {
    return {(static_cast<void>(Index), Shard(memory))...};
  }

  // With a subscript, GCC computes the shard's address again for each member that is used.
  Shard& shard_of(uint64_t start) {
    return *(shards_.data() + (hash_of(start) >> (64 - kShardBits)));
  }

  std::array<Shard, kShards> shards_;
};

}  // namespace lamina
