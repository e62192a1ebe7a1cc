// Writing byte patterns in and around blocks, and reporting where they have changed.
#pragma once

#include <array>
#include <lamina/plugin.hpp>
#include <optional>

#include "record.hpp"
#include "reporter.hpp"
#include "settings.hpp"

namespace lamina::debug {

constexpr uint8_t byte_of(size_t part) { return part == kBody ? 0xDD : 0xFD; }

class Patterns {
 public:
  Patterns(const lamina_create_info_t& info, const Settings& settings);

  bool available() const { return static_cast<bool>(transfer_); }
  bool fills() const { return fill_ && available(); }
  // Nothing may touch a block while its region sleeps.
  bool sleeps(const Record& record) const {
    return region_ && region_->check_awake(region_.context, &record.block().span) != LAMINA_OK;
  }

  // For both, the caller must be allowed to use the native stream.
  lamina_status_t paint_new(Record& record, lamina_stream_t* stream) const;
  // Only if it `fills`.
  lamina_status_t paint_freed(Record& record, lamina_stream_t* stream) const;

  // Reads back those of `parts` that are painted, so the record's fence must have passed. One
  // thread at a time.
  lamina_status_t inspect(Record& record, Parts parts, Reporter& reporter);

 private:
  struct Window {
    Window() {}  // leaves the bytes unset, which saves touching them all
    std::array<uint8_t, kMiB> bytes;
  };

  lamina_status_t paint(const lamina_span_t& span, uint8_t byte, lamina_stream_t* stream) const;
  // Sets `out_offset` to the first byte that differs, if one does.
  lamina_status_t find_change(const lamina_span_t& span, uint8_t byte,
                              std::optional<uint64_t>& out_offset);

  Capability<lamina_transfer_table_t> transfer_;
  Capability<lamina_region_table_t> region_;
  bool fill_;
  uint64_t largest_body_;  // to check; a larger one would be slow and prove little
  Vector<Window> window_;  // made up front, because a free reads too
};

}  // namespace lamina::debug
