#include "pools.hpp"

#include <algorithm>
#include <lamina/frameworks.hpp>

namespace lamina::pytorch {

std::shared_ptr<Pool> Pools::in_use(MempoolId_t id) const {
  for (const auto& pool : pools_) {
    if (pool->id == id && pool->uses != 0) return pool;
  }
  return nullptr;
}

std::shared_ptr<Pool> Pools::install(Pool pool, Supplier supplier, const char* layout) {
  const Chain base = pool.region != nullptr ? Chain(pool.region->pages) : shared_;
  pool.chain =
      Segments::stack_on(base, {&history_, device_, pool.id, std::move(supplier)}, pool.segments)
          .extend(concat("arena:hold=true,", layout));
  enable_grace(pool.chain, LAMINA_GRACE_DEVICE_MARKS);
  std::erase(pools_, in_use(pool.id));
  return pools_.emplace_back(std::make_shared<Pool>(std::move(pool)));
}

void Pools::retain(MempoolId_t id, Supplier supplier) {
  const std::lock_guard lock(mutex_);
  std::shared_ptr<Pool> pool = in_use(id);
  if (!pool) pool = install({.id = id}, std::move(supplier), "mode=slabs");
  ++pool->uses;
}

void Pools::set_no_split(MempoolId_t id) {
  const std::lock_guard lock(mutex_);
  Pool pool = *find(id);
  if (pool.never_splits) return;
  TORCH_CHECK(!pool.has_served, "Lamina: no_split must be set before the pool's first use");
  pool.never_splits = true;
  install(pool, pool.segments->supplier(), "split=none");
}

// On pages, a pool grows one range instead of collecting segments, so the order of its graphs does
// not matter. Other pools stay on slabs, whose segments libraries can register.
std::shared_ptr<Pool> Pools::prepare(MempoolId_t id, bool for_capture) {
  std::shared_ptr<Pool> pool = in_use(id);
  const TensorRegion* region = regions_.current();
  if (!pool) {
    pool = install({.id = id, .region = region}, {}, layout_of(shared_));
  } else if (!pool->has_served && !pool->segments->has_supplier()) {
    Pool placed = *pool;
    placed.region = region;
    const char* layout = for_capture ? layout_of(shared_) : "mode=slabs";
    pool = install(placed, {}, placed.never_splits ? "split=none" : layout);
  }
  pool->has_served = true;
  ++pool->uses;
  return pool;
}

// A replay may still be running, so the memory stays until `release_idle`.
void Pools::release(MempoolId_t id) {
  const std::lock_guard lock(mutex_);
  if (const auto pool = in_use(id)) --pool->uses;
}

void Pools::begin(MempoolId_t id, Filter filter, StreamHandle current) {
  // PyTorch calls this just before a capture, whose filter takes no stream until then. The filters
  // of MemPool and of warm-ups take the caller's at once.
  const bool for_capture = !filter(current) || is_capturing(current);
  const std::lock_guard lock(mutex_);
  forget_failed_captures();
  Route& route = routes_.emplace_back(Route{prepare(id, for_capture), std::move(filter),
                                            for_capture, current, std::this_thread::get_id()});
  routing_ = true;
  if (for_capture) route.pool->has_graphs = route.pool->has_new_graphs = true;
  declare(route, for_capture);
}

void Pools::end(MempoolId_t id) {
  const std::lock_guard lock(mutex_);
  // Several threads may be using one pool.
  auto ended = routes_.end();
  for (auto route = routes_.begin(); route != routes_.end(); ++route) {
    const bool own = route->thread == std::this_thread::get_id();
    if (route->pool->id == id && !route->has_ended && (own || ended == routes_.end()))
      ended = route;
  }
  if (ended == routes_.end()) return;
  // vLLM and SGLang switch pools in the middle of a capture.
  ended->has_ended = true;
  std::erase_if(routes_, [](const Route& route) {
    return route.has_ended && !(route.capture && is_capturing(route.stream));
  });
  routing_ = !routes_.empty();
}

void Pools::declare(Route& route, bool capturing) {
  if (!capturing) {
    route.capture.end();
  } else if (!route.capture) {
    route.capture = CaptureScope(shared_.get());
  }
}

// PyTorch does not say when a capture has failed, and the chain would never trim again. Only the
// capturing thread can tell that from a capture that is about to start.
void Pools::follow_captures() {
  for (Route& route : routes_) {
    if (route.for_capture && route.thread == std::this_thread::get_id()) {
      declare(route, is_capturing(route.stream));
    }
  }
}

void Pools::forget_failed_captures() {
  follow_captures();
  std::erase_if(routes_, [](const Route& route) { return route.for_capture && !route.capture; });
  routing_ = !routes_.empty();
}

std::shared_ptr<Pool> Pools::find_route(StreamHandle stream) {
  const std::lock_guard lock(mutex_);
  follow_captures();
  for (auto route = routes_.rbegin(); route != routes_.rend(); ++route) {
    if (route->has_ended || (route->for_capture && !route->capture)) continue;
    if (!route->filter(stream)) continue;
    if (!route->pool->has_graphs) route->pool->has_graphs = is_capturing(stream);
    return route->pool;
  }
  return nullptr;
}

uint64_t Pools::release_idle(MempoolId_t only) {
  const std::lock_guard lock(mutex_);
  forget_failed_captures();
  uint64_t released = 0;
  for (const auto& pool : all()) {
    if (only != kNoPool && pool->id != only) continue;
    // PyTorch never frees a segment of a pool in use, and some users' allocators rely on that.
    if (pool->uses != 0 && (pool->has_graphs || pool->segments->has_supplier())) continue;
    // Replays run on streams that the chain has not seen. This fails during a capture.
    if (api().chain_synchronize(pool->chain.get()) != LAMINA_OK) return released;
    const uint64_t before = pool->segments->shared_bytes();
    const auto hold = pool->chain.capability<lamina_hold_table_t>();
    check(hold->release_idle(hold.context));
    released += excess(before, pool->segments->shared_bytes());
  }
  std::erase_if(pools_, [](const auto& pool) { return pool->uses == 0 && pool.use_count() == 1; });
  return released;
}

void Pools::set_lending(MempoolId_t id, bool lends) {
  const std::lock_guard lock(mutex_);
  if (const auto pool = in_use(id)) pool->lends = lends;
}

std::vector<std::shared_ptr<Pool>> Pools::lenders() const {
  const std::lock_guard lock(mutex_);
  std::vector<std::shared_ptr<Pool>> found = pools_;
  std::erase_if(found, [](const auto& pool) {
    return !pool->lends || pool->has_graphs || pool->region != nullptr;
  });
  return found;
}

std::vector<MempoolId_t> Pools::take_newly_captured() {
  const std::lock_guard lock(mutex_);
  std::vector<MempoolId_t> found;
  for (const auto& pool : pools_) {
    if (std::exchange(pool->has_new_graphs, false)) found.push_back(pool->id);
  }
  // Another thread's capture may go on.
  for (const Route& route : routes_) route.pool->has_new_graphs |= route.for_capture;
  return found;
}

std::shared_ptr<Pool> Pools::find(MempoolId_t id) const {
  const std::lock_guard lock(mutex_);
  std::shared_ptr<Pool> pool = in_use(id);
  TORCH_CHECK(pool, "there is no memory pool (", id.first, ", ", id.second, ") on this device");
  return pool;
}

bool Pools::has(MempoolId_t id) const {
  const std::lock_guard lock(mutex_);
  return std::any_of(pools_.begin(), pools_.end(), [&](auto& pool) { return pool->id == id; });
}

int Pools::use_count(MempoolId_t id) const {
  const std::lock_guard lock(mutex_);
  const auto pool = in_use(id);
  return pool ? pool->uses : 0;
}

std::vector<std::shared_ptr<Pool>> Pools::all() const {
  const std::lock_guard lock(mutex_);
  return pools_;
}

}  // namespace lamina::pytorch
