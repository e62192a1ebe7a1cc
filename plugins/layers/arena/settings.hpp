// The arena's options.
#pragma once

#include <array>
#include <bit>
#include <lamina/block.hpp>
#include <lamina/options.hpp>
#include <optional>

namespace lamina::arena {

// What freed memory must await before it changes streams or is unmapped.
enum class Grace : uint8_t {
  kOff,         // the work of its own stream
  kDeviceMark,  // a mark on the whole device
  kDeviceWait,  // a wait for the whole device, which the arena makes only to give memory back
};

struct Settings {
  explicit Settings(const Options& options)
      : mode(options.choice("mode", {"auto", "pages", "slabs"})),
        page(optional_size(options, "page")),
        never_splits(options.text("split") == "none"),
        split(never_splits ? std::nullopt : optional_size(options, "split")),
        overlap(options.flag("overlap", false)),
        hold(options.flag("hold", false)),
        grace(read_grace(options)) {
    if (page && (!std::has_single_bit(*page) || *page < 2 * kMiB || *page > kGiB)) {
      throw Error(LAMINA_INVALID_ARGUMENT, "option 'page' is ", format_size(*page),
                  "; write a power of two from 2mib to 1gib");
    }
    if (hold && split) {
      throw Error(LAMINA_INVALID_ARGUMENT,
                  "hold=true gives no slab back, so it has to cut up all "
                  "of them; leave `split` out");
    }
  }

  std::string_view mode;
  std::optional<uint64_t> page;
  bool never_splits;
  std::optional<uint64_t> split;
  bool overlap;
  bool hold;
  Grace grace;

 private:
  static std::optional<uint64_t> optional_size(const Options& options, std::string_view key) {
    return options.text(key) ? std::optional(options.size(key, 0)) : std::nullopt;
  }
  static Grace read_grace(const Options& options) {
    const std::string_view value = options.choice("grace", {"false", "true", "trim", "0", "1"});
    if (value == "trim") return Grace::kDeviceWait;
    return options.flag("grace", false) ? Grace::kDeviceMark : Grace::kOff;
  }
};

inline constexpr std::array kOptions = {
    lamina_option_help_t{"mode", "auto|pages|slabs",
                         "map pages or cut slabs (default auto: what the driver advises)"},
    lamina_option_help_t{"page", "SIZE",
                         "one page size for all large blocks (default: sizes that suit the job)"},
    lamina_option_help_t{"split", "SIZE|none",
                         "a larger block, or with none every block, has a slab to itself (default "
                         "32mib where frees are cheap)"},
    lamina_option_help_t{"overlap", "true|false",
                         "grow rather than make one stream wait for another's memory"},
    lamina_option_help_t{"hold", "true|false",
                         "give nothing back until released, as a graph's private pool must"},
    lamina_option_help_t{
        "grace", "true|false|trim",
        "keep freed memory on its stream until the whole device has passed the free, or a trim"},
};

}  // namespace lamina::arena
