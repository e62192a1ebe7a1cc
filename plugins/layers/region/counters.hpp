// A region's figures. They have a lock of their own, so that a query waits for no sleep or wake.
#pragma once

#include <lamina/lamina.h>

#include <lamina/lock.hpp>
#include <lamina/statistics.hpp>
#include <mutex>

namespace lamina::region {

class Counters {
 public:
  struct Figures {
    Statistics statistics;
    uint64_t sleeping_bytes = 0;
    uint64_t copy_bytes = 0;
  };

  template <class Use>
  void update(Use use) {
    const std::lock_guard lock(lock_);
    use(figures_);
  }

  void acquired(const lamina_block_t& block) {
    update([&](Figures& figures) { figures.statistics.acquired(block); });
  }
  void released(const lamina_block_t& block) {
    update([&](Figures& figures) { figures.statistics.released(block); });
  }

 private:
  SpinLock lock_;
  Figures figures_;
};

}  // namespace lamina::region
