// The `vulkan` driver: any Vulkan 1.2 device, through libvulkan.so.1.
#include <lamina/vulkan.h>

#include <lamina/plugin.hpp>
#include <lamina/statistics.hpp>
#include <map>

#include "transfer.hpp"

namespace lamina::vulkan {
namespace {

class Driver {
 public:
  static lamina_status_t count_devices(uint32_t& out) {
    out = Device::count();
    return LAMINA_OK;
  }

  explicit Driver(const lamina_create_info_t& info)
      : memory_(info.host_allocator),
        device_(Device::open(info)),
        heaps_(find_heaps(*device_, memory_)),
        allocations_(memory_),
        scratch_(*device_, heaps_),
        streams_(*device_, memory_),
        transfer_(*device_, scratch_, streams_) {}

  lamina_status_t allocate(const lamina_request_t& request, lamina_stream_t* /*stream*/,
                           lamina_block_t& out) {
    if (request.source != nullptr || has_all(request.flags, LAMINA_REQUEST_PAGE)) {
      return fail(LAMINA_INVALID_ARGUMENT,
                  "this driver has no pages or pools; leave the request's source NULL");
    }
    auto made = make_owned<Allocation>(memory_, *device_);
    out = made->make(heaps_[request.heap], request);
    // Vulkan does not clear new memory, and an importer must not see what this process once freed.
    if (request.export_type != 0 && !has_all(request.flags, LAMINA_REQUEST_IMPORT)) {
      const lamina_span_t all = made->whole().span;
      transfer_.fill(&all, 0, 1, LAMINA_HOST_STREAM);
    }
    const uint64_t held = made->held_bytes();
    const std::lock_guard lock(mutex_);
    allocations_.emplace(out.span.handle, std::move(made));
    statistics_.allocated(out, /*hit=*/false);
    statistics_.acquired(out.memory_type, held);
    return LAMINA_OK;
  }

  // Vulkan frees at once, whatever is still queued.
  lamina_status_t free(const lamina_block_t& block, lamina_stream_t* stream) {
    check(api().fence_wait(api().fence_mark(stream)));
    std::unique_lock lock(mutex_);
    const auto freed = allocations_.extract(block.span.handle);
    if (freed.empty()) {
      return fail(LAMINA_INVALID_ARGUMENT, "the block is not this driver's, or was freed before");
    }
    statistics_.freed(block);
    statistics_.released(block.memory_type, freed.mapped()->held_bytes());
    lock.unlock();  // before the memory goes, which is slow
    return LAMINA_OK;
  }

  lamina_status_t query_heap(uint32_t index, lamina_heap_t& out) const {
    if (index >= heaps_.size()) return LAMINA_OUT_OF_RANGE;
    out = heaps_[index].description;
    return LAMINA_OK;
  }

  void query_statistics(uint32_t flags, lamina_statistics_t& out) {
    const std::lock_guard lock(mutex_);
    statistics_.query(flags, out);
  }

  lamina_capability_t query_capability(const char* id) {
    static constexpr lamina_device_table_t kDevice = {sizeof(kDevice), slot<&Driver::query_info>,
                                                      slot<&Driver::query_memory>};
    static constexpr lamina_runtime_table_t kRuntime = {
        sizeof(kRuntime), slot<&Driver::library>, slot<&Driver::version>, slot<&Driver::native>};
    static constexpr lamina_sharing_table_t kSharing = {sizeof(kSharing),
                                                        slot<&Driver::export_span>};
    static constexpr lamina_vulkan_table_t kVulkan = {
        sizeof(kVulkan),
        slot<&Driver::query_device>,
        slot<&Driver::query_buffer>,
        slot<&Driver::record>,
        slot<&Driver::submit>,
        [](void* /*context*/, void* queue) { mutex_of(static_cast<VkQueue>(queue)).lock(); },
        [](void* /*context*/, void* queue) { mutex_of(static_cast<VkQueue>(queue)).unlock(); }};
    if (is_capability<lamina_device_table_t>(id)) return {&kDevice, this};
    if (is_capability<lamina_runtime_table_t>(id)) return {&kRuntime, this};
    if (is_capability<lamina_streams_table_t>(id)) return streams_.capability();
    if (is_capability<lamina_transfer_table_t>(id)) return transfer_.capability();
    if (is_capability<lamina_sharing_table_t>(id) &&
        has_all(heaps_.front().description.export_types, LAMINA_EXTERNAL_FD)) {
      return {&kSharing, this};
    }
    if (std::string_view(id) == LAMINA_CAPABILITY_VULKAN) return {&kVulkan, this};
    return {};
  }

