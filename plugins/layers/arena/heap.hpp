// What the arena keeps for one heap, in either mode.
#pragma once

#include <lamina/lamina.h>

#include <lamina/lock.hpp>
#include <lamina/plugin.hpp>
#include <lamina/statistics.hpp>

#include "common/fence_order.hpp"
#include "range.hpp"

namespace lamina::arena {

// Below this size blocks are kept apart, so that long-lived small ones pin no large memory.
inline constexpr uint64_t kSmallBlock = kMiB;

// Shared by an arena's heaps. `lock` guards all of the arena.
struct Books {
  explicit Books(const lamina_create_info_t& info)
      : self(info.self), upstream(info), memory(info.host_allocator), ranges(memory) {}

  bool capturing() const { return api().is_capturing(self) != 0; }

  const lamina_allocator_t* self;
  Upstream upstream;
  HostMemory memory;
  SpinLock lock;
  RangePool ranges;
  Statistics statistics;
  bool device_waits = true;  // whether to wait for a busy stream's memory rather than grow
};

// Releases the lock for as long as the host may be blocked.
class Unlocked {
 public:
  explicit Unlocked(Books& books) : lock_(books.lock) { lock_.unlock(); }
  Unlocked(const Unlocked&) = delete;
  Unlocked& operator=(const Unlocked&) = delete;
  ~Unlocked() { lock_.lock(); }

 private:
  SpinLock& lock_;
};

// One lane of books for each stream, the host's included, made on first use.
template <class Lane>
class Lanes {
 public:
  explicit Lanes(HostMemory memory) : lanes_(memory) {}

  Lane& of(const lamina_stream_t* stream) {
    const size_t index = stream != nullptr ? size_t{stream->index} + 1 : 0;
    if (index < lanes_.size() && lanes_[index]) [[likely]]
      return *lanes_[index];
    return add(index);
  }

 private:
  [[gnu::noinline]] Lane& add(size_t index) {
    if (index >= lanes_.size()) lanes_.resize(index + 1);
    lanes_[index] = make_owned<Lane>(lanes_.get_allocator().memory());
    return *lanes_[index];
  }

  Vector<Owned<Lane>> lanes_;
};

struct Visitor {
  void (*visit)(void* user, const lamina_extent_t* extent);
  void* user;
  uint32_t heap;

  void operator()(const lamina_block_t& block, bool live, const lamina_stream_t* stream) const {
    const lamina_extent_t extent{block.device_address, block.span,
                                 live ? LAMINA_EXTENT_LIVE : LAMINA_EXTENT_FREE, heap, stream};
    visit(user, &extent);
  }
};

// Every member is called with the lock held. `obtain` and `trim` may release it for a while.
class Heap {
 public:
  // Cuts `size` bytes if that takes no new memory and no mapping; otherwise NULL.
  virtual Range* reuse(uint64_t size, lamina_stream_t* stream) = 0;
  // Cuts `size` bytes by any means. `out_grew` says whether the upstream gave memory.
  virtual lamina_status_t obtain(const lamina_request_t& request, uint64_t size,
                                 lamina_stream_t* stream, Range*& out, bool& out_grew) = 0;
  // Takes back a range whose users all precede `epoch` of its region's stream; 0 if they are done.
  virtual void release(Range* range, uint64_t epoch) = 0;
  virtual lamina_status_t trim(uint64_t target_bytes) = 0;
  virtual void walk(const Visitor& visitor) const = 0;

 protected:
  ~Heap() = default;
};

}  // namespace lamina::arena
