#include "device/reclaimer.hpp"

#include <lamina/plugin.hpp>

namespace lamina::loader {
namespace {

using Origin = DelayedFrees::Origin;

lamina_status_t try_again(const Reclaimer::Request& request) {
  return Upstream(&request.chain).allocate(request.request, request.stream, request.out);
}

bool is_part_of(const ChainLink& chain, const ChainLink& link) {
  const ChainLink* each = &chain;
  while (each != nullptr && each != &link) each = each->next_beneath();
  return each != nullptr;
}

bool is_held_pool(const ChainLink& link) {
  return static_cast<bool>(Upstream(&link).capability<lamina_hold_table_t>());
}

// A free that waits for a stream of another driver, which is capturing, stays queued.
lamina_status_t unless_not_ready(lamina_status_t status) {
  return status == LAMINA_NOT_READY ? LAMINA_OK : status;
}

}  // namespace

void Reclaimer::prepare_allocation() {
  if (holds_back_allocations_) {
    // The lock is fair, so this waits for the request that is being served and those queued now.
    const std::lock_guard served(lock_);
  }
  if (delayed_frees_.has_host_frees()) delayed_frees_.poll_host_frees();
}

lamina_status_t Reclaimer::retry(const Request& request) {
  lamina_status_t status = retry_while_progressing(request);
  // With no lock held, since a callback may need one that a waiting thread has, such as Python's.
  for (uint64_t cursor = 0; status == LAMINA_OUT_OF_MEMORY;) {
    if (gate_.capturing() || lock_.is_held_by_this_thread()) break;
    const std::optional<bool> freed = callbacks_.run_next(cursor, request.request);
    if (!freed) break;
    if (*freed) status = retry_while_progressing(request);
  }
  return status;
}

// A round that no other thread disturbs is conclusive. After a disturbed one, new allocations wait,
// so only the calls under way and the frees of live blocks can disturb the next. Those run out.
lamina_status_t Reclaimer::retry_while_progressing(const Request& request) {
  const CaptureGate::Exclusion outside_capture(gate_);
  if (!outside_capture) return LAMINA_OUT_OF_MEMORY;
  // The failed attempt may have had memory for a moment, just when another request needed it.
  lock_.note_progress();
  const bool waited = lock_.lock();
  const std::lock_guard lock(lock_, std::adopt_lock);
  const bool was_holding_back = holds_back_allocations_;
  const bool wanted_device_memory = std::exchange(
      wants_device_memory_, has_all(request.request.memory_type, LAMINA_MEMORY_DEVICE_LOCAL));

  lamina_status_t status = LAMINA_OUT_OF_MEMORY;
  for (bool may_fit_already = waited;; may_fit_already = true) {
    const uint64_t progress = lock_.progress();
    status = run_stages(request, may_fit_already);
    if (status != LAMINA_OUT_OF_MEMORY) break;
    in_flight_.await();
    if (lock_.progress() == progress) break;
    holds_back_allocations_ = true;
  }
  holds_back_allocations_ = was_holding_back;
  wants_device_memory_ = wanted_device_memory;
  return status;
}

// From the cheapest stage to the one that costs other users most.
lamina_status_t Reclaimer::run_stages(const Request& request, bool may_fit_already) {
  lamina_status_t status = LAMINA_OUT_OF_MEMORY;
  if (complete_frees() || may_fit_already) status = try_again(request);
  if (status != LAMINA_OUT_OF_MEMORY) return status;
  trim_chain(request.chain, 0);
  status = try_again(request);
  if (status != LAMINA_OUT_OF_MEMORY || !trim_other_chains(request.chain)) return status;
  return try_again(request);
}

bool Reclaimer::complete_frees() {
  const uint64_t before = delayed_frees_.completed() + lock_.progress();
  delayed_frees_.drain({Origin::kHost});
  delayed_frees_.drain({Origin::kPlugin});
  driver_frees_.complete_postponed();
  in_flight_.await();
  return delayed_frees_.completed() + lock_.progress() != before;
}

const ChainLink* Reclaimer::next_older_link(const ChainLink* link) {
  const std::lock_guard lock(links_mutex_);
  return link == nullptr ? links_.newest() : Links::older(link);
}

bool Reclaimer::trim_other_chains(const ChainLink& requester) {
  bool trimmed_any = false;
  for (const ChainLink* link = nullptr; (link = next_older_link(link)) != nullptr;) {
    // The requester's own links are trimmed again, since another chain may free into them.
    if (is_part_of(requester, *link) ? !trimmed_any : is_held_pool(*link)) continue;
    trim_link(*link, 0);
    trimmed_any = true;
  }
  return trimmed_any;
}

lamina_status_t Reclaimer::trim_link(const ChainLink& link, uint64_t target_bytes) {
  lamina_status_t status = unless_not_ready(delayed_frees_.drain({Origin::kHost, &link}));
  keep_first(status, delayed_frees_.drain({Origin::kPlugin, &link}));
  // All that it holds is host memory, which makes no room on the device and is slow to get again.
  if (link.is_spill_layer && wants_device_memory_) return status;
  keep_first(status, link.vtable->trim(&link, target_bytes));
  return status;
}

lamina_status_t Reclaimer::trim_chain(const ChainLink& chain, uint64_t target_bytes) {
  // A chain that is stacked on this one may have frees that are due.
  lamina_status_t status = delayed_frees_.collect({Origin::kHost});
  for (const ChainLink* link = &chain; link != nullptr; link = link->next_beneath()) {
    keep_first(status, trim_link(*link, target_bytes));
  }
  return status;
}

lamina_status_t Reclaimer::trim(const ChainLink& chain, uint64_t target_bytes) {
  const CaptureGate::Exclusion outside_capture(gate_);
  if (!outside_capture) return LAMINA_OK;
  const std::lock_guard lock(lock_);
  return trim_chain(chain, target_bytes);
}

lamina_status_t Reclaimer::complete_delayed_frees() {
  lamina_status_t status = unless_not_ready(delayed_frees_.drain({Origin::kHost}));
  keep_first(status, delayed_frees_.collect({Origin::kPlugin}));
  return status;
}

void Reclaimer::add_link(ChainLink& link) {
  const std::lock_guard lock(links_mutex_);
  links_.push(&link);
}

void Reclaimer::forget_link(ChainLink& link, bool was_added) {
  if (was_added) {
    const std::lock_guard lock(links_mutex_);
    links_.remove(&link);
  }
  // Users of other chains may be completing this link's frees. A host's free can add a plugin's.
  for (const Origin origin : {Origin::kHost, Origin::kPlugin}) {
    delayed_frees_.drain({origin, &link});
    in_flight_.await();
  }
  delayed_frees_.discard(link);
}

}  // namespace lamina::loader
