#include "page_table.hpp"

#include <algorithm>
#include <cstring>

#include "system.hpp"

namespace lamina::kfd {

const PageTable::Mapping* PageTable::find(uint64_t address) const {
  const auto next = mappings_.upper_bound(address);
  if (next == mappings_.begin()) return nullptr;
  const Mapping& mapping = std::prev(next)->second;
  return address - mapping.address < mapping.bytes.size() ? &mapping : nullptr;
}

bool PageTable::map(uint64_t address, std::span<std::byte> bytes, const void* owner) {
  const auto next = mappings_.lower_bound(address);
  if (find(address) != nullptr ||
      (next != mappings_.end() && next->first < address + bytes.size())) {
    return false;
  }
  mappings_.emplace(address, Mapping{address, bytes, owner});
  return true;
}

bool PageTable::unmap(uint64_t address, const void* owner) {
  const auto found = mappings_.find(address);
  if (found == mappings_.end() || found->second.owner != owner) return false;
  mappings_.erase(found);
  return true;
}

void PageTable::unmap_all(const void* owner) {
  std::erase_if(mappings_, [&](const auto& entry) { return entry.second.owner == owner; });
}

std::span<std::byte> PageTable::translate(uint64_t address, uint64_t size) const {
  if (const Mapping* mapping = find(address)) {
    const std::span<std::byte> rest = mapping->bytes.subspan(address - mapping->address);
    return rest.first(std::min(size, rest.size()));
  }
  const uint64_t shared = shared_.bytes_from(address);
  if (shared == 0) die("GPU page fault at " + hex(address));
  return {reinterpret_cast<std::byte*>(address), std::min(size, shared)};
}

std::span<std::byte> PageTable::mapped_before(uint64_t address) const {
  const Mapping* mapping = find(address);
  if (mapping == nullptr) return {};
  return mapping->bytes.first(address - mapping->address);
}

void PageTable::copy(uint64_t target, uint64_t source, uint64_t size) const {
  for (uint64_t done = 0; done < size;) {
    const std::span<std::byte> to = translate(target + done, size - done);
    const std::span<std::byte> from = translate(source + done, to.size());
    std::memmove(to.data(), from.data(), from.size());
    done += from.size();
  }
}

void PageTable::fill(uint64_t target, uint64_t size, std::span<const std::byte> pattern) const {
  for (uint64_t done = 0; done < size;) {
    const std::span<std::byte> to = translate(target + done, size - done);
    uint64_t ready = std::min(to.size(), pattern.size());
    for (uint64_t index = 0; index < ready; ++index) {
      to[index] = pattern[(done + index) % pattern.size()];
    }
    for (; ready < to.size(); ready *= 2) {
      std::memcpy(&to[ready], to.data(), std::min(ready, to.size() - ready));
    }
    done += to.size();
  }
}

}  // namespace lamina::kfd
