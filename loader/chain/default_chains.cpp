#include "chain/default_chains.hpp"

#include <pthread.h>

#include <condition_variable>
#include <cstdlib>
#include <mutex>
#include <optional>
#include <thread>

#include "base/errors.hpp"
#include "chain/chain_builder.hpp"

namespace lamina::loader {
namespace {

// Lets one thread at a time make a device's chain. A plugin's `create` may ask for another device's
// chain, so a wait that could never end is refused instead.
class CreationLock {
 public:
  explicit CreationLock(uint32_t device) : device_(device) {
    State& all = state();
    std::unique_lock lock(all.mutex);
    while (all.creations[device].thread != std::thread::id()) {
      if (waits_for_this_thread(device)) {
        throw Error(LAMINA_FAILED_PRECONDITION, "the default chain of device ", device,
                    " is still being made, and is waiting for this call; a plugin's `create` can "
                    "use its upstream instead");
      }
      note_waiting_for(device);
      all.ended.wait(lock);
      note_waiting_for(std::nullopt);
    }
    all.creations[device].thread = std::this_thread::get_id();
  }
  CreationLock(const CreationLock&) = delete;
  CreationLock& operator=(const CreationLock&) = delete;
  ~CreationLock() {
    const std::lock_guard lock(state().mutex);
    state().creations[device_] = {};
    state().ended.notify_all();
  }

 private:
  struct Creation {
    std::thread::id thread;
    std::optional<uint32_t> waits_for;  // the device whose chain that thread is waiting for
  };
  // `mutex` protects `creations`, whose waits never form a cycle. It is not held during a creation.
  struct State {
    std::mutex mutex;
    std::condition_variable ended;
    std::array<Creation, DefaultChain::kMostDevices> creations;
  };

  // A forked child has none of the other threads, so it starts afresh.
  static State& state() {
    static State* const all = [] {
      pthread_atfork(nullptr, nullptr, [] { std::construct_at(&state()); });
      return new State;
    }();
    return *all;
  }

  static bool waits_for_this_thread(uint32_t device) {
    const auto& creations = state().creations;
    for (std::optional<uint32_t> next = device; next; next = creations[*next].waits_for) {
      if (creations[*next].thread == std::this_thread::get_id()) return true;
    }
    return false;
  }

  static void note_waiting_for(std::optional<uint32_t> device) {
    for (Creation& creation : state().creations) {
      if (creation.thread == std::this_thread::get_id()) creation.waits_for = device;
    }
  }

  uint32_t device_;
};

ChainReference make_chain(uint32_t device) {
  const char* named = secure_getenv("LAMINA_CHAIN");
  const bool is_named = named != nullptr && *named != '\0';
  const lamina_chain_options_t options{.struct_size = sizeof(options), .device = device};
  lamina_chain_t* created = nullptr;
  if (const auto status = chain_create(is_named ? named : "auto+arena", &options, &created)) {
    throw Error(status, is_named ? "LAMINA_CHAIN: " : "", last_error());
  }
  ChainReference chain(created);
  if (chain->device().index != device) {
    throw Error(LAMINA_INVALID_ARGUMENT, "LAMINA_CHAIN names device ", chain->device().index,
                ", but device ", device, " was asked for; leave `device=` out of it");
  }
  return chain;
}

}  // namespace

DefaultChain& DefaultChain::find_or_make(int device) {
  if (DefaultChain* existing = find(device)) return *existing;
  const auto index = static_cast<uint32_t>(device);
  if (index >= kMostDevices) {
    throw Error(LAMINA_OUT_OF_RANGE, "there is no device ", device, "; pass 0 to ",
                kMostDevices - 1);
  }
  const CreationLock lock(index);
  if (DefaultChain* made_meanwhile = find(device)) return *made_meanwhile;
  auto* made = new DefaultChain(make_chain(index));
  by_device[index].store(made, std::memory_order_release);
  return *made;
}

lamina_status_t chain_default(uint32_t device, lamina_chain_t** out_chain) {
  *out_chain = nullptr;
  return guard(
      [&] { *out_chain = DefaultChain::find_or_make(static_cast<int>(device)).chain.get(); });
}

}  // namespace lamina::loader
