// Puts pages behind one block, as a transaction: it plans under the locks, calls the driver without
// them, and then commits or rolls back.
#pragma once

#include "pages/placement.hpp"

namespace lamina::arena {

// Between `plan` and the end, the block's range is live, the mappings that it adds or wakes are
// kPending, and their pages are kInTransit. So no other thread uses any of them.
class Backing {
 public:
  explicit Backing(Attempt& attempt);
  Backing(const Backing&) = delete;
  Backing& operator=(const Backing&) = delete;
  // Rolls back unless committed. Needs no lock held.
  ~Backing();

  // Needs the heap's lock and the stream's own. Returns false if a mapping has come into the way
  // since the survey.
  bool plan(const Place& place);
  uint64_t new_bytes() const { return new_bytes_; }
  size_t new_pages() const { return new_pages_; }

  // Calls the driver, so it needs no lock held.
  lamina_status_t execute();
  // Needs both locks again.
  Range* commit(PagePolicy& policy);

 private:
  // One mapping beneath the block.
  struct Step {
    enum class Kind : uint8_t {
      kKeep,     // it is ready as it is
      kReorder,  // its page is idle on another stream
      kMove,     // it is new, for an idle page
      kCreate,   // it is new, and so is its page
    };
    Kind kind;
    Mapping* mapping;
    PagedStream* source;  // where the page was idle
    bool is_mapped;
  };
  struct Gap {
    uint64_t start;
    uint64_t end;
  };
  struct IdlePage {
    Page* page = nullptr;  // NULL for none
    PagedStream* holder = nullptr;
    std::unique_lock<SpinLock> lock;  // the holder's, unless that is the stream itself
  };

  bool pin(Mapping& mapping);
  void retire(Mapping& mapping);
  uint64_t room_after(uint64_t offset, uint64_t limit) const;
  void fill(Gap gap, uint64_t room_end);
  // Both try the sizes from `first_bits` to `last_bits`, upwards or downwards.
  Page* oldest_idle(const PagedStream& holder, unsigned first_bits, unsigned last_bits) const;
  IdlePage find_idle(unsigned first_bits, unsigned last_bits, size_t donors_compared);
  lamina_status_t map_runs();
  void roll_back();

  Attempt& attempt_;
  PageStore& store_;
  Range* block_ = nullptr;
  Vector<Step> steps_;        // those that map come last, in order of address
  Vector<Mapping*> retired_;  // out of their slots, and not yet unmapped from `unmapped_` on
  size_t unmapped_ = 0;
  uint64_t new_bytes_ = 0;
  size_t new_pages_ = 0;
};

}  // namespace lamina::arena
