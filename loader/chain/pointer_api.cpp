#include "chain/pointer_api.hpp"

#include <unistd.h>

#include <charconv>
#include <cstdlib>

#include "base/errors.hpp"
#include "chain/address_book.hpp"
#include "chain/blocks.hpp"
#include "chain/chain_builder.hpp"
#include "chain/request.hpp"

namespace lamina::loader {
namespace {

constexpr uint32_t kMostDevices = 256;

struct DefaultChain {
  explicit DefaultChain(ChainReference made) : chain(std::move(made)), book(chain->memory()) {}

  ChainReference chain;
  AddressBook book;
};

// Never destroyed: frees may come from static destructors, after the driver has shut down.
std::array<std::atomic<DefaultChain*>, kMostDevices> default_chains{};

// Names the process whose thread is making a chain. A mutex could stay locked in a forked child,
// and cannot be taken before each fork either, because a vendor's runtime may fork as it starts.
class CreationLock {
 public:
  CreationLock() {
    while (owner.exchange(getpid()) == getpid()) {
      std::this_thread::sleep_for(std::chrono::microseconds(100));
    }
  }
  ~CreationLock() { owner = 0; }

 private:
  static inline std::atomic<pid_t> owner{0};
};

DefaultChain* existing_chain(int device) {
  const auto index = static_cast<uint32_t>(device);
  return index < kMostDevices ? default_chains[index].load(std::memory_order_acquire) : nullptr;
}

[[gnu::cold]] DefaultChain& make_chain(int device) {
  const auto index = static_cast<uint32_t>(device);
  if (index >= kMostDevices) {
    throw Error(LAMINA_OUT_OF_RANGE, "there is no device ", device, "; pass 0 to ",
                kMostDevices - 1);
  }
  const CreationLock lock;
  if (DefaultChain* made_meanwhile = existing_chain(device)) return *made_meanwhile;

  const char* named = secure_getenv("LAMINA_CHAIN");
  const bool is_named = named != nullptr && *named != '\0';
  const lamina_chain_options_t options{.struct_size = sizeof(options), .device = index};
  lamina_chain_t* created = nullptr;
  if (const auto status = chain_create(is_named ? named : "auto+arena", &options, &created)) {
    throw Error(status, is_named ? "LAMINA_CHAIN: " : "", last_error());
  }
  ChainReference chain(created);
  if (chain->device().index != index) {
    throw Error(LAMINA_INVALID_ARGUMENT, "LAMINA_CHAIN names device ", chain->device().index,
                ", but device ", device, " was asked for; leave `device=` out of it");
  }
  auto* made = new DefaultChain(std::move(chain));
  default_chains[index].store(made, std::memory_order_release);
  return *made;
}

DefaultChain& chain_for(int device) {
  DefaultChain* existing = existing_chain(device);
  return existing != nullptr ? *existing : make_chain(device);
}

// The null stream lives as long as its driver, so it is not counted.
struct StreamReleaser {
  void operator()(lamina_stream_t* stream) const {
    if (stream->native != nullptr) Stream::of(stream)->release();
  }
};
using StreamReference = std::unique_ptr<lamina_stream_t, StreamReleaser>;

void* allocate(DefaultChain& owner, size_t size, void* native) {
  lamina_chain_t& chain = *owner.chain;
  if (chain.inherited()) check(Birth::refuse());
  lamina_request_t request;
  check(resolve(chain, {.size = size}, request));

  StreamSet& streams = chain.streams();
  StreamReference stream(native == nullptr ? &streams.null_stream() : &streams.borrow(native));
  lamina_block_t block;
  if (allocate_resolved(chain, request, stream.get(), block) != LAMINA_OK) return nullptr;
  try {
    if (block.device_address == 0) {
      throw Error(LAMINA_UNSUPPORTED, "the blocks of ", chain.spec(),
                  " have no address; use buffers instead of lamina_malloc");
    }
    owner.book.add(block, stream.get());
  } catch (...) {
    block_free(&chain, &block, stream.get());
    throw;
  }
  static_cast<void>(stream.release());  // the book has the reference now
  return reinterpret_cast<void*>(block.device_address);
}

[[gnu::cold]] void report_bad_free(DefaultChain* owner, uint64_t address, size_t size,
                                   const char* why) {
  if (owner != nullptr) {
    if (const auto findings = owner->chain->capability<lamina_findings_table_t>()) {
      findings->report_bad_free(findings.context, address, size);
    }
  }
  std::array<char, 17> digits{};
  std::to_chars(digits.begin(), digits.end(), address, 16);
  fail(LAMINA_INVALID_ARGUMENT, "lamina_free(0x", digits.data(), ", ", size, "): ", why);
}

// The handle may be dead by now, so it is never shown to the driver.
[[gnu::cold]] void free_on_other_stream(lamina_chain_t& chain, const lamina_block_t& block,
                                        lamina_stream_t* own, void* native) {
  const StreamReference registered(chain.streams().find_registered(native));
  lamina_stream_t* other = registered ? registered.get() : &chain.streams().unknown_stream();
  block_free_after(&chain, &block, own, &other, 1);
}

}  // namespace

lamina_status_t chain_default(uint32_t device, lamina_chain_t** out_chain) {
  *out_chain = nullptr;
  return guard([&] { *out_chain = chain_for(static_cast<int>(device)).chain.get(); });
}

}  // namespace lamina::loader

using namespace lamina;
using namespace lamina::loader;

void* lamina_malloc(size_t size, int device, void* stream) {
  void* pointer = nullptr;
  if (size == 0) {
    record_failure(LAMINA_OK, "lamina_malloc was asked for 0 bytes, which is no error");
  } else {
    guard([&] { pointer = allocate(chain_for(device), size, stream); });
  }
  return pointer;
}

void lamina_free(void* pointer, size_t size, int device, void* stream) {
  DefaultChain* owner = existing_chain(device);
  if (pointer == nullptr || (owner != nullptr && owner->chain->inherited())) return;
  const auto address = reinterpret_cast<uintptr_t>(pointer);
  lamina_block_t block;
  lamina_stream_t* allocated_on = nullptr;
  if (owner == nullptr || !owner->book.take(address, block, allocated_on)) [[unlikely]] {
    return report_bad_free(owner, address, size,
                           "no live block of this device starts there, so nothing was freed");
  }
  const StreamReference own(allocated_on);
  if (size != 0 && size != block.span.size) [[unlikely]] {
    report_bad_free(owner, address, size, "the block has another size, and was freed whole");
  }
  if (!Stream::of(allocated_on)->is_named_by(stream)) [[unlikely]] {
    return free_on_other_stream(*owner->chain, block, allocated_on, stream);
  }
  if (const auto status = Upstream(owner->chain.get()).free(block, allocated_on)) explained(status);
}

int lamina_register_stream(int device, void* stream) {
  return guard([&] {
    lamina_stream_t* registered = nullptr;
    return stream_register(chain_for(device).chain.get(), stream, &registered);
  });
}

int lamina_unregister_stream(int device, void* stream) {
  return guard([&]() -> lamina_status_t {
    lamina_chain_t& chain = *chain_for(device).chain;
    if (chain.inherited()) return LAMINA_OK;
    Stream* registered = chain.streams().find_registered(stream);
    if (registered == nullptr) {
      return fail(LAMINA_NOT_FOUND, "the stream is not registered on device ", device);
    }
    registered->release();  // its registration keeps it
    return stream_close(registered);
  });
}

const char* lamina_last_error(void) { return last_error(); }
