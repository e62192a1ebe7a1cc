#include "gpu/pages.hpp"

#include <algorithm>
#include <bit>
#include <lamina/plugin.hpp>

#include "gpu/span.hpp"

namespace lamina::gpu {
namespace {

// HIP reports 4 KiB, but smaller pages than this are slow to map and to use.
constexpr uint64_t kSmallestGranularity = 2 * kMiB;

lamina_status_t check_heap(uint32_t heap) {
  if (heap == kDeviceHeap) return LAMINA_OK;
  return fail(LAMINA_UNSUPPORTED, "only the device-local heap has pages, not heap ", heap);
}

}  // namespace

Pages::Pages(const lamina_create_info_t& info, const Runtime& runtime)
    : runtime_(runtime),
      calls_(runtime.calls()),
      properties_{.handle_types =
                      Options(info).flag("share_pages", true) && runtime.traits().page_descriptors
                          ? kHandleDescriptor
                          : 0,
                  .location = runtime.location(),
                  .rdma_capable = runtime.traits().pages_need_rdma_flag},
      reservations_(info.host_allocator),
      mappings_(info.host_allocator),
      access_(1, Access{.location = runtime.location()}, info.host_allocator) {
  if (!runtime.traits().pages) return;
  size_t reported = 0;
  check(Scope(runtime).call(calls_.page_granularity, &reported, &properties_,
                            kGranularityRecommended));
  granularity_ = std::max<uint64_t>(std::bit_ceil(reported), kSmallestGranularity);
  if (runtime.traits().pages_preferred) try_first_page(info.self);
}

// Some devices offer pages and then refuse them. Under WSL2, it is the flag for RDMA that does it.
void Pages::try_first_page(const lamina_allocator_t* self) {
  const auto is_refused = [&] {
    const lamina_status_t status = guard([&] { return cycle_one_page(); });
    if (status == LAMINA_OUT_OF_HOST_MEMORY) check(status);
    return status != LAMINA_OK && status != LAMINA_OUT_OF_MEMORY;
  };
  if (!is_refused()) return;
  const std::string cause = api().last_error();
  const char* outcome = "pages do not allow GPUDirect RDMA, since the device refused one that does";
  if (!std::exchange(properties_.rdma_capable, false) || is_refused()) {
    outcome = "no pages, since the device refused the first";
    granularity_ = 0;
  }
  api().note_fallback(self, concat(outcome, ": ", cause).c_str());
}

lamina_status_t Pages::cycle_one_page() {
  const Scope scope(runtime_);
  lamina_block_t range{};
  check(reserve(kDeviceHeap, granularity_, &range));
  void* page = nullptr;
  lamina_status_t status = scope.call(calls_.page_create, &page, granularity_, &properties_, 0);
  if (status == LAMINA_OK) {
    const lamina_span_t span{to_address(page), 0, granularity_};
    status = map_with_vendor(range.span, {&span, 1});
    if (status == LAMINA_OK) roll_back(range.device_address, granularity_);
    runtime_.call(calls_.page_release, page);
  }
  keep_first(status, release(&range.span));
  return status;
}

lamina_capability_t Pages::capability() {
  static constexpr lamina_virtual_memory_table_t kTable = {
      sizeof(kTable),        slot<&Pages::query_pages>, slot<&Pages::reserve>,
      slot<&Pages::release>, slot<&Pages::map>,         slot<&Pages::unmap>,
  };
  return {granularity_ != 0 ? &kTable : nullptr, this};
}

lamina_status_t Pages::check_size(const char* what, uint64_t size) const {
  if (size != 0 && size <= LAMINA_MAX_SIZE && size % granularity_ == 0) return LAMINA_OK;
  return fail(LAMINA_INVALID_ARGUMENT, what, " cannot have ", size, " bytes; use a multiple of ",
              granularity_, " up to 2^56");
}

lamina_status_t Pages::create(const lamina_request_t& request, void*& out) const {
  if (request.source != &source_) {
    return fail(LAMINA_INVALID_ARGUMENT, "a page needs the source that query_pages gives");
  }
  check(check_heap(request.heap));
  check(check_size("a page", request.size));
  return runtime_.call(calls_.page_create, &out, request.size, &properties_, 0);
}

lamina_status_t Pages::create_exportable(uint64_t size, void*& out) const {
  PageProperties properties = properties_;
  properties.handle_types = kHandleDescriptor;
  return runtime_.call(calls_.page_create, &out, size, &properties, 0);
}

Mapping Pages::mapping_at(uint64_t address) {
  const std::lock_guard lock(mutex_);
  const auto found = first_from(address);
  return found != mappings_.end() && found->second.address <= address ? found->second : Mapping{};
}

lamina_status_t Pages::grant(const Access& access) {
  const std::lock_guard access_lock(access_mutex_);
  const std::lock_guard lock(mutex_);
  if (grants(access_, access)) return LAMINA_OK;
  reserve_more(access_);
  // With every device named, in case the list replaces the old one. Idle aliases are included,
  // since the arena puts blocks there again without mapping them anew.
  access_.push_back(access);
  for (const auto& [end, mapping] : mappings_) {
    if (mapping.in_transit) continue;
    if (const auto status = runtime_.call(calls_.set_access, to_pointer(mapping.address),
                                          mapping.size, access_.data(), access_.size())) {
      access_.pop_back();
      return status;
    }
  }
  return LAMINA_OK;
}

lamina_status_t Pages::query_pages(uint32_t heap, lamina_pages_t* out) {
  const Traits& traits = runtime_.traits();
  *out = {&source_, granularity_,
          (traits.pages_preferred ? LAMINA_PAGES_PREFERRED : 0) |
              (traits.mixed_page_sizes ? LAMINA_PAGES_MIXED_SIZES : 0)};
  return check_heap(heap);
}

lamina_status_t Pages::reserve(uint32_t heap, uint64_t size, lamina_block_t* out) {
  check(check_heap(heap));
  check(check_size("an address range", size));
  // The entry is made first, so that nothing can fail once the range exists.
  decltype(reservations_) spare({{0, Reservation{}}}, reservations_.get_allocator());
  auto entry = spare.extract(0);
  const Scope scope(runtime_);
  check(scope.status());
  // HIP ignores the alignment that it is asked for, so leave room to align by hand.
  const AddressRange addresses = reserve_addresses(runtime_, size + granularity_, granularity_);
  const uint64_t start = align_up(to_address(addresses.base), granularity_);
  entry.key() = start | kRangeBit;
  entry.mapped() = {size, addresses};
  *out = {.device_address = start,
          .span = {entry.key(), 0, size},
          .memory_type = LAMINA_MEMORY_DEVICE_LOCAL};
  const std::lock_guard lock(mutex_);
  reservations_.insert(std::move(entry));
  return LAMINA_OK;
}

lamina_status_t Pages::release(const lamina_span_t* range) {
  std::unique_lock lock(mutex_);
  auto entry = reservations_.extract(range->handle);
  // HIP would crash on an address that it does not know.
  if (entry.empty())
    return fail(LAMINA_INVALID_ARGUMENT, "the span is not a range that is reserved");
  const uint64_t start = address_of({.handle = entry.key()});
  // Any mappings that are left had an unmap fail. Such a range must not be used again.
  const auto first = first_from(start);
  const auto end = first_from(start + entry.mapped().size);
  const bool is_spoiled = first != end && runtime_.traits().freeing_ranges_is_unsafe;
  mappings_.erase(first, end);
  lock.unlock();
  if (is_spoiled) return LAMINA_OK;
  const Scope scope(runtime_);
  const lamina_status_t status = release_addresses(runtime_, entry.mapped().addresses);
  if (status != LAMINA_OK) {
    lock.lock();
    reservations_.insert(std::move(entry));
  }
  return status;
}

lamina_status_t Pages::map(const lamina_span_t* target, const lamina_span_t* pages,
                           uint32_t count) {
  return map_pages(*target, {pages, count}, properties_.handle_types != 0);
}

// HIP would crash outside a range, and would report success over a mapping.
lamina_status_t Pages::check_vacant(const lamina_span_t& target, uint64_t page_bytes) {
  const auto range = reservations_.find(target.handle);
  const uint64_t room = range != reservations_.end() ? range->second.size : 0;
  if (target.offset >= room || target.size > room - target.offset ||
      target.offset % granularity_ != 0 || target.size == 0 || target.size != page_bytes) {
    return fail(LAMINA_INVALID_ARGUMENT, "pages must exactly cover a part of a reserved range ",
                "that starts at a multiple of ", granularity_);
  }
  const auto next = first_from(address_of(target));
  if (next != mappings_.end() && next->second.address < address_of(target) + target.size) {
    return fail(LAMINA_INVALID_ARGUMENT, "a part of the target is already mapped; unmap it first");
  }
  return LAMINA_OK;
}

void Pages::roll_back(uint64_t address, uint64_t size) const {
  // HIP 6 would crash on unmapping what it only claimed to have mapped.
  if (runtime_.traits().map_fails_unseen) {
    PointerInfo info;
    runtime_.describe_pointer(to_pointer(address), info);
    if (info.kind != PointerInfo::kDevice) return;
  }
  if (runtime_.unmap(to_pointer(address), size) != kSuccess) runtime_.clear_error();
}

lamina_status_t Pages::map_with_vendor(const lamina_span_t& target,
                                       std::span<const lamina_span_t> pages) {
  const PageClaims::Claim claim(claims_, pages);
  const Scope scope(runtime_);
  lamina_status_t status = scope.status();
  uint64_t end = address_of(target);
  size_t mapped = 0;
  while (status == LAMINA_OK && mapped < pages.size()) {
    const lamina_span_t& page = pages[mapped];
    status = runtime_.call(calls_.map, to_pointer(end), page.size, 0, to_pointer(page.handle), 0);
    if (status == LAMINA_OK) end += pages[mapped++].size;
  }
  // This is also where HIP reports a mapping that failed.
  if (status == LAMINA_OK) {
    status = runtime_.call(calls_.set_access, to_pointer(address_of(target)), target.size,
                           access_.data(), access_.size());
  }
  // One unmap for each map: HIP cannot free a range after an unmap that spans several.
  while (status != LAMINA_OK && mapped > 0) {
    const uint64_t size = pages[--mapped].size;
    end -= size;
    roll_back(end, size);
  }
  return status;
}

lamina_status_t Pages::map_pages(const lamina_span_t& target, std::span<const lamina_span_t> pages,
                                 bool exportable) {
  const uint64_t start = address_of(target);
  uint64_t end = start;
  Mappings added(mappings_.get_allocator());
  for (const lamina_span_t& page : pages) {
    const Mapping mapping{end, page.size, to_pointer(page.handle), exportable, /*in_transit=*/true};
    added.emplace_hint(added.end(), end += page.size, mapping);
  }

  const std::shared_lock access_lock(access_mutex_);
  std::unique_lock lock(mutex_);
  check(check_vacant(target, end - start));
  mappings_.merge(added);
  lock.unlock();
  const lamina_status_t status = map_with_vendor(target, pages);
  lock.lock();
  for (auto entry = first_from(start); entry != mappings_.end() && entry->first <= end;) {
    entry->second.in_transit = false;
    entry = status == LAMINA_OK ? std::next(entry) : mappings_.erase(entry);
  }
  return status;
}

lamina_status_t Pages::unmap(const lamina_span_t* target) {
  const uint64_t address = address_of(*target);
  std::unique_lock lock(mutex_);
  const auto entry = mappings_.find(address + target->size);
  // HIP would crash on an address that it does not know.
  if (entry == mappings_.end() || entry->second.address != address || entry->second.in_transit) {
    return fail(LAMINA_INVALID_ARGUMENT, "the span is not exactly one mapped page");
  }
  entry->second.in_transit = true;
  const lamina_span_t page{.handle = to_address(entry->second.page)};
  lock.unlock();
  const PageClaims::Claim claim(claims_, {&page, 1});
  const Scope scope(runtime_);
  const lamina_status_t status =
      runtime_.result(calls_.unmap.name, runtime_.unmap(to_pointer(address), target->size));
  lock.lock();
  entry->second.in_transit = false;
  if (status == LAMINA_OK) mappings_.erase(entry);
  return status;
}

}  // namespace lamina::gpu
