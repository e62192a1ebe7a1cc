// Plain data from a pickle or from JSON. Equal values are stored once and only the keys asked for
// are kept, since a snapshot repeats the same frames without end.
#pragma once

#include <cstdint>
#include <deque>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace lamina::traces {

// A stored text, list or dict, or a number in a list, whose text is its digits.
using Value = uint32_t;

// kOther is null, and whatever else is no text, container or whole number from 0 to 2^64.
enum class Kind : uint8_t { kOther, kNumber, kText, kList, kDict };

// What a parser holds until it knows where a value goes.
struct Draft {
  Kind kind = Kind::kOther;
  uint64_t number = 0;
  std::optional<Value> stored;
  uint8_t depth = 0;
  uint32_t keys = 0;  // a bit for each that a dict has
  std::string bytes;  // of a container
};

// What a dict has under one key.
struct Field {
  Kind kind = Kind::kOther;
  uint64_t content = 0;  // a number, or else a Value

  Value value() const { return static_cast<Value>(content); }
};

class Document {
 public:
  static constexpr Value kOther = 0;

  // At most 31 keys.
  explicit Document(std::span<const std::string_view> keys);
  // The value of the text `keys[index]`.
  static constexpr Value key(size_t index) { return static_cast<Value>(index + 1); }

  Value store_text(std::string_view text);
  Value store(const Draft& draft);
  bool keeps(Value key) const { return key != kOther && key <= key_count_; }
  void append(Draft& list, const Draft& item);
  void set(Draft& dict, Value key, const Draft& item);
  // Frees what only storing needs.
  void seal() { slots_ = std::vector<uint32_t>(); }

  Kind kind(Value value) const { return nodes_[value].kind; }
  std::string_view text(Value value) const;
  std::span<const Value> items(Value list) const;
  std::optional<Field> find(Value dict, Value key) const;

 private:
  struct Node {
    const Value* words;
    uint32_t bytes;
    Kind kind;
    uint8_t depth;
  };

  Value store_within(Draft& container, const Draft& item);
  Value intern(Kind kind, std::string_view bytes, uint8_t depth);
  uint32_t& slot_for(Kind kind, std::string_view bytes, size_t hash);
  const Value* copy(std::string_view bytes);

  std::deque<Node> nodes_;
  std::vector<uint32_t> slots_;  // an open hash table: a Value, and a few bits of its hash
  std::vector<std::vector<Value>> pools_;
  uint64_t stored_bytes_ = 0;
  size_t key_count_;
};

}  // namespace lamina::traces
