#include "history.hpp"

#include <algorithm>

namespace lamina::pytorch {
namespace {

// A snapshot's readers expect microseconds since the epoch.
c10::approx_time_t now() { return c10::getTime() / 1000; }

}  // namespace

void History::configure(Settings settings, bool clear) {
  const std::lock_guard lock(mutex_);
  if (clear || !settings.enabled) {
    entries_.clear();
    annotations_.clear();
  }
  recorder_ = settings.recorder;
  when_ = settings.enabled ? settings.when : RecordContext::NEVER;
  enabled_ = settings.enabled;
  settings_ = std::move(settings);
}

void History::attach(AllocatorTraceTracker tracker) {
  const std::lock_guard lock(mutex_);
  trackers_.push_back(std::move(tracker));
  tracked_ = true;
}

void History::add(const Event& event, const Context& context) {
  TraceEntry entry(event.action, event.device, event.address, event.size, event.stream, event.pool,
                   now(), when_ >= RecordContext::ALLOC ? context : nullptr,
                   compile_contexts.empty() ? "N/A" : compile_contexts.back(), user_metadata);
  const std::lock_guard lock(mutex_);
  for (const AllocatorTraceTracker& tracker : trackers_) tracker(entry);
  const auto& skipped = settings_.skipped;
  if (enabled_ && std::find(skipped.begin(), skipped.end(), event.action) == skipped.end()) {
    keep(entries_[event.device], std::move(entry));
  }
}

void History::annotate(DeviceIndex device,
                       const std::vector<std::pair<std::string, std::string>>& fields) {
  decltype(annotations_)::value_type annotation(device, now());
  for (const auto& [name, value] : fields) annotation.recordUserMetadata(name, value);
  const std::lock_guard lock(mutex_);
  keep(annotations_, std::move(annotation));
}

std::vector<TraceEntry> History::entries(DeviceIndex device) const {
  const std::lock_guard lock(mutex_);
  const auto found = entries_.find(device);
  if (found == entries_.end()) return {};
  return {found->second.begin(), found->second.end()};
}

}  // namespace lamina::pytorch
