// The virtual memory capability, and the pages that it maps.
#pragma once

#include <lamina/lamina.h>

#include <lamina/host_memory.hpp>
#include <lamina/maps.hpp>
#include <mutex>
#include <shared_mutex>
#include <span>

#include "gpu/addresses.hpp"
#include "gpu/heaps.hpp"
#include "gpu/page_claims.hpp"
#include "gpu/runtime.hpp"

namespace lamina::gpu {

// A page at an address.
struct Mapping {
  uint64_t address = 0;
  uint64_t size = 0;
  void* page = nullptr;
  bool exportable = false;
  bool in_transit = false;  // the vendor is mapping or unmapping it
};

// `mutex_` protects the two tables, and only `grant` calls the vendor under it: a map or unmap can
// wait for streams, which must not hold up other threads. `access_mutex_` comes first. It protects
// `access_`, and each map shares it throughout, so that a grant to a peer cannot miss a page.
class Pages {
 public:
  Pages(const lamina_create_info_t& info, const Runtime& runtime);

  // Its table is NULL where the device has no pages.
  lamina_capability_t capability();
  uint64_t granularity() const { return granularity_; }

  // Returns the vendor's handle. The device must be current.
  lamina_status_t create(const lamina_request_t& request, void*& out) const;
  lamina_status_t create_exportable(uint64_t size, void*& out) const;
  // Opens every mapping, now and later, to another device. This device must be current.
  lamina_status_t grant(const Access& access);
  // Its size is 0 if nothing is mapped there.
  Mapping mapping_at(uint64_t address);

  // As in the capability, except that they may throw.
  lamina_status_t reserve(uint32_t heap, uint64_t size, lamina_block_t* out);
  lamina_status_t release(const lamina_span_t* range);
  lamina_status_t map_pages(const lamina_span_t& target, std::span<const lamina_span_t> pages,
                            bool exportable);
  lamina_status_t unmap(const lamina_span_t* target);
  lamina_status_t check_size(const char* what, uint64_t size) const;

 private:
  struct Reservation {
    uint64_t size;
    AddressRange addresses;  // the vendor's range around it
  };

  void try_first_page(const lamina_allocator_t* self);
  lamina_status_t cycle_one_page();
  lamina_status_t query_pages(uint32_t heap, lamina_pages_t* out);
  lamina_status_t map(const lamina_span_t* target, const lamina_span_t* pages, uint32_t count);
  // Undoes one map of a call that has failed. The device must be current.
  void roll_back(uint64_t address, uint64_t size) const;

  lamina_status_t map_with_vendor(const lamina_span_t& target,
                                  std::span<const lamina_span_t> pages);

  // These need `mutex_`.
  using Mappings = OrderedMap<uint64_t, Mapping>;  // by the address of their end
  // The first that ends after `address`.
  Mappings::iterator first_from(uint64_t address) { return mappings_.upper_bound(address); }
  lamina_status_t check_vacant(const lamina_span_t& target, uint64_t page_bytes);

  const Runtime& runtime_;
  const Calls& calls_;
  PageProperties properties_;
  uint64_t granularity_ = 0;  // 0 if there are no pages
  lamina_source_t source_{Origin::kPage};
  PageClaims claims_;
  std::shared_mutex access_mutex_;
  std::mutex mutex_;
  OrderedMap<uint64_t, Reservation> reservations_;  // by handle
  Mappings mappings_;
  Vector<Access> access_;  // for this device, and then its peers
};

}  // namespace lamina::gpu
