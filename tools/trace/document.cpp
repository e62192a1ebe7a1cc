#include "document.hpp"

#include <algorithm>
#include <cstring>

#include "errors.hpp"

namespace lamina::traces {
namespace {

constexpr size_t kPoolWords = size_t{1} << 16;
constexpr uint64_t kMaxStoredBytes = uint64_t{4} << 30;
// A node takes 16 of those bytes, so a Value never needs these bits.
constexpr uint32_t kHashBits = 0xF000'0000;

// A dict is a run of fields: the key's byte, then the content at seven bits a byte.
constexpr uint8_t kIsNumber = 0x80;
constexpr uint8_t kContinues = 0x80;

size_t hash_of(std::string_view bytes) { return std::hash<std::string_view>{}(bytes); }
uint32_t tag_of(size_t hash) { return static_cast<uint32_t>(hash) & kHashBits; }

}  // namespace

Document::Document(std::span<const std::string_view> keys)
    : nodes_{Node{nullptr, 0, Kind::kOther, 0}}, slots_(1024), key_count_(keys.size()) {
  for (const std::string_view key : keys) store_text(key);
}

Value Document::store_text(std::string_view text) {
  if (text.size() > kMaxTextBytes) refuse_long_string();
  return intern(Kind::kText, text, 0);
}

Value Document::store(const Draft& draft) {
  if (draft.stored) return *draft.stored;
  if (draft.kind == Kind::kNumber) {
    return intern(Kind::kNumber, std::to_string(draft.number), 0);
  }
  if (draft.kind != Kind::kList && draft.kind != Kind::kDict) return kOther;
  if (draft.depth >= kMaxNesting) refuse_deep_nesting();
  return intern(draft.kind, draft.bytes, draft.depth + 1);
}

Value Document::store_within(Draft& container, const Draft& item) {
  const Value value = store(item);
  container.depth = std::max(container.depth, nodes_[value].depth);
  return value;
}

void Document::append(Draft& list, const Draft& item) {
  if (list.bytes.size() >= kMaxEvents * sizeof(Value)) {
    refuse("it has a list longer than the limit of {} items", kMaxEvents);
  }
  const Value value = store_within(list, item);
  list.bytes.append(reinterpret_cast<const char*>(&value), sizeof(value));
}

void Document::set(Draft& dict, Value key, const Draft& item) {
  if ((dict.keys >> key & 1) != 0) refuse("one record has the key '{}' twice", text(key));
  dict.keys |= uint32_t{1} << key;
  const bool is_number = item.kind == Kind::kNumber;
  dict.bytes += static_cast<char>(key | (is_number ? kIsNumber : 0));
  uint64_t content = is_number ? item.number : store_within(dict, item);
  for (; content >= kContinues; content >>= 7)
    dict.bytes += static_cast<char>(content | kContinues);
  dict.bytes += static_cast<char>(content);
}

std::optional<Field> Document::find(Value dict, Value key) const {
  const std::string_view bytes = text(dict);
  for (size_t at = 0; at < bytes.size();) {
    const auto head = static_cast<uint8_t>(bytes[at++]);
    Field field{Kind::kNumber};
    for (uint8_t shift = 0, byte = kContinues; byte >= kContinues; shift += 7) {
      byte = static_cast<uint8_t>(bytes[at++]);
      field.content |= (uint64_t{byte} & 0x7F) << shift;
    }
    if (head == key) field.kind = kind(field.value());
    if (head == key || head == (key | kIsNumber)) return field;
  }
  return std::nullopt;
}

std::string_view Document::text(Value value) const {
  return {reinterpret_cast<const char*>(nodes_[value].words), nodes_[value].bytes};
}

std::span<const Value> Document::items(Value list) const {
  return {nodes_[list].words, nodes_[list].bytes / sizeof(Value)};
}

uint32_t& Document::slot_for(Kind wanted, std::string_view bytes, size_t hash) {
  for (size_t i = hash;; ++i) {
    uint32_t& slot = slots_[i & (slots_.size() - 1)];
    if (slot == 0) return slot;
    if ((slot & kHashBits) != tag_of(hash)) continue;
    const Value value = slot & ~kHashBits;
    if (kind(value) == wanted && text(value) == bytes) return slot;
  }
}

const Value* Document::copy(std::string_view bytes) {
  if (bytes.empty()) return nullptr;
  const size_t words = (bytes.size() + sizeof(Value) - 1) / sizeof(Value);
  if (pools_.empty() || pools_.back().capacity() - pools_.back().size() < words) {
    pools_.emplace_back().reserve(std::max(words, kPoolWords));
  }
  std::vector<Value>& pool = pools_.back();
  pool.resize(pool.size() + words);
  Value* start = pool.data() + pool.size() - words;
  std::memcpy(start, bytes.data(), bytes.size());
  return start;
}

Value Document::intern(Kind kind, std::string_view bytes, uint8_t depth) {
  const size_t hash = hash_of(bytes);
  uint32_t& slot = slot_for(kind, bytes, hash);
  if (slot != 0) return slot & ~kHashBits;
  stored_bytes_ += bytes.size() + sizeof(Node);
  if (stored_bytes_ >= kMaxStoredBytes) {
    refuse("its distinct values pass the limit of {} GiB; record a shorter stretch",
           kMaxStoredBytes >> 30);
  }
  const auto value = static_cast<Value>(nodes_.size());
  nodes_.push_back({copy(bytes), static_cast<uint32_t>(bytes.size()), kind, depth});
  slot = value | tag_of(hash);
  if (nodes_.size() * 3 > slots_.size() * 2) {
    slots_.assign(slots_.size() * 2, 0);
    for (Value old = 1; old <= value; ++old) {
      const size_t old_hash = hash_of(text(old));
      slot_for(nodes_[old].kind, text(old), old_hash) = old | tag_of(old_hash);
    }
  }
  return value;
}

}  // namespace lamina::traces
