// Bookkeeping memory from the host's allocator. Exhaustion is std::bad_alloc.
#pragma once

#include <lamina/lamina.h>

#include <algorithm>
#include <cstddef>
#include <cstdlib>
#include <memory>
#include <new>
#include <utility>
#include <vector>

namespace lamina {

using HostMemory = const lamina_host_allocator_t*;

// Plain `malloc` and `free`. Hidden, so that no two libraries share it.
[[gnu::visibility("hidden")]] inline constexpr lamina_host_allocator_t kMallocMemory = {
    nullptr, [](void*, size_t size) { return std::malloc(size); },
    [](void*, void* pointer, size_t) { std::free(pointer); }};

// For standard containers: `Vector<int> numbers(host_memory);`.
template <class T>
class StlAllocator {
 public:
  using value_type = T;

  // NOLINTBEGIN(google-explicit-constructor): containers convert their allocators implicitly
  StlAllocator(HostMemory memory) : memory_(memory) {}
  template <class U>
  StlAllocator(const StlAllocator<U>& other) : memory_(other.memory()) {}
  // NOLINTEND(google-explicit-constructor)

  T* allocate(size_t count) {
    static_assert(alignof(T) <= alignof(std::max_align_t));
    void* bytes = memory_->allocate(memory_->user, count * sizeof(T));
    if (bytes == nullptr) throw std::bad_alloc();
    return static_cast<T*>(bytes);
  }
  void deallocate(T* pointer, size_t count) {
    memory_->free(memory_->user, pointer, count * sizeof(T));
  }

  HostMemory memory() const { return memory_; }
  template <class U>
  bool operator==(const StlAllocator<U>& other) const {
    return memory_ == other.memory();
  }

 private:
  HostMemory memory_;
};

template <class T>
using Vector = std::vector<T, StlAllocator<T>>;

// Makes sure that `count` more elements can be added without failing.
template <class T>
void reserve_more(Vector<T>& vector, size_t count = 1) {
  if (vector.size() + count <= vector.capacity()) return;
  vector.reserve(std::max(vector.size() + count, 2 * vector.capacity()));
}

template <class T>
struct HostDeleter {
  void operator()(T* object) const {
    // Copied first, because the object may be what keeps the allocator's description alive.
    const lamina_host_allocator_t allocator = *memory;
    // The memory goes back even if the destructor throws.
    const auto free = [&](void* bytes) { allocator.free(allocator.user, bytes, sizeof(T)); };
    const std::unique_ptr<void, decltype(free)> storage(object, free);
    object->~T();
  }
  HostMemory memory = nullptr;
};

template <class T>
using Owned = std::unique_ptr<T, HostDeleter<T>>;

template <class T, class... Arguments>
Owned<T> make_owned(HostMemory memory, Arguments&&... arguments) {
  StlAllocator<T> allocator(memory);
  T* storage = allocator.allocate(1);
  try {
    return Owned<T>(new (storage) T(std::forward<Arguments>(arguments)...), {memory});
  } catch (...) {
    allocator.deallocate(storage, 1);
    throw;
  }
}

// Records at stable addresses, such as cookies point to. Not thread-safe. Their memory goes back
// to the host only with the pool, which runs no destructors.
template <class T>
class RecordPool {
 public:
  explicit RecordPool(HostMemory memory) : chunks_(memory) {}
  RecordPool(const RecordPool&) = delete;
  RecordPool& operator=(const RecordPool&) = delete;
  ~RecordPool() {
    StlAllocator<Cell> allocator(chunks_.get_allocator());
    for (const Chunk& chunk : chunks_) allocator.deallocate(chunk.cells, chunk.count);
  }

  template <class... Arguments>
  T* make(Arguments&&... arguments) {
    if (spare_ == nullptr) [[unlikely]]
      grow();
    Cell* cell = std::exchange(spare_, spare_->next);
    return new (cell) T{std::forward<Arguments>(arguments)...};
  }

  void recycle(T* record) noexcept {
    record->~T();
    // Braces would make GCC zero the whole cell.
    Cell* cell = new (record) Cell;
    cell->next = std::exchange(spare_, cell);
  }

 private:
  union Cell {
    Cell* next;
    alignas(T) std::byte storage[sizeof(T)];
  };
  struct Chunk {
    Cell* cells;
    size_t count;
  };

  [[gnu::noinline]] void grow() {
    reserve_more(chunks_);
    const size_t count = size_t{8} << std::min<size_t>(chunks_.size(), 6);
    Cell* cells = StlAllocator<Cell>(chunks_.get_allocator()).allocate(count);
    chunks_.push_back({cells, count});
    for (size_t index = count; index-- > 0;) spare_ = new (cells + index) Cell{spare_};
  }

  Cell* spare_ = nullptr;
  Vector<Chunk> chunks_;
};

}  // namespace lamina
