#include "device.hpp"

#include <cstdio>
#include <lamina/frameworks.hpp>
#include <lamina/sharing.hpp>

namespace lamina::pytorch {
namespace {

// The first capture allocates the random generator's seed and offset, of this size each, and every
// later graph writes them. They must not sleep, so no block this small goes into a region.
constexpr size_t kLargestScalar = sizeof(int64_t);

// The memory fraction needs a budget. One on top caps the live bytes instead of those held.
Chain with_budget(Chain chain) {
  return chain.capability<lamina_budget_table_t>() ? std::move(chain) : chain.extend("limit");
}

}  // namespace

Device::Device(DeviceIndex index, Chain shared, History& history, Observer on_exhaustion)
    : index_(index),
      shared_(with_budget(std::move(shared))),
      driver_(shared_.driver()),
      history_(history),
      on_exhaustion_(std::move(on_exhaustion)),
      regions_(shared_),
      pools_(shared_, regions_, history, index),
      streams_(shared_.capability<lamina_streams_table_t>()),
      // Padding would hide small overruns from a layer that looks for them.
      size_step_(shared_.capability<lamina_findings_table_t>() ? 1 : kFrameworkAlignment),
      own_budget_(budget()) {
  if (!enable_grace(shared_, LAMINA_GRACE_DEVICE_MARKS)) {
    TORCH_WARN("Lamina: the chain '", shared_.info().spec,
               "' has no grace period, so a tensor that ",
               "is used on another stream without record_stream may be overwritten once it is ",
               "freed. Use a chain that ends in `arena`.");
  }
  check(api().reclaim_callback_add(shared_.get(), slot<&Device::reclaim>, this));
}

StreamUse Device::use(NativeStream native) {
  // Under a green context, or the program's own, the null handle means that context's stream.
  const bool is_null = native.handle == nullptr;
  const bool is_other_null =
      is_null && LAMINA_HAS_FIELD(lamina_streams_table_t, streams_.table, resolve_stream) &&
      streams_->resolve_stream != nullptr &&
      streams_->resolve_stream(streams_.context, nullptr) != nullptr;
  if (is_null && !is_other_null) [[likely]] {
    lamina_stream_t* stream = null_stream_;
    if (stream == nullptr) {
      check(api().stream_register(shared_.get(), nullptr, &stream));
      null_stream_ = stream;
    }
    return {stream};
  }
  if (is_other_null || !native.owned_by_pytorch) {
    auto borrowed = std::make_shared<BorrowedStream>(shared_.get(), native.handle);
    return {borrowed->get(), std::move(borrowed)};
  }
  std::unique_lock lock(lock_);
  const auto known = registered_.find(native.handle);
  if (known != registered_.end()) return {known->second};
  lock.unlock();
  lamina_stream_t* stream = nullptr;
  check(api().stream_register(shared_.get(), native.handle, &stream));
  lock.lock();
  registered_.emplace(native.handle, stream);
  return {stream};
}

const TensorRegion* Device::region_for(const Allocation& allocation) {
  const TensorRegion* wanted = regions_.current();
  if (!allocation.pool) return allocation.requested > kLargestScalar ? wanted : nullptr;
  if (wanted != nullptr && wanted != allocation.pool->region) {
    TORCH_WARN_ONCE("Lamina: a tensor will not sleep with region '", wanted->pages.state().name,
                    "', because its pool was first used outside that region or has an allocator ",
                    "of its own. Enter the region before the first capture into the pool.");
  }
  return allocation.pool->region;
}

lamina_chain_t* Device::chain_of(const Allocation& allocation) const {
  if (allocation.pool) return allocation.pool->chain.get();
  if (allocation.region != nullptr) return allocation.region->tensors.get();
  return allocation.recorder ? allocation.recorder.get() : shared_.get();
}

lamina_status_t Device::obtain(Allocation& allocation, uint64_t size) const {
  return allocate_for_framework(chain_of(allocation), size, allocation.home.stream,
                                allocation.block);
}

void* Device::allocate(size_t size, NativeStream stream) {
  auto allocation = std::make_unique<Allocation>();
  allocation->requested = size;
  allocation->native = stream;
  allocation->context = history_.gather(RecordContext::STATE);
  allocation->home = use(stream);
  allocation->pool = pools_.route(stream.handle);
  allocation->region = region_for(*allocation);
  if (recording_) [[unlikely]] {
    const std::lock_guard lock(lock_);
    allocation->recorder = recorder_;
  }
  const uint64_t rounded = align_up(std::min(size, LAMINA_MAX_SIZE), size_step_);
  if (const auto status = obtain(*allocation, rounded)) [[unlikely]] {
    handle_failure(*allocation, rounded, status);
  }
  return add(std::move(allocation));
}

// The last stage of the device's reclaimer: what only PyTorch knows how to give back.
uint32_t Device::reclaim(const lamina_request_t* /*request*/) {
  // A pool that is only asked to lend what it has gains nothing from this.
  if (!Segments::may_grow()) return 0;
  counters_.retried();
  auto* callbacks = c10::FreeCudaMemoryCallbacksRegistry();
  for (const auto& name : callbacks->Keys()) callbacks->Create(name)->Execute();
  release_idle_pools();
  return 1;
}

void Device::handle_failure(Allocation& allocation, uint64_t size, lamina_status_t status) {
  const std::string account = api().last_error();
  TORCH_CHECK(status == LAMINA_OUT_OF_MEMORY || size > memory().total, "Lamina: ", account);
  if (!borrow_from_a_pool(allocation, size)) report_exhaustion(allocation, account);
}

bool Device::borrow_from_a_pool(Allocation& allocation, uint64_t size) {
  if (allocation.pool || allocation.region != nullptr) return false;
  const Segments::NoGrowth no_growth;
  for (const auto& pool : pools_.lenders()) {
    allocation.pool = pool;
    if (obtain(allocation, size) == LAMINA_OK) return true;
  }
  allocation.pool = nullptr;
  return false;
}

void Device::report_exhaustion(const Allocation& allocation, const std::string& account) {
  counters_.ran_out();
  const Memory device = memory();
  const DeviceStats now = statistics();
  const int64_t allocated = now.allocated_bytes[kAll].current;
  Event failure = event(TraceEntry::OOM, allocation);
  failure.address = device.free;
  if (history_.is_enabled()) note_reserved_bytes();
  history_.note(failure, allocation.context);
  c10::reportOutOfMemoryToProfiler(static_cast<int64_t>(allocation.requested), allocated,
                                   now.reserved_bytes[kAll].current, {c10::kCUDA, index_});
  on_exhaustion_(allocation.requested, std::min(budget(), device.total), device.free);

  uint64_t in_pools = 0;
  for (const auto& pool : pools_.all()) in_pools += pool->chain.statistics().device.held_bytes;
  // Accelerate and Lightning recognise the first sentence.
  C10_THROW_ERROR(
      OutOfMemoryError,
      concat("CUDA out of memory. Tried to allocate ", format_size(allocation.requested), ". GPU ",
             int{index_}, " has a total capacity of ", format_size(device.total), " of which ",
             format_size(device.free), " is free. PyTorch's tensors take ", format_size(allocated),
             ", and its private pools hold ", format_size(in_pools), ".\nLamina: ", account));
}

Event Device::event(TraceEntry::Action action, const Allocation& allocation) const {
  return {action,
          index_,
          allocation.address(),
          allocation.requested,
          allocation.native.handle,
          allocation.pool_id()};
}

void* Device::add(std::unique_ptr<Allocation> allocation) {
  auto* address = reinterpret_cast<void*>(allocation->address());
  const auto size = static_cast<int64_t>(allocation->block.span.size);
  if (history_.is_enabled()) [[unlikely]]
    note_reserved_bytes();
  history_.note(event(TraceEntry::ALLOC, *allocation), allocation->context);
  counters_.allocated(allocation->block.span.size, allocation->requested);
  live_.insert(reinterpret_cast<uintptr_t>(address), size, std::move(allocation));
  tell_profiler(address, size);
  return address;
}

bool Device::free(void* address) {
  const std::unique_ptr<Allocation> allocation =
      live_.take(reinterpret_cast<uintptr_t>(address)).value_or(nullptr);
  if (!allocation) return false;
  if (allocation->is_offered) offers_.leave(allocation->block.span);
  counters_.freed(allocation->block.span.size, allocation->requested);

  const Context freed_at = history_.gather(RecordContext::ALL);
  for (const auto action : {TraceEntry::FREE_REQUESTED, TraceEntry::FREE_COMPLETED}) {
    history_.note(event(action, *allocation), freed_at ? freed_at : allocation->context);
  }
  tell_profiler(address, -static_cast<int64_t>(allocation->block.span.size));
  give_back(*allocation);
  return true;
}

// This runs in destructors, so it cannot throw.
void Device::give_back(const Allocation& allocation) const {
  std::vector<lamina_stream_t*> users;
  users.reserve(allocation.users.size());
  for (const StreamUse& user : allocation.users) users.push_back(user.stream);
  const lamina_status_t status =
      api().block_free_after(chain_of(allocation), &allocation.block, allocation.home.stream,
                             users.data(), static_cast<uint32_t>(users.size()));
  if (status != LAMINA_OK) {
    std::fprintf(stderr, "lamina: freeing a tensor failed: %s\n", api().last_error());
  }
}

void Device::record_stream(void* address, Device& streams_device, NativeStream stream) {
  const StreamUse user = streams_device.use(stream);
  with_allocation(address, [&](Allocation& allocation) {
    const auto is_same = [&](const StreamUse& other) { return other.stream == user.stream; };
    auto& users = allocation.users;
    if (!is_same(allocation.home) && std::none_of(users.begin(), users.end(), is_same)) {
      users.push_back(user);
    }
  });
}

std::vector<Allocation> Device::allocations() const {
  std::vector<Allocation> all;
  live_.for_each([&](const std::unique_ptr<Allocation>& live) { all.push_back(*live); });
  return all;
}

void Device::tell_profiler(void* address, int64_t change) const {
  if (!c10::memoryProfilingEnabled()) [[likely]]
    return;
  const DeviceStats now = statistics();
  c10::reportMemoryUsageToProfiler(address, change, now.allocated_bytes[kAll].current,
                                   now.reserved_bytes[kAll].current, {c10::kCUDA, index_});
}

void Device::release_idle_pools() {
  free_unused_workspaces();
  pools_.release_idle();
}

void Device::empty_cache() {
  release_idle_pools();
  for (const TensorRegion* region : regions_.all()) region->tensors.trim();
  std::unique_lock lock(lock_);
  const Chain outermost = recorder_ ? recorder_ : shared_;
  lock.unlock();
  outermost.trim();
  if (history_.is_enabled()) note_reserved_bytes();
}

lamina_region_info_t Device::sleep(const std::string& region, uint32_t flags) {
  const TensorRegion* found = regions_.find(region);
  if (found == nullptr) return {};
  release_idle_pools();
  found->tensors.sleep(flags);
  return found->tensors.state();
}

void Device::wake(const std::string& region, uint32_t flags) {
  if (const TensorRegion* found = regions_.find(region)) found->tensors.wake(flags);
}

void Device::keep_awake(void* address) {
  const TensorRegion* region = nullptr;
  lamina_span_t rest{};
  with_allocation(address, [&](const Allocation& allocation) {
    if (!allocation.is_offered) region = allocation.region;
    rest = allocation.block.span;
  });
  // The receiver asks for the pages later, and through the shared chain. Exporting them through the
  // region now is what keeps a sleep in between from taking them away.
  while (region != nullptr && rest.size != 0) {
    lamina_external_t piece{};
    check(api().span_export(region->pages.get(), &rest, LAMINA_EXTERNAL_FD, &piece));
    const Descriptor unused(piece.fd);
    rest = slice(rest, piece.size, rest.size - piece.size);
  }
}

// These workspaces were made since the last call, so only graphs captured since then can use them.
// One that lies in a graph's own pool may be freed, as any of that graph's temporaries may.
void Device::retire_workspaces(const std::vector<void*>& addresses) {
  const std::vector<MempoolId_t> captured = pools_.take_newly_captured();
  if (addresses.empty()) return;
  // Only those retired earlier are freed now, since another thread may be about to launch a matrix
  // product that uses one of these.
  free_unused_workspaces();
  for (void* address : addresses) {
    std::vector<MempoolId_t> graphs = captured;
    const auto leave_out_own = [&](const Allocation& own) { std::erase(graphs, own.pool_id()); };
    if (with_allocation(address, leave_out_own)) workspaces_.add(address, std::move(graphs));
  }
}

void Device::free_unused_workspaces() {
  for (void* workspace : workspaces_.take_unused(pools_)) free(workspace);
}

void Device::note_reserved_bytes() {
  const auto now = static_cast<uint64_t>(statistics().reserved_bytes[kAll].current);
  const uint64_t before = noted_reserved_.exchange(now);
  if (before != now) history_.note({TraceEntry::SNAPSHOT, index_, before, 0});
}

void Device::empty_pool(MempoolId_t pool) {
  const uint64_t held = shared_.statistics().device.held_bytes;
  const uint64_t released = pools_.release_idle(pool);
  if (released != 0) shared_.trim(excess(held, released));
}

Device::Memory Device::memory() const {
  Memory out;
  const auto device = shared_.capability<lamina_device_table_t>();
  check(device->query_memory(device.context, &out.free, &out.total));
  return out;
}

uint64_t Device::budget(uint64_t* out_used) const {
  uint64_t allowed = 0;
  uint64_t used = 0;
  const auto limit = shared_.capability<lamina_budget_table_t>();
  limit->query(limit.context, &allowed, out_used != nullptr ? out_used : &used);
  return allowed;
}

void Device::set_fraction(double fraction) {
  TORCH_CHECK(fraction >= 0 && fraction <= 1, "invalid fraction ", fraction, "; pass 0 to 1");
  const auto share = static_cast<uint64_t>(fraction * static_cast<double>(memory().total));
  const auto limit = shared_.capability<lamina_budget_table_t>();
  limit->set(limit.context, fraction < 1 ? std::min(share, own_budget_) : own_budget_);
  fraction_ = fraction;
}

uint64_t Device::available_bytes() const {
  uint64_t used = 0;
  const uint64_t allowed = budget(&used);
  const uint64_t held = driver_.statistics().device.held_bytes;
  const uint64_t idle = excess(held, shared_.statistics().device.live_bytes);
  return std::min(memory().free, excess(allowed, used)) + idle;
}

void Device::record_through(Chain recorder) {
  const std::lock_guard lock(lock_);
  std::swap(recorder_, recorder);
  recording_ = static_cast<bool>(recorder_);
}

DeviceStats Device::statistics() const {
  uint64_t supplied = 0;
  for (const auto& pool : pools_.all()) supplied += pool->segments->supplied_bytes();
  return counters_.read(driver_.statistics().device, supplied);
}

void Device::reset_peaks() {
  driver_.statistics(LAMINA_STATISTICS_RESET_PEAKS);
  counters_.reset_peaks();
}

void Device::reset_totals() { counters_.reset_totals(driver_.statistics().device); }

std::shared_ptr<Checkpoint> Device::checkpoint(MempoolId_t pool) const {
  const std::shared_ptr<Pool> owner = pools_.find(pool);
  auto out = std::make_shared<Checkpoint>();
  out->pool = pool;
  live_.for_each([&](const std::unique_ptr<Allocation>& live) {
    if (live->pool != owner) return;
    out->live.push_back({.block = live->block,
                         .requested = live->requested,
                         .native = live->native,
                         .home = live->home,
                         .context = live->context});
  });
  return out;
}

void Device::restore(const Checkpoint& checkpoint, std::vector<void*>& out_freed) {
  const std::shared_ptr<Pool> pool = pools_.find(checkpoint.pool);
  const std::shared_ptr<Checkpoint> present = this->checkpoint(checkpoint.pool);
  for (const Allocation& live : present->live) {
    free(out_freed.emplace_back(reinterpret_cast<void*>(live.address())));
  }
  // A delayed free may still have one of the places.
  pool->chain.synchronize();
  for (const Allocation& old : checkpoint.live) {
    auto allocation = std::make_unique<Allocation>(old);
    allocation->pool = pool;
    allocation->region = pool->region;
    const lamina_span_t& place = old.block.span;
    allocation->block = pool->chain.allocate_block(
        {.size = place.size, .flags = LAMINA_REQUEST_PLACED, .place = &place}, old.home.stream);
    add(std::move(allocation));
  }
}

}  // namespace lamina::pytorch
