// The subclass of PyTorch's allocator. It finds the device and the stream, and passes the call on.
#include "sharing.hpp"
#include "snapshot.hpp"

namespace lamina::pytorch {

bool is_capturing(StreamHandle stream) {
  LAMINA_VENDOR(StreamCaptureStatus) status{};
  if (LAMINA_VENDOR(StreamIsCapturing)(stream, &status) != LAMINA_VENDOR(Success)) {
    static_cast<void>(LAMINA_VENDOR(GetLastError)());
    return false;
  }
#ifdef USE_ROCM
  // Before HIP 7.14, a stream stays invalidated after its failed capture has ended.
  return status == hipStreamCaptureStatusActive;
#else
  return status != cudaStreamCaptureStatusNone;
#endif
}

namespace {

#ifdef USE_ROCM
constexpr int32_t kDlpackDevice = 10;
#else
constexpr int32_t kDlpackDevice = 2;
#endif

// The ids of PyTorch's own streams are odd. An external stream's id is its handle.
NativeStream native(c10::cuda::CUDAStream stream) {
  return {stream.stream(), stream.id() % 2 != 0};
}

Supplier supplier_of(const std::shared_ptr<CUDAAllocator>& own) {
  if (own == nullptr) return {};
  const auto allocate = [own](size_t size, StreamHandle stream) {
    // So that it cannot ruin a capture.
    const c10::cuda::CUDAStreamCaptureModeGuard relaxed(LAMINA_VENDOR(StreamCaptureModeRelaxed));
    void* address = own->raw_alloc_with_stream(size, stream);
    if (address == nullptr) static_cast<void>(LAMINA_VENDOR(GetLastError)());
    return address;
  };
  return {allocate, [own](void* address) { own->raw_delete(address); }};
}

void free_tensor(void* address);

thread_local std::vector<void*>* dropped_workspaces = nullptr;

class Allocator final : public CUDAAllocator {
 public:
  // -- Allocating --

  c10::DataPtr allocate(size_t size) override {
    const c10::cuda::CUDAStream stream = c10::cuda::getCurrentCUDAStream();
    const DeviceIndex index = stream.device_index();
    return owning(size != 0 ? device(index).allocate(size, native(stream)) : nullptr, index);
  }
  void* raw_alloc(size_t size) override { return allocate(size).release_context(); }
  void* raw_alloc_with_stream(size_t size, StreamHandle stream) override {
    const c10::cuda::CUDAStream current = c10::cuda::getCurrentCUDAStream();
    if (size == 0 || stream == current.stream()) return raw_alloc(size);
    return device(current.device_index()).allocate(size, {stream, false});
  }
  void raw_delete(void* address) override {
    if (address == nullptr) return;
    if (retiring_threads_ != 0 && dropped_workspaces != nullptr) [[unlikely]]
      return dropped_workspaces->push_back(address);
    TORCH_CHECK(any_device([&](Device& each) { return each.free(address); }),
                "invalid device pointer: ", address);
  }
  c10::DeleterFnPtr raw_deleter() const override { return &free_tensor; }

  void recordStream(const c10::DataPtr& data, c10::cuda::CUDAStream stream) override {
    // A storage made over a foreign pointer may name no device.
    Device* owner = data.device().has_index() ? existing(data.device().index()) : nullptr;
    if (owner == nullptr || data.get() == nullptr) return;
    owner->record_stream(data.get(), device(stream.device_index()), native(stream));
  }

  void emptyCache(MempoolId_t pool) override {
    each_device([&](Device& each) {
      if (pool == kNoPool) return each.empty_cache();
      if (each.pools().has(pool)) each.empty_pool(pool);
    });
  }
  void cacheInfo(DeviceIndex index, size_t* largest) override {
    *largest = device(index).available_bytes();
  }
  void* getBaseAllocation(void* address, size_t* out_size) override {
    const auto measure = [&](const Allocation& allocation) {
      if (out_size != nullptr) *out_size = allocation.block.span.size;
    };
    owner_of(address).with_allocation(address, measure);
    return address;
  }

  void init(int device_count) override { device_count_ = device_count; }
  bool initialized() override { return device_count_ != 0; }
  std::string name() override { return "lamina"; }
  // The chain decides what is cached.
  void enable(bool /*value*/) override {}
  bool isEnabled() const override { return true; }

  // -- Copies --

