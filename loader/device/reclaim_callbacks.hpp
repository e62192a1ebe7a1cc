// The hosts' functions that free memory when a device runs out.
#pragma once

#include <lamina/lamina.h>

#include <algorithm>
#include <condition_variable>
#include <lamina/maps.hpp>
#include <mutex>
#include <optional>

namespace lamina::loader {

// `mutex_` protects the entries, and is not held while one runs. A running entry stays in the map.
class ReclaimCallbacks {
 public:
  explicit ReclaimCallbacks(HostMemory memory) : entries_(memory) {}

  // Throws std::bad_alloc.
  void add(lamina_reclaim_fn function, void* user) {
    const std::lock_guard lock(mutex_);
    entries_.emplace(++last_serial_, Entry{function, user});
  }

  // Returns whether there was such a callback.
  bool remove(lamina_reclaim_fn function, void* user) {
    std::unique_lock lock(mutex_);
    const auto found = std::find_if(entries_.begin(), entries_.end(), [&](const auto& entry) {
      return entry.second.function == function && entry.second.user == user;
    });
    if (found == entries_.end()) return false;
    found->second.function = nullptr;
    call_ended_.wait(lock, [&] { return found->second.calls == 0; });
    entries_.erase(found);
    return true;
  }

  // Runs the first callback after `cursor`, which starts at 0, and returns whether it freed
  // anything. Empty if none is left, or if this thread is in a callback already.
  std::optional<bool> run_next(uint64_t& cursor, const lamina_request_t& request) {
    static thread_local bool is_in_callback = false;
    std::unique_lock lock(mutex_);
    const auto next = entries_.upper_bound(cursor);
    if (next == entries_.end() || is_in_callback) return std::nullopt;
    cursor = next->first;
    const Entry entry = next->second;
    if (entry.function == nullptr) return false;
    ++next->second.calls;
    lock.unlock();
    is_in_callback = true;
    const bool freed = entry.function(entry.user, &request) != 0;
    is_in_callback = false;
    lock.lock();
    if (--next->second.calls == 0) call_ended_.notify_all();
    return freed;
  }

 private:
  struct Entry {
    lamina_reclaim_fn function;  // NULL while it is being removed
    void* user;
    uint32_t calls = 0;  // under way
  };

  std::mutex mutex_;
  std::condition_variable call_ended_;
  OrderedMap<uint64_t, Entry> entries_;  // by serial
  uint64_t last_serial_ = 0;
};

}  // namespace lamina::loader
