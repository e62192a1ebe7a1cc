// The memory of one device that other processes have been offered.
#pragma once

#include <lamina/lamina.h>
#include <sys/random.h>

#include <array>
#include <atomic>
#include <lamina/external.hpp>
#include <lamina/host.hpp>
#include <map>
#include <mutex>
#include <optional>
#include <tuple>

namespace lamina::pytorch {

using Secret = std::array<uint64_t, 2>;

inline Secret make_secret() {
  Secret secret{};
  if (getrandom(secret.data(), sizeof(secret), 0) < 0) throw_system_failure("getrandom");
  return secret;
}

// A receiver maps whole pages or slabs. So blocks that lie within one window of the smallest page's
// size share an offer, and cost it one mapping. Any of them keeps that memory where it is.
//
// `mutex_` protects the private members.
class Offers {
 public:
  // `span` is that of the first block, and stays backed for as long as the offer stands.
  struct Offer {
    Secret secret;
    lamina_span_t span;
    size_t blocks = 0;
  };

  // Where the memory of the block's offer starts, as an offset in its span's handle.
  static uint64_t start_of(const lamina_span_t& block) {
    return is_in_one_window(block) ? block.offset / kWindow * kWindow : block.offset;
  }

  Offer join(const lamina_span_t& block) {
    const std::lock_guard lock(mutex_);
    auto found = by_place_.find(place_of(block));
    if (found == by_place_.end()) {
      const Secret secret = make_secret();
      found = by_place_.emplace(place_of(block), Offer{secret, block}).first;
      by_secret_.emplace(secret, Entry{block});
      const auto previous = by_secret_.find(std::exchange(newest_, secret));
      if (previous != by_secret_.end()) previous->second.next = secret;
    }
    ++found->second.blocks;
    return found->second;
  }

  // Before the block is freed.
  void leave(const lamina_span_t& block) {
    const std::lock_guard lock(mutex_);
    const auto found = by_place_.find(place_of(block));
    if (--found->second.blocks != 0) return;
    by_secret_.erase(found->second.secret);
    by_place_.erase(found);
  }

  struct Entry {
    lamina_span_t span;
    Secret next{};  // of the offer that was made after it
  };
  std::optional<Entry> find(const Secret& secret) const {
    const std::lock_guard lock(mutex_);
    const auto found = by_secret_.find(secret);
    return found != by_secret_.end() ? std::optional(found->second) : std::nullopt;
  }

  // Whether an export has ever succeeded.
  std::atomic<bool> have_been_exported{false};

 private:
  using Place = std::tuple<uint64_t, uint64_t, bool>;
  static constexpr uint64_t kWindow = 2 * kMiB;

  static bool is_in_one_window(const lamina_span_t& block) {
    return block.offset % kWindow + block.size <= kWindow;
  }
  static Place place_of(const lamina_span_t& block) {
    return {block.handle, start_of(block), is_in_one_window(block)};
  }

  mutable std::mutex mutex_;
  std::map<Place, Offer> by_place_;
  std::map<Secret, Entry> by_secret_;
  Secret newest_{};
};

}  // namespace lamina::pytorch
