// The allocator behind the `hip` and `cuda` plugins.
#pragma once

#include <lamina/lamina.h>

#include <lamina/plugin.hpp>

#include "gpu/heaps.hpp"
#include "gpu/ledger.hpp"
#include "gpu/pages.hpp"
#include "gpu/peers.hpp"
#include "gpu/pools.hpp"
#include "gpu/runtime.hpp"
#include "gpu/sharing.hpp"
#include "gpu/streams.hpp"
#include "gpu/transfer.hpp"

namespace lamina::gpu {

inline constexpr std::array kOptions = {lamina_option_help_t{
    "share_pages", "true|false", "make pages so that they can be exported later (default true)"}};

class Driver {
 public:
  Driver(const lamina_create_info_t& info, const Runtime& runtime);
  Driver(const Driver&) = delete;
  Driver& operator=(const Driver&) = delete;
  ~Driver();

  lamina_status_t allocate(const lamina_request_t& request, lamina_stream_t* stream,
                           lamina_block_t& out);
  lamina_status_t free(const lamina_block_t& block, lamina_stream_t* stream);
  lamina_status_t trim(uint64_t target_bytes) { return pools_.trim(target_bytes); }
  lamina_status_t query_heap(uint32_t index, lamina_heap_t& out) const;
  void query_statistics(uint32_t flags, lamina_statistics_t& out);
  lamina_capability_t query_capability(const char* id);

 private:
  struct Heap {
    lamina_heap_t description;
    Origin origin;
  };

  void describe_device();
  Origin origin_of(const lamina_request_t& request) const;
  // Gets the memory that `record` describes, and sets its addresses.
  lamina_status_t obtain(const lamina_request_t& request, lamina_stream_t* stream, Record& record,
                         bool& out_hit);
  lamina_status_t obtain_page(const lamina_request_t& request, Record& record);
  lamina_status_t obtain_device(Record& record, bool& out_hit);
  lamina_status_t obtain_exportable(uint32_t export_type, Record& record, bool& out_hit);
  lamina_status_t obtain_managed(Record& record);
  lamina_status_t obtain_pinned(Record& record);
  // For idle memory that is not from a pool.
  lamina_status_t give_back(Record& record);

  void query_info(lamina_device_info_t* out) { *out = info_; }
  lamina_status_t query_memory(uint64_t* out_free, uint64_t* out_total);
  const lamina_library_t* library() { return runtime_.library(); }
  uint64_t version() { return runtime_.version(); }
  uint64_t native_device() { return runtime_.native_device(); }

  const lamina_allocator_t* self_;
  const Runtime& runtime_;
  const Calls& calls_;
  lamina_device_info_t info_{};
  Vector<Heap> heaps_;
  Ledger ledger_;
  Streams streams_;
  Pages pages_;
  Transfer transfer_;
  Pools pools_;
  Sharing sharing_;
  Peers peers_;
};

// A base class, so that the runtime is made before the driver that uses it.
template <class Vendor>
struct SelectedRuntime {
  explicit SelectedRuntime(uint32_t device) { vendor.select(device); }
  Vendor vendor;
};

// `Vendor` is a Runtime whose constructor finds the library and at least one device, or throws.
template <class Vendor>
class VendorDriver : protected SelectedRuntime<Vendor>, public Driver {
 public:
  explicit VendorDriver(const lamina_create_info_t& info)
      : SelectedRuntime<Vendor>(info.device), Driver(info, this->vendor) {}

  static lamina_status_t count_devices(uint32_t& out) {
    out = Vendor().device_count();
    return LAMINA_OK;
  }
};

}  // namespace lamina::gpu
