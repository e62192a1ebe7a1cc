#include "gpu/addresses.hpp"

#include <algorithm>
#include <bit>
#include <lamina/block.hpp>
#include <lamina/list.hpp>
#include <memory>
#include <mutex>

namespace lamina::gpu {
namespace {

struct KeptRange {
  const lamina_library_t* library;
  AddressRange range;
  Link<KeptRange> link;
};
using KeptRanges = List<KeptRange, &KeptRange::link>;

// A range belongs to the process and serves any of its devices. These outlive every chain, so they
// come from no chain's host allocator, and are never freed. The mutex guards both lists.
constinit std::mutex kept_mutex;
constinit KeptRanges in_use;
constinit KeptRanges idle;

// Eight sizes for each power of two, so that requests which keep growing leave few ranges behind.
uint64_t size_class(uint64_t size, uint64_t alignment) {
  return align_up(size, std::max(std::bit_floor(size) / 8, alignment));
}

template <class Matches>
KeptRange* move_newest(KeptRanges& from, KeptRanges& to, Matches matches) {
  const std::lock_guard lock(kept_mutex);
  KeptRange* kept = from.newest();
  while (kept != nullptr && !matches(*kept)) kept = KeptRanges::older(kept);
  if (kept == nullptr) return nullptr;
  from.remove(kept);
  to.push(kept);
  return kept;
}

AddressRange reserve_new(const Runtime& runtime, uint64_t size, uint64_t alignment) {
  AddressRange range = {.size = size};
  check(runtime.call(runtime.calls().address_reserve, &range.base, size, alignment, nullptr, 0));
  return range;
}

}  // namespace

AddressRange reserve_addresses(const Runtime& runtime, uint64_t size, uint64_t alignment) {
  if (!runtime.traits().freeing_ranges_is_unsafe) return reserve_new(runtime, size, alignment);
  size = size_class(size, alignment);
  const auto fits = [&](const KeptRange& kept) {
    return kept.library == runtime.library() && kept.range.size == size;
  };
  if (const KeptRange* kept = move_newest(idle, in_use, fits)) return kept->range;

  auto kept = std::make_unique<KeptRange>(KeptRange{runtime.library()});
  kept->range = reserve_new(runtime, size, alignment);
  const std::lock_guard lock(kept_mutex);
  in_use.push(kept.get());
  return kept.release()->range;
}

lamina_status_t release_addresses(const Runtime& runtime, const AddressRange& range) {
  if (!runtime.traits().freeing_ranges_is_unsafe) {
    return runtime.call(runtime.calls().address_free, range.base, range.size);
  }
  move_newest(in_use, idle, [&](const KeptRange& kept) { return kept.range.base == range.base; });
  return LAMINA_OK;
}

}  // namespace lamina::gpu
