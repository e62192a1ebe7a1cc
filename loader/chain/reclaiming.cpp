#include "chain/reclaiming.hpp"

#include <algorithm>

#include "base/errors.hpp"
#include "chain/blocks.hpp"

namespace lamina::loader {
namespace {

template <class Use>
lamina_status_t with_delayed_frees(const lamina_allocator_t* self, Use use) {
  const lamina_chain_t& link = lamina_chain_t::of(self);
  if (link.inherited()) return refuse_inherited();
  return ensure_message([&] { return use(link.device().reclaimer.delayed_frees()); });
}

}  // namespace

lamina_status_t chain_trim(lamina_chain_t* chain, uint64_t target_bytes) {
  if (chain->inherited()) return LAMINA_OK;
  return ensure_message([&] { return chain->device().reclaimer.trim(*chain, target_bytes); });
}

lamina_status_t chain_synchronize(lamina_chain_t* chain) {
  if (chain->inherited()) return refuse_inherited();
  Device& device = chain->device();
  const CaptureGate::Exclusion outside_capture(device.gate());
  if (!outside_capture) {
    return fail(LAMINA_FAILED_PRECONDITION,
                "the host cannot wait for the device during graph capture; end the capture first");
  }
  return ensure_message([&] {
    const lamina_status_t status = device.timeline().wait_for_device();
    return status == LAMINA_OK ? device.reclaimer.complete_delayed_frees() : status;
  });
}

lamina_status_t reclaim_callback_add(lamina_chain_t* chain, lamina_reclaim_fn callback,
                                     void* user) {
  if (chain->inherited()) return refuse_inherited();
  if (callback == nullptr) return fail(LAMINA_INVALID_ARGUMENT, "the callback to add is NULL");
  return guard([&] { chain->device().reclaimer.callbacks().add(callback, user); });
}

lamina_status_t reclaim_callback_remove(lamina_chain_t* chain, lamina_reclaim_fn callback,
                                        void* user) {
  if (chain->inherited()) return LAMINA_OK;
  if (callback != nullptr && chain->device().reclaimer.callbacks().remove(callback, user)) {
    return LAMINA_OK;
  }
  return fail(LAMINA_NOT_FOUND, "no such callback was added, with that `user`, on this driver");
}

lamina_status_t delay_free(const lamina_allocator_t* self, const lamina_delayed_free_t* free) {
  const auto is_zero = [](uint64_t word) { return word == 0; };
  if (free->complete == nullptr ||
      !std::all_of(std::begin(free->reserved), std::end(free->reserved), is_zero)) {
    return fail(LAMINA_INVALID_ARGUMENT,
                "a delayed free needs `complete`, and its reserved words must be zero");
  }
  return with_delayed_frees(self, [&](DelayedFrees& frees) { return frees.add(*self, *free); });
}

lamina_status_t collect_frees(const lamina_allocator_t* self, lamina_stream_t* waiter) {
  return with_delayed_frees(self, [&](DelayedFrees& frees) {
    return frees.collect({DelayedFrees::Origin::kPlugin, self}, waiter);
  });
}

lamina_status_t await_frees(const lamina_allocator_t* self) {
  return with_delayed_frees(self, [&](DelayedFrees& frees) {
    return frees.drain({DelayedFrees::Origin::kPlugin, self});
  });
}

}  // namespace lamina::loader
