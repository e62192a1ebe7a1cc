// The pointer API's live blocks, by device address.
#pragma once

#include <lamina/lamina.h>

#include <array>
#include <lamina/host_memory.hpp>
#include <lamina/lock.hpp>
#include <mutex>
#include <utility>

namespace lamina::loader {

// Chained hashing keeps an entry near 100 bytes, and shards keep threads apart and make each
// doubling short.
class AddressBook {
 public:
  explicit AddressBook(HostMemory memory)
      : shards_(make_shards(memory, std::make_index_sequence<kShards>())) {}

  void add(const lamina_block_t& block, lamina_stream_t* stream) {
    const uint64_t hash = hash_of(block.device_address);
    Shard& shard = shards_[hash >> kShardShift];
    const std::lock_guard lock(shard.lock);
    if (shard.count == shard.buckets.size()) [[unlikely]]
      shard.grow();
    Entry*& head = shard.bucket(hash);
    head = shard.entries.make(head, block, stream);
    ++shard.count;
  }

  // Returns false if no live block has the address.
  bool take(uint64_t address, lamina_block_t& out_block, lamina_stream_t*& out_stream) {
    const uint64_t hash = hash_of(address);
    Shard& shard = shards_[hash >> kShardShift];
    const std::lock_guard lock(shard.lock);
    if (shard.count == 0) return false;
    for (Entry** link = &shard.bucket(hash); *link != nullptr; link = &(*link)->next) {
      if ((*link)->block.device_address != address) continue;
      Entry* entry = std::exchange(*link, (*link)->next);
      out_block = entry->block;
      out_stream = entry->stream;
      shard.entries.recycle(entry);
      --shard.count;
      return true;
    }
    return false;
  }

 private:
  static constexpr size_t kShards = 128;
  static constexpr unsigned kShardShift = 57;

  static uint64_t hash_of(uint64_t address) { return (address >> 8) * 0x9E3779B97F4A7C15U; }

  struct Entry {
    Entry* next;
    lamina_block_t block;
    lamina_stream_t* stream;
  };

  struct Shard {
    explicit Shard(HostMemory memory) : buckets(memory), entries(memory) {}

    // By the bits just below the shard's, which are the best mixed of the rest.
    Entry*& bucket(uint64_t hash) { return buckets[(hash << (64 - kShardShift)) >> shift]; }

    [[gnu::noinline]] void grow() {
      Vector<Entry*> old(std::max<size_t>(2 * buckets.size(), 16), buckets.get_allocator());
      old.swap(buckets);
      shift = 64 - static_cast<unsigned>(__builtin_ctzll(buckets.size()));
      for (Entry* entry : old) {
        while (entry != nullptr) {
          Entry*& head = bucket(hash_of(entry->block.device_address));
          Entry* moved = std::exchange(entry, entry->next);
          moved->next = std::exchange(head, moved);
        }
      }
    }

    SpinLock lock;
    unsigned shift = 0;
    size_t count = 0;
    Vector<Entry*> buckets;
    RecordPool<Entry> entries;
  };

  template <size_t... Index>
  static std::array<Shard, kShards> make_shards(HostMemory memory,
                                                std::index_sequence<Index...> /*each*/) {
    return {(static_cast<void>(Index), Shard(memory))...};
  }

  std::array<Shard, kShards> shards_;
};

}  // namespace lamina::loader
