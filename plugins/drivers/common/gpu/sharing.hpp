// Memory that other processes and APIs can reach: exportable blocks, the sharing capability, and
// the import of descriptors and IPC handles.
#pragma once

#include <lamina/lamina.h>

#include <span>

#include "gpu/ledger.hpp"
#include "gpu/pages.hpp"
#include "gpu/runtime.hpp"

namespace lamina::gpu {

class Sharing {
 public:
  Sharing(HostMemory memory, const Runtime& runtime, Pages& pages, Ledger& ledger);

  // Its table is NULL where the device exports nothing.
  lamina_capability_t capability();
  // Of the device-local heap.
  uint32_t export_types() const;
  uint32_t import_types() const;
  // The size of an object that holds `size` bytes and shares no page with another.
  uint64_t object_size(uint64_t size) const;

  // These need the device to be current. The first two set the addresses in `record.whole`, and
  // throw their failures.
  void create_page(Record& record);
  void import(std::span<const lamina_external_t> pieces, Record& record);
  // For a record with a SharedBacking.
  lamina_status_t give_back(const Record& record);

 private:
  lamina_status_t export_span(const lamina_span_t* span, uint32_t types, lamina_external_t* out);
  void export_page(const lamina_span_t& span, uint32_t types, lamina_external_t& out);
  void export_allocation(const lamina_span_t& span, uint32_t types, lamina_external_t& out);

  void check_origin(const lamina_external_t& piece) const;
  void check_accepted(lamina_status_t status, const char* remedy) const;
  void import_pages(std::span<const lamina_external_t> pieces, Record& record);
  void import_handle(const lamina_external_t& piece, Record& record);
  void import_vulkan(const lamina_external_t& piece, Record& record);

  // Gives the pages addresses of their own. The caller still has them after a failure.
  void map_alone(std::span<const lamina_span_t> pages, bool exportable, Record& record);
  lamina_status_t release_pages(const lamina_span_t& range, bool imported);
  Uuid uuid() const { return uuid_of(runtime_.native_device()); }
  Uuid uuid_of(int native_device) const;
  bool is_reachable_peer(const Uuid& owner) const;

  HostMemory memory_;
  const Runtime& runtime_;
  const Calls& calls_;
  Pages& pages_;
  Ledger& ledger_;
};

}  // namespace lamina::gpu
