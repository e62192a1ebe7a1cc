#include <fmt/core.h>

#include <algorithm>
#include <lamina_traces/trace.hpp>

namespace lamina::traces {

std::vector<uint32_t> Trace::live_at(Moment moment) const {
  constexpr uint32_t kEmpty = UINT32_MAX;
  std::vector<uint32_t> live(slot_count, kEmpty);
  for (uint32_t i = 0; i < moment; ++i) live[events[i].slot] = events[i].is_free ? kEmpty : i;
  std::erase(live, kEmpty);
  return live;
}

std::optional<uint64_t> Trace::reserved_at(Moment moment) const {
  const auto after = std::partition_point(
      reservations.begin(), reservations.end(),
      [&](const Reservation& reservation) { return reservation.moment <= moment; });
  if (after == reservations.begin()) return std::nullopt;
  return std::prev(after)->bytes;
}

std::optional<uint64_t> Trace::peak_reserved() const {
  if (reservations.empty()) return std::nullopt;
  uint64_t peak = 0;
  for (const Reservation& reservation : reservations) peak = std::max(peak, reservation.bytes);
  return peak;
}

std::string printable(std::string_view text, size_t most) {
  std::string out;
  unsigned char previous = 0;
  for (const char character : text) {
    const auto byte = static_cast<unsigned char>(character);
    const bool continues_character = (byte & 0xC0) == 0x80;
    if (out.size() >= most + (continues_character ? 3 : 0)) return out + "...";
    if (previous == 0xC2 && byte >= 0x80 && byte < 0xA0) {  // a C1 control code in UTF-8
      out.pop_back();
      out += fmt::format("\\u{:04x}", byte);
    } else if (byte < 0x20 || byte == 0x7F) {
      out += fmt::format("\\x{:02x}", byte);
    } else {
      out += character;
    }
    previous = byte;
  }
  return out;
}

std::string printable_end(std::string_view text, size_t most) {
  constexpr size_t kUncut = SIZE_MAX / 2;
  if (text.size() <= most) return printable(text, kUncut);
  text.remove_prefix(text.size() - most);
  while (!text.empty() && (text.front() & 0xC0) == 0x80) text.remove_prefix(1);
  return "..." + printable(text, kUncut);
}

}  // namespace lamina::traces
