// Checked access to the dicts of a PyTorch snapshot.
#pragma once

#include <array>

#include "document.hpp"
#include "errors.hpp"
#include "numbers.hpp"

namespace lamina::traces {

inline constexpr std::array<std::string_view, 25> kKeys = {
    "segments",        "device_traces", "device",  "address",
    "total_size",      "stream",        "blocks",  "size",
    "requested_size",  "state",         "history", "real_size",
    "frames",          "filename",      "line",    "name",
    "action",          "device_free",   "addr",    "pool_id",
    "segment_pool_id", "device_total",  "budget",  "process_total",
    "capturing"};

struct Key {
  // NOLINTNEXTLINE(google-explicit-constructor): a key is written as its name.
  consteval Key(const char* text) : name(text) {
    size_t index = 0;
    while (kKeys.at(index) != name) ++index;
    value = Document::key(index);
  }
  std::string_view name;
  Value value = 0;
};

// A dict, and what to call it in a message.
class Record {
 public:
  Record(const Document& document, Value value, std::string_view what, size_t number)
      : document_(document), value_(value), what_(what), number_(number) {
    if (document.kind(value) != Kind::kDict) refuse("{} {} is not a dict", what, number);
  }

  std::optional<Field> find(Key key) const { return document_.find(value_, key.value); }
  // As null if it is missing.
  Field field(Key key) const { return find(key).value_or(Field()); }

  uint64_t number(Key key) const {
    const Field found = require(key);
    if (found.kind == Kind::kNumber) return found.content;
    // JSON from JavaScript has its 64-bit numbers as text.
    if (found.kind != Kind::kText) reject(key, "is not a whole number from 0 to 2^64");
    const Number number = parse_address(text(key), true);
    if (number.problem == nullptr) return number.value;
    reject(key, fmt::format("'{}' {}", printable(text(key)), number.problem));
  }
  uint64_t number_or(Key key, uint64_t otherwise) const {
    return find(key) ? number(key) : otherwise;
  }
  uint64_t size(Key key) const {
    const uint64_t bytes = number(key);
    if (bytes > kMaxBlockBytes) reject(key, "is over the limit of 2^56");
    return bytes;
  }

  std::string_view text(Key key) const {
    const Field found = require(key);
    if (found.kind != Kind::kText) reject(key, "is not text");
    return document_.text(found.value());
  }
  std::string_view text_or(Key key, std::string_view otherwise) const {
    return field(key).kind == Kind::kText ? text(key) : otherwise;
  }

  std::span<const Value> list(Key key) const {
    const Field found = require(key);
    if (found.kind != Kind::kList) reject(key, "is not a list");
    return document_.items(found.value());
  }
  std::span<const Value> list_or_none(Key key) const {
    return field(key).kind == Kind::kOther ? std::span<const Value>() : list(key);
  }

  [[noreturn]] void reject(Key key, std::string_view problem) const {
    refuse("{} {}: {} {}", what_, number_, key.name, problem);
  }

 private:
  Field require(Key key) const {
    const std::optional<Field> found = find(key);
    if (!found) reject(key, "is missing");
    return *found;
  }

  const Document& document_;
  Value value_;
  std::string_view what_;
  size_t number_;
};

}  // namespace lamina::traces
