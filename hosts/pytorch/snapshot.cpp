#include "snapshot.hpp"

#include <algorithm>
#include <set>

namespace lamina::pytorch {
namespace {

// Idle pages have no address, and are shown as one segment here, where no device has memory.
constexpr uint64_t kIdlePagesAddress = uint64_t{1} << 52;

using SegmentMap = std::map<uint64_t, SegmentInfo>;

SegmentInfo& add_segment(SegmentMap& segments, uint64_t address, uint64_t size) {
  SegmentInfo& segment = segments[address];
  segment.address = address;
  segment.total_size += size;
#if LAMINA_TORCH_VERSION >= 211
  // Every rank must register a pool's segments with NCCL in the same order: that of their making.
  segment.registration_counter = static_cast<int32_t>(segments.size());
#endif
  return segment;
}

std::vector<lamina_extent_t> device_extents(const Chain& chain) {
  std::vector<lamina_extent_t> extents;
  if (const auto walk = chain.capability<lamina_walk_table_t>()) {
    const auto visit = [](void* all, const lamina_extent_t* extent) {
      static_cast<decltype(extents)*>(all)->push_back(*extent);
    };
    walk->walk(walk.context, visit, &extents);
  }
  const std::vector<lamina_heap_t> heaps = chain.heaps();
  std::erase_if(extents, [&](const lamina_extent_t& extent) {
    return !has_all(heaps[extent.heap].memory_type, LAMINA_MEMORY_DEVICE_LOCAL);
  });
  std::sort(extents.begin(), extents.end(), [](const auto& one, const auto& other) {
    return one.device_address < other.device_address;
  });
  return extents;
}

// Joins neighbouring extents, and leaves out what earlier calls have found to be a pool's.
void add_joined_extents(const Chain& chain, MempoolId_t pool, SegmentMap& segments) {
  const bool is_paged = static_cast<bool>(chain.capability<lamina_paged_table_t>());
  SegmentInfo* open = nullptr;
  uint64_t handle = 0;
  for (const lamina_extent_t& extent : device_extents(chain)) {
    const uint64_t address = extent.device_address;
    const auto pooled = segments.lower_bound(address);
    if (address == 0) {
      // One that is live is a pool's page.
      if (extent.state != LAMINA_EXTENT_LIVE)
        add_segment(segments, kIdlePagesAddress, extent.span.size);
    } else if (pooled != segments.end() && pooled->first < address + extent.span.size) {
      open = nullptr;
    } else if (open != nullptr && handle == extent.span.handle &&
               open->address + open->total_size == address) {
      open->total_size += extent.span.size;
    } else {
      open = &add_segment(segments, address, extent.span.size);
      open->is_expandable = is_paged;
      open->owner_private_pool_id = pool;
      if (extent.stream != nullptr) open->stream = static_cast<StreamHandle>(extent.stream->native);
      handle = extent.span.handle;
    }
  }
}

void pad_to(SegmentInfo& segment, uint64_t& end, uint64_t address) {
  if (address > end) segment.blocks.push_back({.size = address - end});
  end = address;
}

}  // namespace

std::vector<SegmentInfo> describe_segments(Device& device) {
  SegmentMap segments;
  for (const auto& pool : device.pools().all()) {
    const std::vector<Event> slabs = pool->segments->list();
    if (slabs.empty()) add_joined_extents(pool->chain, pool->id, segments);
    for (const Event& made : slabs) {
      SegmentInfo& segment = add_segment(segments, made.address, made.size);
      segment.stream = made.stream;
      segment.owner_private_pool_id = made.pool;
    }
  }
  for (const TensorRegion* region : device.regions().all()) {
    add_joined_extents(region->tensors, kNoPool, segments);
  }
  add_joined_extents(device.chain(), kNoPool, segments);

  std::map<uint64_t, Allocation> live;
  for (Allocation& allocation : device.allocations()) {
    const uint64_t address = allocation.address();
    const auto after = segments.upper_bound(address);
    // Another thread may have made it since the walk.
    if (after == segments.begin() ||
        address - std::prev(after)->first >= std::prev(after)->second.total_size) {
      add_segment(segments, address, allocation.block.span.size);
    }
    live.emplace(address, std::move(allocation));
  }

  std::vector<SegmentInfo> out;
  for (auto& [start, segment] : segments) {
    uint64_t end = start;
    for (auto entry = live.lower_bound(start);
         entry != live.end() && entry->first < start + segment.total_size; ++entry) {
      const Allocation& allocation = entry->second;
      const uint64_t size = allocation.block.span.size;
      pad_to(segment, end, entry->first);
      segment.blocks.push_back({size, allocation.requested, 0, true, true, allocation.context});
      segment.allocated_size += size;
      segment.requested_size += allocation.requested;
      segment.stream = allocation.native.handle;
      end += size;
    }
    pad_to(segment, end, start + segment.total_size);
    segment.device = device.index();
    segment.active_size = segment.allocated_size;
    segment.is_large = segment.total_size > 2 * kMiB;
    out.push_back(std::move(segment));
  }
  return out;
}

void account_for_unmapped(const std::vector<SegmentInfo>& segments,
                          std::vector<TraceEntry>& trace) {
  std::set<MempoolId_t> on_slabs;  // whose segments have events of their own
  for (const TraceEntry& entry : trace) {
    if (entry.action_ == TraceEntry::SEGMENT_FREE) on_slabs.insert(entry.mempool_);
  }
  std::map<uint64_t, std::pair<uint64_t, size_t>> used;  // the end, and an entry, by start
  for (size_t index = 0; index < trace.size(); ++index) {
    const TraceEntry& entry = trace[index];
    if (entry.action_ != TraceEntry::FREE_COMPLETED || on_slabs.contains(entry.mempool_)) continue;
    used[entry.addr_] = std::max(used[entry.addr_], {entry.addr_ + entry.size_, index});
  }
  const size_t recorded = trace.size();
  const auto add_unmap = [&](uint64_t start, uint64_t end, size_t like) {
    TraceEntry& last = trace.back();
    if (trace.size() > recorded && last.addr_ + last.size_ == start) {
      last.size_ += end - start;
      return;
    }
    trace.push_back(TraceEntry(TraceEntry::SEGMENT_UNMAP, last.device_, start, end - start,
                               trace[like].stream_, kNoPool, last.time_.approx_t_));
  };
  uint64_t done = 0;
  auto segment = segments.begin();
  for (const auto& [start, use] : used) {
    for (done = std::max(done, start); done < use.first;) {
      while (segment != segments.end() && segment->address + segment->total_size <= done) ++segment;
      const uint64_t mapped = segment != segments.end() ? segment->address : UINT64_MAX;
      const uint64_t next =
          mapped <= done ? mapped + segment->total_size : std::min(mapped, use.first);
      if (mapped > done) add_unmap(done, next, use.second);
      done = next;
    }
  }
}

}  // namespace lamina::pytorch
