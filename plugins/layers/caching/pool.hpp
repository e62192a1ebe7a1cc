// The idle blocks of one heap and size tier, by size and by age. Not thread-safe.
#pragma once

#include <lamina/list.hpp>
#include <lamina/plugin.hpp>

#include "pool_spec.hpp"
#include "size_index.hpp"

namespace lamina::caching {

class Pool;
struct Shelf;

// One block from the upstream, live or idle.
struct Record {
  lamina_block_t block{};
  Shelf* shelf = nullptr;  // null if the block is never cached
  lamina_fence_t fence{};  // its last user, while it is idle
  uint64_t freed_at = 0;   // rises with each free; 0 while it is live
  uint32_t heap = 0;
  Link<Record> on_shelf;
  Link<Record> by_age;
  Link<Record> held;
};

// The blocks of one source and size. It lasts while any of them does, so a free needs no memory.
struct Shelf {
  using Blocks = List<Record, &Record::on_shelf>;

  Pool* pool;
  const lamina_source_t* source;
  uint64_t size;
  uint64_t users = 0;
  Blocks idle;
};

class Pool {
 public:
  // A block serves requests that it exceeds by up to an eighth.
  static constexpr uint64_t kSlackDivisor = 8;
  // A search gives up after this many shelves, and on each shelf after this many blocks.
  static constexpr unsigned kSearchDepth = 64;

  enum class Order { kNewestFirst, kOldestFirst };

  Pool(const PoolSpec& spec, HostMemory memory) : spec_(spec), sizes_(memory), shelves_(memory) {}

  const PoolSpec& spec() const { return spec_; }
  Record* oldest() const { return by_age_.oldest(); }

  bool can_hold(uint64_t size) const { return spec_.entries > 0 && size <= spec_.capacity; }
  bool overfull() const { return idle_count_ > spec_.entries || idle_bytes_ > spec_.capacity; }
  // For a size that it can hold.
  bool has_room_for(uint64_t size) const {
    return idle_count_ < spec_.entries && idle_bytes_ <= spec_.capacity - size;
  }

  Shelf* join_shelf(const lamina_request_t& request) {
    const size_t index = index_of(request.source, request.size);
    if (index == sizes_.count() || sizes_[index] != request.size) {
      reserve_more(shelves_);
      auto shelf = make_owned<Shelf>(shelves_.get_allocator().memory(),
                                     Shelf{this, request.source, request.size});
      sizes_.insert(index, request.size);
      shelves_.insert(shelves_.begin() + static_cast<ptrdiff_t>(index), std::move(shelf));
    }
    ++shelves_[index]->users;
    return shelves_[index].get();
  }

  void leave_shelf(Shelf* shelf) {
    if (--shelf->users > 0) return;
    const size_t index = index_of(shelf->source, shelf->size);
    sizes_.erase(index);
    shelves_.erase(shelves_.begin() + static_cast<ptrdiff_t>(index));
  }

  void put(Record* record) {
    record->shelf->idle.push(record);
    by_age_.push(record);
    idle_bytes_ += record->block.span.size;
    ++idle_count_;
  }

  void take(Record* record) {
    record->shelf->idle.remove(record);
    by_age_.remove(record);
    idle_bytes_ -= record->block.span.size;
    --idle_count_;
  }

  // The first idle block that fits `request` and that `accept` takes, trying closer sizes first.
  template <Order kOrder, class Accept>
  Record* find(const lamina_request_t& request, const Accept& accept) {
    if (idle_count_ == 0) return nullptr;
    const uint64_t largest = request.size + request.size / kSlackDivisor;
    size_t index = sizes_.first_at_least(request.size);
    const size_t end = std::min(sizes_.count(), index + kSearchDepth);
    for (; index < end && sizes_[index] <= largest; ++index) {
      const Shelf& shelf = *shelves_[index];
      if (shelf.source != request.source) continue;
      if (Record* record = find_on<kOrder>(shelf, request, accept)) return record;
    }
    return nullptr;
  }

 private:
  // Where that shelf is, or belongs.
  size_t index_of(const lamina_source_t* source, uint64_t size) {
    size_t index = sizes_.first_at_least(size);
    while (index < sizes_.count() && sizes_[index] == size && shelves_[index]->source != source) {
      ++index;
    }
    return index;
  }

  template <Order kOrder, class Accept>
  static Record* find_on(const Shelf& shelf, const lamina_request_t& request,
                         const Accept& accept) {
    constexpr bool kNewest = kOrder == Order::kNewestFirst;
    Record* record = kNewest ? shelf.idle.newest() : shelf.idle.oldest();
    for (unsigned tried = 0; record != nullptr && tried < kSearchDepth; ++tried) {
      const bool aligned = (position(record->block) & (request.alignment - 1)) == 0;
      if (aligned && accept(*record)) return record;
      record = kNewest ? Shelf::Blocks::older(record) : Shelf::Blocks::newer(record);
    }
    return nullptr;
  }

  PoolSpec spec_;
  uint64_t idle_bytes_ = 0;
  uint64_t idle_count_ = 0;
  List<Record, &Record::by_age> by_age_;
  SizeIndex sizes_;  // of the shelves, in their order
  Vector<Owned<Shelf>> shelves_;
};

}  // namespace lamina::caching
