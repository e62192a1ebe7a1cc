#include "chain/listing.hpp"

#include <pthread.h>

#include <lamina/lock.hpp>
#include <memory>
#include <mutex>

#include "base/chain_reference.hpp"

namespace lamina::loader {
namespace {

using Listings = List<Listing, &Listing::neighbours>;

constinit SpinLock listings_lock;
constinit Listings listings;

// A forked child can neither use nor destroy the links that it inherits.
void forget_listings() {
  std::construct_at(&listings_lock);
  listings = {};
}

}  // namespace

Listing::~Listing() {
  if (!published_) return;
  const std::lock_guard lock(listings_lock);
  listings.remove(this);
}

void Listing::publish() {
  [[maybe_unused]] static const int forgetting = pthread_atfork(nullptr, nullptr, &forget_listings);
  const std::lock_guard lock(listings_lock);
  listings.push(this);
  published_ = true;
}

lamina_chain_t* Listing::retain_link() {
  uint32_t count = references_;
  while (count != 0 && !references_.compare_exchange_weak(count, count + 1)) {
  }
  return count != 0 ? link_ : nullptr;
}

void chain_list(void (*visit)(void* user, lamina_chain_t* link), void* user) {
  // Keeps `place` in the list while the lock is not held.
  ChainReference visited;
  for (Listing* place = nullptr;;) {
    std::unique_lock lock(listings_lock);
    lamina_chain_t* next = nullptr;
    while (next == nullptr) {
      place = place == nullptr ? listings.oldest() : Listings::newer(place);
      if (place == nullptr) return;
      next = place->retain_link();
    }
    lock.unlock();
    visited.reset(next);
    visit(user, next);
  }
}

}  // namespace lamina::loader
