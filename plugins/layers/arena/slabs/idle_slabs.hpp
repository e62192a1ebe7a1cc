// The idle slabs of all streams, by age and by size.
#pragma once

#include <array>
#include <bit>
#include <mutex>

#include "slabs/slab.hpp"

namespace lamina::arena {

// Every idle slab is listed. One that is used again stays until a search meets it, so that a warm
// call never comes here.
//
// `lock_` protects the lists, and no other lock is taken under it. Adding needs the lock of the
// slab's owner. Searching and removing need the heap's lock, so a searcher's place stays valid.
class IdleSlabs {
 public:
  void add(Slab& slab) {
    const std::lock_guard lock(lock_);
    slab.listed = true;
    slab.used_again = false;
    by_age_.push(&slab);
    by_size_[bin_of(slab.size())].push(&slab);
  }

  // Needs the owner's lock too.
  void remove(Slab& slab) {
    const std::lock_guard lock(lock_);
    slab.listed = false;
    by_age_.remove(&slab);
    by_size_[bin_of(slab.size())].remove(&slab);
  }

  bool empty() {
    const std::lock_guard lock(lock_);
    return by_age_.empty();
  }

  // Both offer idle slabs to `take`, under their owners' locks, until it returns true. It may
  // remove the slab for which it does.

  // Roughly the longest idle first: one that has been used since it was listed goes to the back.
  template <class Take>
  void search_by_age(Take take) {
    search(by_age_, /*requeues=*/true, take);
  }

  // Roughly the smallest first.
  template <class Take>
  void search_by_size(uint64_t least, uint64_t most, Take take) {
    for (size_t bin = bin_of(least); bin <= bin_of(most); ++bin) {
      if (search(by_size_[bin], /*requeues=*/false, take)) return;
    }
  }

 private:
  static constexpr size_t kMostRequeues = 256;
  // Eight bins to each power of two from 2 MiB to 2 TiB.
  static constexpr size_t kBins = 8 * 20 + 1;
  static size_t bin_of(uint64_t size) {
    const uint64_t units = std::max<uint64_t>(size >> 18, 8);
    const auto shift = static_cast<size_t>(std::bit_width(units)) - 4;
    return std::min(8 * shift + (units >> shift) - 8, kBins - 1);
  }

  template <class Slabs, class Take>
  bool search(Slabs& slabs, bool requeues, Take take) {
    Slab* passed = nullptr;  // the last that was left where it was
    // Other threads could otherwise keep the search going by using slabs again.
    size_t requeues_left = kMostRequeues;
    for (;;) {
      std::unique_lock lock(lock_);
      Slab* slab = passed != nullptr ? slabs.newer(passed) : slabs.oldest();
      const bool is_last = slab == slabs.newest();
      lock.unlock();
      if (slab == nullptr) return false;
      const std::lock_guard owner(slab->owner->lock);
      if (!slab->is_idle()) {
        remove(*slab);
      } else if (requeues && slab->used_again && !is_last) {
        remove(*slab);
        add(*slab);
        requeues = --requeues_left != 0;
      } else if (take(*slab)) {
        return true;
      } else {
        passed = slab;
      }
    }
  }

  SpinLock lock_;
  List<Slab, &Slab::by_age> by_age_;
  std::array<List<Slab, &Slab::by_size>, kBins> by_size_;
};

}  // namespace lamina::arena