  void copy_data(void* target, const void* source, size_t size) const override {
    C10_CUDA_CHECK(
        LAMINA_VENDOR(Memcpy)(target, source, size, LAMINA_VENDOR(MemcpyDeviceToDevice)));
  }
  LAMINA_VENDOR(Error_t)
  memcpyAsync(void* target, int target_device, const void* source, int source_device, size_t size,
              StreamHandle stream, bool peers) override {
    if (peers || target_device == source_device) {
      return LAMINA_VENDOR(MemcpyAsync)(target, source, size, LAMINA_VENDOR(MemcpyDeviceToDevice),
                                        stream);
    }
    return LAMINA_VENDOR(MemcpyPeerAsync)(target, target_device, source, source_device, size,
                                          stream);
  }
  void enablePeerAccess(DeviceIndex user, DeviceIndex owner) override {
    const auto peers = device(owner).chain().capability<lamina_peers_table_t>();
    TORCH_CHECK(peers, "Lamina: this chain cannot open its memory to other devices");
    check(peers->enable_access(peers.context, user));
  }

  // -- Figures --

  DeviceStats getDeviceStats(DeviceIndex index) override {
    return existing(index) != nullptr ? device(index).statistics() : DeviceStats{};
  }
  void resetPeakStats(DeviceIndex index) override {
    if (existing(index) != nullptr) device(index).reset_peaks();
  }
  void resetAccumulatedStats(DeviceIndex index) override {
    if (existing(index) != nullptr) device(index).reset_totals();
  }
  double getMemoryFraction(DeviceIndex index) override { return device(index).fraction(); }
  void setMemoryFraction(double fraction, DeviceIndex index) override {
    device(index).set_fraction(fraction);
  }
  std::vector<StreamSegmentSize> getExpandableSegmentSizes(DeviceIndex /*index*/) override {
    return {};
  }

  // -- Pools --

  void beginAllocateToPool(DeviceIndex index, MempoolId_t pool, Pools::Filter filter) override {
    device(index).pools().begin(pool, std::move(filter), c10::cuda::getCurrentCUDAStream(index));
  }
  void endAllocateToPool(DeviceIndex index, MempoolId_t pool) override {
    device(index).pools().end(pool);
  }
  void releasePool(DeviceIndex index, MempoolId_t pool) override {
    device(index).pools().release(pool);
  }
  int getPoolUseCount(DeviceIndex index, MempoolId_t pool) override {
    return device(index).pools().use_count(pool);
  }
  void setNoSplit(DeviceIndex index, MempoolId_t pool) override {
    device(index).pools().set_no_split(pool);
  }
#if LAMINA_TORCH_VERSION >= 211
  void setUseOnOOM(DeviceIndex index, MempoolId_t pool, bool lends) override {
    device(index).pools().set_lending(pool, lends);
  }
  void createOrIncrefPool(DeviceIndex index, MempoolId_t pool,
                          std::shared_ptr<CUDAAllocator> supplier) override {
    device(index).pools().retain(pool, supplier_of(supplier));
  }
#else
  void setUseOnOOM(DeviceIndex index, MempoolId_t pool) override {
    device(index).pools().set_lending(pool, true);
  }
  void createOrIncrefPool(DeviceIndex index, MempoolId_t pool, CUDAAllocator* supplier) override {
    device(index).pools().retain(pool, supplier_of({std::shared_ptr<void>(), supplier}));
  }
#endif

  std::shared_ptr<AllocatorState> getCheckpointState(DeviceIndex index, MempoolId_t pool) override {
    return device(index).checkpoint(pool);
  }
  CheckpointDelta setCheckpointPoolState(DeviceIndex index,
                                         std::shared_ptr<AllocatorState> state) override {
    const auto& checkpoint = static_cast<const Checkpoint&>(*state);
    CheckpointDelta delta;
    device(index).restore(checkpoint, delta.ptrs_freed);
    for (const Allocation& live : checkpoint.live) {
      delta.dataptrs_allocd.push_back(owning(reinterpret_cast<void*>(live.address()), index));
    }
    return delta;
  }
  bool checkPoolLiveAllocations(DeviceIndex index, MempoolId_t pool,
                                const std::unordered_set<void*>& expected) override {
    const std::shared_ptr<Checkpoint> now = device(index).checkpoint(pool);
    return now->live.size() == expected.size() &&
           std::all_of(now->live.begin(), now->live.end(), [&](const Allocation& live) {
             return expected.contains(reinterpret_cast<void*>(live.address()));
           });
  }

