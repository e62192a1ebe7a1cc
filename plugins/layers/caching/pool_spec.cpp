#include "pool_spec.hpp"

#include <algorithm>
#include <array>
#include <charconv>
#include <string>
#include <tuple>

namespace lamina::caching {
namespace {

constexpr size_t kMaxPools = 16;

template <class... Parts>
[[noreturn]] void reject(const Parts&... parts) {
  throw Error(LAMINA_INVALID_ARGUMENT, parts...);
}

// Takes the text up to the next ';'. A field that keeps its default comes back empty.
std::string take_field(std::string_view& rest) {
  std::string_view field = rest.substr(0, rest.find(';'));
  rest.remove_prefix(std::min(rest.size(), field.size() + 1));
  field.remove_prefix(std::min(field.size(), field.find_first_not_of(" \t")));
  field = field.substr(0, field.find_last_not_of(" \t") + 1);
  return field == "*" ? std::string() : std::string(field);
}

uint32_t take_flags(std::string_view& rest, uint32_t set) {
  const std::string field = take_field(rest);
  uint32_t flags = 0;
  if (!field.empty()) check(api().parse_flags(set, field.c_str(), &flags));
  return flags;
}

void take_size(std::string_view& rest, uint64_t& bytes) {
  const std::string field = take_field(rest);
  if (!field.empty()) check(api().parse_size(field.c_str(), &bytes));
}

void take_count(std::string_view& rest, uint64_t& count) {
  const std::string field = take_field(rest);
  if (field.empty()) return;
  const char* end = field.data() + field.size();
  const auto [stop, error] = std::from_chars(field.data(), end, count);
  if (error != std::errc() || stop != end) {
    reject("'", field, "' is no count of entries; write a whole number, or '*' for the default");
  }
}

uint32_t find_heap(std::string_view key, std::span<const lamina_heap_t> heaps) {
  const uint32_t type = take_flags(key, LAMINA_FLAGS_MEMORY) & ~LAMINA_MEMORY_OPTIMAL;
  const uint32_t usage = take_flags(key, LAMINA_FLAGS_USAGE);
  if (!key.empty()) reject("too many fields before '='; write TYPE or TYPE;USAGE");

  std::string offered;
  for (uint32_t index = 0; index < heaps.size(); ++index) {
    const lamina_heap_t& heap = heaps[index];
    if (has_all(heap.memory_type, type) && has_all(heap.allowed_usage, usage)) return index;
    std::array<char, 128> flags{};
    api().format_flags(LAMINA_FLAGS_MEMORY, heap.memory_type, flags.data(), flags.size());
    offered += concat(index == 0 ? "" : ", ", flags.data());
  }
  reject("no heap has that memory type and usage; name the flags of one of these: ", offered);
}

PoolSpec read_pool(const lamina_option_t& item, std::span<const lamina_heap_t> heaps) {
  try {
    PoolSpec pool{.heap = find_heap(item.key, heaps)};
    std::string_view limits = item.value != nullptr ? item.value : "";
    take_size(limits, pool.largest_block);
    take_size(limits, pool.capacity);
    take_count(limits, pool.entries);
    if (!limits.empty()) reject("too many limits; write at most LARGEST;CAPACITY;ENTRIES");
    return pool;
  } catch (const Error& error) {
    throw Error(error.status(), "pool '", item.key, "': ", error.what());
  }
}

auto tier(const PoolSpec& pool) { return std::tie(pool.heap, pool.largest_block); }

}  // namespace

Vector<PoolSpec> read_pool_specs(const lamina_create_info_t& info) {
  const Vector<lamina_heap_t> heaps = Upstream(info).heaps(info.host_allocator);
  std::span<const lamina_option_t> items = Options(info).items();
  const bool trailing_comma =
      !items.empty() && *items.back().key == '\0' && items.back().value == nullptr;
  if (trailing_comma) items = items.first(items.size() - 1);
  if (items.size() > kMaxPools) reject(items.size(), " pools are named; write at most ", kMaxPools);

  Vector<PoolSpec> pools(info.host_allocator);
  if (items.empty()) {
    for (uint32_t heap = 0; heap < heaps.size(); ++heap) pools.push_back({.heap = heap});
  }
  for (const lamina_option_t& item : items) {
    const PoolSpec pool = read_pool(item, heaps);
    const auto place = std::find_if(pools.begin(), pools.end(), [&](const PoolSpec& other) {
      return tier(other) >= tier(pool);
    });
    if (place == pools.end() || tier(*place) != tier(pool)) {
      pools.insert(place, pool);
      continue;
    }
    // No error, because keys that differ on one device may name the same heap on another.
    const std::string note =
        concat("pool '", item.key, "' is unused: an earlier pool has the same heap (",
               heaps[pool.heap].name, ") and the same largest block");
    api().note_fallback(info.self, note.c_str());
  }
  return pools;
}

}  // namespace lamina::caching
