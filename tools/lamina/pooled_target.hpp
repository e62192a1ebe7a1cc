// A chain as a Player's target, with the trace's private pools stacked on it as PyTorch's would be.
#pragma once

#include <algorithm>
#include <lamina_traces/chain_target.hpp>
#include <map>

namespace lamina::cli {

class PooledTarget {
 public:
  using Block = traces::ChainTarget::Block;

  PooledTarget(Chain chain, const traces::Trace& trace)
      : target_(std::move(chain), trace), stream_pools_(trace.stream_pools) {}

  bool allocate(const traces::Event& event, Block& block) {
    return target_.allocate_from(source_of(event), event, block);
  }
  void free(const traces::Event& event, Block& block) {
    target_.free_to(source_of(event), event, block);
  }

  Error failure() const { return target_.failure(); }
  const Chain& chain() const { return target_.chain(); }

  // Returns false if the pool could not grow.
  bool apply(const traces::PoolChange& change) {
    const Chain& pool = find_pool(change.pool);
    if (change.bytes == 0) {
      const auto hold = pool.capability<lamina_hold_table_t>();
      check(hold->release_idle(hold.context));
      return true;
    }
    const uint64_t live = pool.statistics().device.live_bytes;
    if (live >= change.bytes) return true;
    const auto stream = std::find(stream_pools_.begin(), stream_pools_.end(), change.pool);
    const traces::Event filler{.size = change.bytes - live,
                               .stream = static_cast<uint16_t>(stream != stream_pools_.end()
                                                                   ? stream - stream_pools_.begin()
                                                                   : 0)};
    Block block{};
    if (!target_.allocate_from(pool, filler, block)) return false;
    target_.free_to(pool, filler, block);
    return true;
  }

  uint64_t idle_in_pools() const {
    uint64_t idle = 0;
    for (const auto& [number, pool] : pools_) {
      const lamina_counters_t counters = pool.statistics().device;
      idle += counters.held_bytes - counters.live_bytes;
    }
    return idle;
  }

 private:
  const Chain& source_of(const traces::Event& event) {
    const uint32_t pool = stream_pools_[event.stream];
    return pool == 0 ? chain() : find_pool(pool);
  }

  const Chain& find_pool(uint32_t number) {
    Chain& pool = pools_[number];
    if (pool) return pool;
    chain().trim();  // as torch.cuda.graph does before a capture
    const bool is_paged = static_cast<bool>(chain().capability<lamina_paged_table_t>());
    return pool = chain().extend(concat("arena:hold=true,mode=", is_paged ? "pages" : "slabs"));
  }

  traces::ChainTarget target_;
  const std::vector<uint32_t>& stream_pools_;
  std::map<uint32_t, Chain> pools_;
};

}  // namespace lamina::cli