  // -- History --

#if LAMINA_TORCH_VERSION >= 211
  SnapshotInfo snapshot(MempoolId_t pool, bool traces) override { return describe(pool, traces); }
  void recordHistory(bool enabled, CreateContextFn recorder, size_t most, RecordContext when,
                     bool clear, const std::vector<std::string>& skipped) override {
    History::Settings settings{enabled, recorder, most, when};
    for (const std::string& action : skipped) {
      settings.skipped.push_back(c10::CachingDeviceAllocator::parseTraceEntryAction(action));
    }
    configure_history(std::move(settings), clear);
  }
#else
  SnapshotInfo snapshot(MempoolId_t pool) override { return describe(pool, true); }
  void recordHistory(bool enabled, CreateContextFn recorder, size_t most, RecordContext when,
                     bool clear) override {
    configure_history({enabled, recorder, most, when}, clear);
  }
#endif
  bool isHistoryEnabled() override { return history_.is_enabled(); }
  void recordAnnotation(const std::vector<std::pair<std::string, std::string>>& fields) override {
    if (history_.is_enabled()) history_.annotate(c10::cuda::current_device(), fields);
  }
  void pushCompileContext(std::string& context) override {
    History::compile_contexts.push_back(context);
  }
  void popCompileContext() override {
    if (!History::compile_contexts.empty()) History::compile_contexts.pop_back();
  }
  void setUserMetadata(const std::string& metadata) override { History::user_metadata = metadata; }
  std::string getUserMetadata() override { return History::user_metadata; }
  void attachAllocatorTraceTracker(AllocatorTraceTracker tracker) override {
    history_.attach(std::move(tracker));
  }
  void attachOutOfMemoryObserver(OutOfMemoryObserver observer) override {
    const std::lock_guard lock(mutex_);
    observers_.push_back(std::move(observer));
  }
  // These have no `override`, because only later versions have them.
  bool supportsUserMetadata() { return true; }
  // Lamina refuses no request ahead of trying it.
  // NOLINTNEXTLINE(performance-unnecessary-value-param): the signature is PyTorch's
  void attachOomRejectionObserver(std::function<void(int64_t, size_t, size_t, size_t)> /*unused*/) {
  }

  // -- Other processes --

  ShareableHandle shareIpcHandle(void* address) override {
    Device& owner = owner_of(address);
    owner.keep_awake(address);
    SharedBlock shared = offer_to_other_processes(owner, address);
    return {shared.offset, std::move(shared.ticket)};
  }
  std::shared_ptr<void> getIpcDevPtr(std::string ticket) override {
    return redeem(ticket, device(c10::cuda::current_device()).chain());
  }

  Device& device(DeviceIndex index) {
    Device* known = existing(index);
    return known != nullptr ? *known : open(index);
  }
  template <class Use>
  void each_device(Use use) const {
    any_device([&](Device& each) { return use(each), false; });
  }

  // Runs `clear`, which makes PyTorch free cuBLAS's workspaces, and retires them instead.
  void retire_workspaces(void (*clear)()) {
    std::vector<void*> addresses;
    dropped_workspaces = &addresses;
    ++retiring_threads_;
    clear();
    --retiring_threads_;
    dropped_workspaces = nullptr;
    each_device([&](Device& each) { each.retire_workspaces(addresses); });
  }

 private:
  static c10::DataPtr owning(void* address, DeviceIndex index) {
    return {address, address, &free_tensor, {c10::kCUDA, index}};
  }

  Device* existing(DeviceIndex index) const {
    TORCH_CHECK(index >= 0 && static_cast<size_t>(index) < devices_.size(), "invalid device ",
                int{index});
    return devices_[index].load(std::memory_order_acquire);
  }

  // On first use, so that a rank makes no context on the others' devices.
  [[gnu::cold]] Device& open(DeviceIndex index) {
    const std::lock_guard lock(mutex_);
    if (Device* opened_meanwhile = existing(index)) return *opened_meanwhile;
    lamina_chain_t* shared = nullptr;
    TORCH_CHECK(api().chain_default(index, &shared) == LAMINA_OK, "Lamina: ", api().last_error());
    const Chain chain = Chain::share(shared);
    lamina_device_info_t info{};
    if (const auto described = chain.capability<lamina_device_table_t>()) {
      described->query_info(described.context, &info);
    }
    TORCH_CHECK(info.dlpack_device_type == kDlpackDevice, "Lamina: the chain '", chain.info().spec,
                "' does not make memory for this PyTorch; start it with '",
                C10_STRINGIZE(LAMINA_VENDOR()), "'");
    // PyTorch expects the thread that first allocates to have a context afterwards.
    // Setting the device would replace a green context, which a harmless call leaves current.
    const c10::cuda::CUDAGuard guard(index);
    const c10::cuda::CUDAStreamCaptureModeGuard relaxed(LAMINA_VENDOR(StreamCaptureModeRelaxed));
    C10_CUDA_CHECK(LAMINA_VENDOR(Free)(nullptr));

    auto* opened = new Device(index, chain, history_, [this, index](auto... figures) {
      std::unique_lock copying(mutex_);
      const std::vector<OutOfMemoryObserver> observers = observers_;
      copying.unlock();
      for (const OutOfMemoryObserver& observer : observers) observer(index, figures...);
    });
    opened->set_fraction(CUDAAllocatorConfig::per_process_memory_fraction());
    devices_[index].store(opened, std::memory_order_release);
    opened_end_ = std::max<int>(opened_end_, index + 1);
    return *opened;
  }

