// A chain is its outermost link, which counts a reference to the chain beneath it.
#pragma once

#include <lamina/lamina.h>

#include <atomic>
#include <lamina/host_memory.hpp>
#include <lamina/plugin.hpp>
#include <memory>
#include <span>
#include <string>

#include "base/chain_reference.hpp"
#include "chain/listing.hpp"
#include "device/device.hpp"

namespace lamina::loader {

void chain_retain(lamina_chain_t* chain);
void chain_release(lamina_chain_t* chain);

using String = std::basic_string<char, std::char_traits<char>, StlAllocator<char>>;

struct LinkPlan {
  const lamina_plugin_t* plugin;
  std::span<const lamina_option_t> options;
  std::string spec;  // of this link alone
  uint32_t device;
};

}  // namespace lamina::loader

struct lamina_chain_t : lamina::loader::ChainLink {
 public:
  // Throws if the plugin fails. `beneath` is NULL for a driver.
  static lamina::loader::ChainReference create(lamina_chain_t* beneath,
                                               const lamina::loader::LinkPlan& plan,
                                               const lamina_host_allocator_t& memory);
  lamina_chain_t(lamina_chain_t* beneath, const lamina::loader::LinkPlan& plan,
                 const lamina_host_allocator_t& memory);
  ~lamina_chain_t();

  static lamina_chain_t& of(const lamina_allocator_t* link) {
    return static_cast<lamina_chain_t&>(const_cast<lamina_allocator_t&>(*link));
  }

  void retain() { references_.fetch_add(1, std::memory_order_relaxed); }
  void release();

  lamina_chain_t* beneath() const { return beneath_.get(); }
  lamina::loader::Device& device() const { return *device_; }
  bool inherited() const { return generation_.inherited(); }
  lamina::HostMemory memory() const { return &memory_; }
  std::span<const lamina_heap_t> heaps() const { return heaps_; }
  // What a request that sets only its size resolves to, for the sizes that `is_plain_size` allows.
  const lamina_request_t& plain_request() const { return plain_request_; }
  bool is_plain_size(uint64_t size) const { return size - 1 < largest_plain_size_; }
  bool can_spill() const { return can_spill_; }
  // Also before the device is full: no layer above the one that spills would keep such a block.
  bool may_spill_ahead() const { return may_spill_ahead_; }

  template <class Table>
  lamina::Capability<Table> capability() const {
    return lamina::Upstream(this).capability<Table>();
  }

  // Fails if `span` lies in a region that sleeps, or with NULL if the chain has such a region. The
  // loader has to ask, since the layers above a region serve requests without it.
  lamina_status_t check_awake(const lamina_span_t* span) const {
    return region_ ? region_->check_awake(region_.context, span) : LAMINA_OK;
  }

  const char* name() const { return name_; }
  const char* spec() const { return spec_.c_str(); }
  const char* fallbacks() const { return fallbacks_.c_str(); }
  void note_fallback(const char* text);

 private:
  void start(const lamina::loader::LinkPlan& plan);
  void start_driver();
  void start_layer();
  void note_spilling(bool keeps_blocks);

  lamina_host_allocator_t memory_;
  lamina::loader::ForkGeneration generation_;
  lamina::loader::ChainReference beneath_;
  lamina::Owned<lamina::loader::Device> own_device_;  // only the driver's link has one
  lamina::loader::Device* device_;
  lamina_allocator_vtable_t vtable_{};
  decltype(vtable_.free) plugin_free_ = nullptr;  // set if `vtable_.free` wraps it
  bool frees_to_driver_ = true;                   // no link from here down keeps a freed block
  bool is_ready_ = false;                         // the reclaimer knows it
  bool can_spill_ = false;
  bool may_spill_ahead_ = false;
  lamina::Vector<lamina_heap_t> heaps_;
  lamina_request_t plain_request_{};
  uint64_t largest_plain_size_ = 0;  // 0 if no heap serves a plain request
  lamina::Capability<lamina_region_table_t> region_;
  std::atomic<uint32_t> references_{1};
  lamina::loader::Listing listing_{this, references_};
  lamina::loader::Postponed destruction_;
  const char* name_;
  lamina::loader::String spec_;
  lamina::loader::String fallbacks_;
  bool fallback_lost_ = false;
};
