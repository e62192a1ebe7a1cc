// Reports to the Tracy profiler. In a build without Tracy, all of this is empty.
#pragma once

#include <lamina/plugin.hpp>

#ifdef LAMINA_WITH_TRACY

#include <forward_list>
#include <mutex>
#include <tracy/Tracy.hpp>

#define LAMINA_TRACE_ZONE(name) ZoneScopedN(name)

namespace lamina::trace {

class Profiler {
 public:
  explicit Profiler(const lamina_create_info_t& info)
      : driver_(Upstream(info).driver()), names_(make_names(info.device)) {
    TracyPlotConfig(names_.plot.c_str(), tracy::PlotFormatType::Memory, true, true, 0);
  }

  void allocated(uint64_t pointer, uint64_t size) const {
    TracySecureAllocN(reinterpret_cast<void*>(pointer), size, names_.pool.c_str());
  }
  void freed(uint64_t pointer) const {
    TracySecureFreeN(reinterpret_cast<void*>(pointer), names_.pool.c_str());
  }
  void plot_held_bytes() const {
    const lamina_statistics_t held = driver_.statistics();
    TracyPlot(names_.plot.c_str(),
              static_cast<int64_t>(held.device.held_bytes + held.host.held_bytes));
  }

 private:
  struct Names {
    std::string pool;
    std::string plot;
  };

  // Tracy knows a name by its address and reads it at any later time, so names are never freed.
  static const Names& make_names(uint32_t device) {
    static std::mutex mutex;
    static auto& all = *new std::forward_list<Names>;
    static unsigned count = 0;
    const std::lock_guard lock(mutex);
    const std::string pool = concat("lamina trace ", ++count, ", device ", device);
    return all.emplace_front(Names{pool, pool + ": held"});
  }

  Upstream driver_;
  const Names& names_;
};

}  // namespace lamina::trace

#else

#define LAMINA_TRACE_ZONE(name) static_cast<void>(0)

namespace lamina::trace {

class Profiler {
 public:
  explicit Profiler(const lamina_create_info_t& /*info*/) {}

  void allocated(uint64_t /*pointer*/, uint64_t /*size*/) const {}
  void freed(uint64_t /*pointer*/) const {}
  void plot_held_bytes() const {}
};

}  // namespace lamina::trace

#endif