  template <class Test>
  Device* any_device(Test test) const {
    for (int index = 0; index < opened_end_; ++index) {
      Device* each = devices_[index].load(std::memory_order_acquire);
      if (each != nullptr && test(*each)) return each;
    }
    return nullptr;
  }
  Device& owner_of(void* address) const {
    Device* owner =
        any_device([&](Device& each) { return each.with_allocation(address, [](auto&) {}); });
    TORCH_CHECK(owner != nullptr, "invalid device pointer: ", address);
    return *owner;
  }

  void configure_history(History::Settings settings, bool clear) {
    each_device([](Device& each) { each.note_reserved_bytes(); });
    history_.configure(std::move(settings), clear);
  }

  SnapshotInfo describe(MempoolId_t pool, bool traces) {
    SnapshotInfo out{};
    out.config_metadata.max_split_size = SIZE_MAX;
    out.device_traces.resize(std::max<int>(device_count_, opened_end_));
    if (traces) out.external_annotations = history_.annotations();
    each_device([&](Device& each) {
      const std::vector<SegmentInfo> segments = describe_segments(each);
      size_t active = 0;
      for (const SegmentInfo& segment : segments) {
        active += segment.active_size;
        if (pool == kNoPool || segment.owner_private_pool_id == pool) {
          out.segments.push_back(segment);
        }
      }
      each.note_reserved_bytes();
      history_.note({TraceEntry::SNAPSHOT, each.index(), each.noted_reserved_bytes(), active});
      if (!traces) return;
      out.device_traces[each.index()] = history_.entries(each.index());
      account_for_unmapped(segments, out.device_traces[each.index()]);
    });
    return out;
  }

  std::array<std::atomic<Device*>, kMostDevices> devices_{};
  std::atomic<int> opened_end_{0};
  std::atomic<int> device_count_{0};
  std::atomic<int> retiring_threads_{0};
  History history_;
  std::mutex mutex_;  // for opening a device, and the observers
  std::vector<OutOfMemoryObserver> observers_;
};

// Never destroyed: static destructors free tensors too.
Allocator& installed = *new Allocator;

void free_tensor(void* address) { installed.raw_delete(address); }

}  // namespace

// `device_count` is 0 unless PyTorch has already started the device's runtime.
extern "C" LAMINA_EXPORT void lamina_torch_install(const lamina_api_t* table, int device_count) {
  use_api(table);
  // Reading `backend:native` asserts that PyTorch's own allocator is the one in place.
  CUDAAllocatorConfig::instance();
  installed.init(device_count);
  c10::cuda::CUDACachingAllocator::allocator.store(&installed);
  c10::SetAllocator(c10::kCUDA, &installed);
}

// `recorder` is a chain stacked on the device's default chain, or NULL.
extern "C" LAMINA_EXPORT lamina_status_t lamina_torch_record(int device, lamina_chain_t* recorder) {
  return guard([&] {
    installed.device(static_cast<DeviceIndex>(device)).record_through(Chain::share(recorder));
  });
}

// An empty name leaves the region. `clear_workspaces` may be NULL, and must not throw.
extern "C" LAMINA_EXPORT lamina_status_t lamina_torch_enter_region(const char* name,
                                                                   void (*clear_workspaces)()) {
  return guard([&] {
    Regions::enter(name);
    if (clear_workspaces != nullptr) installed.retire_workspaces(clear_workspaces);
  });
}

// Adds each device's figures to the two counts.
extern "C" LAMINA_EXPORT lamina_status_t lamina_torch_sleep(const char* name, bool keep,
                                                            uint64_t* sleeping_bytes,
                                                            uint64_t* resident_bytes) {
  return guard([&] {
    installed.each_device([&](Device& each) {
      const lamina_region_info_t after = each.sleep(name, keep ? 0 : LAMINA_SLEEP_DISCARD);
      *sleeping_bytes += after.sleeping_bytes;
      *resident_bytes += after.resident_bytes;
    });
  });
}

extern "C" LAMINA_EXPORT lamina_status_t lamina_torch_wake(const char* name, bool keep_copy) {
  return guard([&] {
    installed.each_device(
        [&](Device& each) { each.wake(name, keep_copy ? LAMINA_WAKE_KEEP_COPY : 0); });
  });
}

}  // namespace lamina::pytorch
