// The options of the `debug` layer.
#pragma once

#include <array>
#include <lamina/plugin.hpp>

namespace lamina::debug {

struct Settings {
  explicit Settings(const Options& options)
      : guard(options.size("guard", 256)),
        guard_page(options.flag("guard_page", false)),
        fill(options.flag("fill", true)),
        quarantine(options.size("quarantine", 64 * kMiB)),
        backlog(options.size("backlog", kGiB)),
        frames(static_cast<uint32_t>(options.count("frames", 16, 32))) {
    if (guard > kGiB) {
      throw Error(LAMINA_INVALID_ARGUMENT, "option 'guard' is ", format_size(guard),
                  "; write at most 1gib");
    }
  }

  uint64_t guard;
  bool guard_page;
  bool fill;
  uint64_t quarantine;
  uint64_t backlog;
  uint32_t frames;
};

inline constexpr std::array kOptions = {
    lamina_option_help_t{"guard", "SIZE", "guard bytes on each side of a block (default 256)"},
    lamina_option_help_t{"guard_page", "true|false",
                         "an unmapped page right behind each block (default false)"},
    lamina_option_help_t{"fill", "true|false",
                         "fill new memory with 0xCD and freed memory with 0xDD (default true)"},
    lamina_option_help_t{"quarantine", "SIZE",
                         "freed bytes kept back to find late writes (default 64mib)"},
    lamina_option_help_t{
        "backlog", "SIZE",
        "freed bytes that may await the device before a free waits (default 1gib)"},
    lamina_option_help_t{"frames", "COUNT",
                         "frames shown of each call stack (default 16, most 32)"},
};

}  // namespace lamina::debug
