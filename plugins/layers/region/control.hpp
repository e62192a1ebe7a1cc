// The region capability: what a host's sleep and wake do around the moving of pages.
#pragma once

#include "store.hpp"

namespace lamina::region {

// It calls the loader as a host does, and holds no lock meanwhile, since a trim frees pages.
class Control {
 public:
  Control(const lamina_create_info_t& info, Store& store, Counters& counters)
      : self_(info.self), upstream_(info), store_(store), counters_(counters) {}

  lamina_capability_t capability();

 private:
  void query(lamina_region_info_t* out);
  lamina_status_t sleep(lamina_chain_t* chain, uint32_t flags);
  lamina_status_t wake(lamina_chain_t* chain, uint32_t flags);
  lamina_status_t check_awake(const lamina_span_t* span) { return store_.check_awake(span); }

  // These throw.
  void check_call(lamina_chain_t* chain, uint32_t flags, uint32_t known_flags) const;
  lamina_chain_t* chain_beneath(lamina_chain_t* chain) const;
  void wake_reclaiming(lamina_chain_t* chain);

  lamina_status_t try_to_wake(lamina_chain_t* chain);
  lamina_status_t refuse_in_capture(const char* verb) const;

  const lamina_allocator_t* self_;
  Upstream upstream_;
  Store& store_;
  Counters& counters_;
};

}  // namespace lamina::region