 private:
  // For a span that comes straight from the host.
  const Allocation& live(const lamina_span_t& span) {
    const std::lock_guard lock(mutex_);
    if (allocations_.contains(span.handle)) return Allocation::of(span);
    throw Error(LAMINA_INVALID_ARGUMENT, "the span is empty, freed or another driver's; ",
                "pass the span of a live block of this chain");
  }

  void query_info(lamina_device_info_t* out) {
    *out = {};
    const uint32_t number = device_->properties.apiVersion;
    std::string_view(device_->properties.deviceName).copy(out->name, sizeof(out->name) - 1);
    concat("Vulkan ", VK_API_VERSION_MAJOR(number), ".", VK_API_VERSION_MINOR(number), ".",
           VK_API_VERSION_PATCH(number))
        .copy(out->runtime, sizeof(out->runtime) - 1);
  }

  lamina_status_t query_memory(uint64_t* out_free, uint64_t* out_total) {
    const VkMemoryType& type = device_->memory.memoryTypes[heaps_.front().vulkan_type];
    const Budget budget = device_->budget(type.heapIndex);
    *out_free = budget.free;
    *out_total = budget.total;
    return LAMINA_OK;
  }

  const lamina_library_t* library() { return device_->library.handle; }
  uint64_t version() { return device_->properties.apiVersion; }
  uint64_t native() { return reinterpret_cast<uintptr_t>(device_->handle); }

  lamina_status_t export_span(const lamina_span_t* span, uint32_t types, lamina_external_t* out) {
    if (!has_all(types, LAMINA_EXTERNAL_FD)) {
      return fail(LAMINA_UNSUPPORTED, "Vulkan has no IPC handles; ask for LAMINA_EXTERNAL_FD");
    }
    *out = live(*span).export_descriptor(*span);
    return LAMINA_OK;
  }

  void query_device(lamina_vulkan_device_t* out) {
    *out = {device_->instance,     device_->physical,    device_->handle,
            device_->queue_family, device_->first_queue, device_->queue_count};
  }

  lamina_status_t query_buffer(const lamina_span_t* span, lamina_vulkan_buffer_t* out) {
    const Allocation& allocation = live(*span);
    *out = {reinterpret_cast<uint64_t>(allocation.buffer()),
            reinterpret_cast<uint64_t>(allocation.memory()), span->offset, span->size};
    return LAMINA_OK;
  }

  lamina_status_t record(Streams::Recorder function, void* user, lamina_stream_t* stream) {
    streams_.run(stream, nullptr, function, user);
    return LAMINA_OK;
  }

  lamina_status_t submit(void* command_buffer, lamina_stream_t* stream) {
    streams_.run(stream, static_cast<VkCommandBuffer>(command_buffer), nullptr, nullptr);
    return LAMINA_OK;
  }

  HostMemory memory_;
  std::shared_ptr<Device> device_;
  Vector<Heap> heaps_;
  std::mutex mutex_;  // guards the next two
  std::map<uint64_t, Owned<Allocation>, std::less<>,
           StlAllocator<std::pair<const uint64_t, Owned<Allocation>>>>
      allocations_;
  Statistics statistics_;
  Scratch scratch_;
  Streams streams_;  // after all memory, so that queued work ends before that goes
  Transfer transfer_;
};

constexpr std::array kOptions = {
    lamina_option_help_t{"instance", "HANDLE", "adopt the host's VkInstance, with the next two"},
    lamina_option_help_t{"physical_device", "HANDLE", "the host's VkPhysicalDevice"},
    lamina_option_help_t{"logical_device", "HANDLE",
                         "the host's VkDevice, which has timelineSemaphore enabled"},
    lamina_option_help_t{"queue_family", "N", "the family of its queues to use (default 0)"},
    lamina_option_help_t{"first_queue", "N", "the index of the first of them (default 0)"},
    lamina_option_help_t{"queue_count", "N", "how many of them (default 1)"},
    lamina_option_help_t{"device_address", "true|false",
                         "whether the host has enabled bufferDeviceAddress (default false)"},
};

}  // namespace
}  // namespace lamina::vulkan

LAMINA_PLUGIN(lamina::describe<lamina::vulkan::Driver>(
    LAMINA_PLUGIN_DRIVER, "vulkan", "any Vulkan 1.2 device, through libvulkan.so.1",
    lamina::vulkan::kOptions))
