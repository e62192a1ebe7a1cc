// What PyTorch's snapshots and trackers are told of each allocation.
#pragma once

#include <deque>
#include <map>
#include <mutex>

#include "pytorch.hpp"

namespace lamina::pytorch {

struct Event {
  TraceEntry::Action action;
  DeviceIndex device;
  uint64_t address;
  uint64_t size;
  StreamHandle stream = nullptr;
  MempoolId_t pool = kNoPool;
};

class History {
 public:
  struct Settings {
    bool enabled = false;
    CreateContextFn recorder = nullptr;
    size_t most_entries = 1;
    RecordContext when = RecordContext::NEVER;
    std::vector<TraceEntry::Action> skipped;
  };

  // Kept for each thread, and copied into its entries.
  static inline thread_local std::vector<std::string> compile_contexts;
  static inline thread_local std::string user_metadata;

  void configure(Settings settings, bool clear);
  void attach(AllocatorTraceTracker tracker);
  bool is_enabled() const { return enabled_; }

  // The caller's stack, if stacks are kept at `level`. It may take Python's lock, so hold no other.
  Context gather(RecordContext level) const {
    if (when_ < level) return nullptr;
    const CreateContextFn recorder = recorder_;
    return recorder != nullptr ? recorder() : nullptr;
  }
  void note(const Event& event, const Context& context = nullptr) {
    if (enabled_ || tracked_) [[unlikely]]
      add(event, context);
  }
  void annotate(DeviceIndex device, const std::vector<std::pair<std::string, std::string>>& fields);

  std::vector<TraceEntry> entries(DeviceIndex device) const;
  auto annotations() const {
    const std::lock_guard lock(mutex_);
    return decltype(SnapshotInfo::external_annotations)(annotations_.begin(), annotations_.end());
  }

 private:
  void add(const Event& event, const Context& context);
  template <class Entry>
  void keep(std::deque<Entry>& entries, Entry entry) const {
    entries.push_back(std::move(entry));
    while (entries.size() > std::max<size_t>(settings_.most_entries, 1)) entries.pop_front();
  }

  std::atomic<bool> enabled_{false};
  std::atomic<bool> tracked_{false};
  std::atomic<RecordContext> when_{RecordContext::NEVER};
  std::atomic<CreateContextFn> recorder_{nullptr};

  mutable std::mutex mutex_;  // guards all that follows
  Settings settings_;
  std::map<DeviceIndex, std::deque<TraceEntry>> entries_;
  std::deque<decltype(SnapshotInfo::external_annotations)::value_type> annotations_;
  std::vector<AllocatorTraceTracker> trackers_;
};

}  // namespace lamina::pytorch
