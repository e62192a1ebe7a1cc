// Keeps two threads from changing the mappings of one page at once.
#pragma once

#include <lamina/lamina.h>

#include <algorithm>
#include <condition_variable>
#include <lamina/list.hpp>
#include <mutex>
#include <span>

namespace lamina::gpu {

// If CUDA unmaps one alias of a page while another is mapped but not yet accessible, later maps of
// that page fail with CUDA_ERROR_UNKNOWN (driver 580).
//
// `mutex_` protects `claims_`, of which no two have a page in common. A claim needs no memory.
class PageClaims {
 public:
  class Claim {
   public:
    // Waits until no other claim has any of the pages.
    Claim(PageClaims& all, std::span<const lamina_span_t> pages) : all_(all), pages_(pages) {
      std::unique_lock lock(all_.mutex_);
      all_.ended_.wait(lock, [&] {
        const Claim* other = all_.claims_.oldest();
        while (other != nullptr && !overlaps(*other)) other = other->link_.newer;
        return other == nullptr;
      });
      all_.claims_.push(this);
    }
    Claim(const Claim&) = delete;
    Claim& operator=(const Claim&) = delete;
    ~Claim() {
      const std::lock_guard lock(all_.mutex_);
      all_.claims_.remove(this);
      all_.ended_.notify_all();
    }

   private:
    friend class PageClaims;

    bool overlaps(const Claim& other) const {
      const auto is_same = [](const auto& one, const auto& two) {
        return one.handle == two.handle;
      };
      return std::find_first_of(pages_.begin(), pages_.end(), other.pages_.begin(),
                                other.pages_.end(), is_same) != pages_.end();
    }

    PageClaims& all_;
    std::span<const lamina_span_t> pages_;
    Link<Claim> link_;
  };

 private:
  std::mutex mutex_;
  std::condition_variable ended_;
  List<Claim, &Claim::link_> claims_;
};

}  // namespace lamina::gpu
