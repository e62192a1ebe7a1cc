// Puts one request's stream behind the last users of the memory that it takes from other streams.
#pragma once

#include <algorithm>
#include <lamina/guards.hpp>

#include "context.hpp"

namespace lamina::arena {

// Memory is chosen under locks, where the driver must not be called. So the waits are only noted
// there, and are queued before the memory is handed out.
class Ordering {
 public:
  // Without `device_waits`, only memory whose fence has passed may be taken.
  Ordering(const Context& context, lamina_stream_t* stream, bool device_waits)
      : context_(context),
        stream_(stream),
        device_waits_(device_waits && stream != LAMINA_HOST_STREAM),
        waits_(context.memory) {}

  // Whether memory behind `fence` may be taken. Makes no driver call.
  bool allows(lamina_fence_t fence) const {
    if (context_.has_passed(fence)) return true;
    return device_waits_ && static_cast<bool>(StreamPin(context_.with_grace(fence).stream));
  }

  // Notes that such memory is taken. Makes no driver call.
  void require(lamina_fence_t fence) {
    if (context_.has_passed(fence)) return;
    fence = context_.with_grace(fence);
    const auto known = std::find_if(waits_.rbegin(), waits_.rend(),
                                    [&](lamina_fence_t one) { return one.stream == fence.stream; });
    if (known == waits_.rend()) return waits_.push_back(fence);
    known->epoch = std::max(known->epoch, fence.epoch);
  }

  // Needs no lock held. LAMINA_NOT_READY means that a stream was closing, and from then on this
  // allows no more waits.
  lamina_status_t enqueue_waits() {
    lamina_status_t status = LAMINA_OK;
    for (const lamina_fence_t fence : waits_) keep_first(status, api().fence_order(fence, stream_));
    if (status != LAMINA_OK) device_waits_ = false;
    waits_.clear();
    return status;
  }
  void forget_waits() { waits_.clear(); }

 private:
  const Context& context_;
  lamina_stream_t* stream_;
  bool device_waits_;
  Vector<lamina_fence_t> waits_;  // one for each stream
};

}  // namespace lamina::arena
