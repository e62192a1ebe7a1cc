// lamina_malloc, lamina_free and their companions.
#include <charconv>

#include "api.hpp"
#include "base/errors.hpp"
#include "chain/blocks.hpp"
#include "chain/default_chains.hpp"
#include "chain/request.hpp"
#include "chain/streams.hpp"

namespace lamina::loader {
namespace {

using Allocation = DefaultChain::Allocation;

DefaultChain& chain_for(int device) {
  if (DefaultChain* existing = DefaultChain::find(device)) [[likely]]
    return *existing;
  publish_api();
  return DefaultChain::find_or_make(device);
}

void* allocate(DefaultChain& owner, size_t size, void* native) {
  lamina_chain_t& chain = *owner.chain;
  if (chain.inherited()) check(refuse_inherited());
  lamina_request_t request;
  check(resolve_size(chain, size, request));

  StreamTable& streams = chain.device().streams;
  native = streams.device().resolve(native);
  Stream* stream = native == nullptr ? &streams.null_stream() : &streams.borrow(native);
  Allocation allocation;
  allocation.stream = StreamReference(stream);
  const lamina_block_t& block = allocation.block;
  if (allocate_resolved(chain, request, stream, allocation.block) != LAMINA_OK) return nullptr;
  const uint64_t address = block.device_address;
  try {
    if (address == 0) {
      throw Error(LAMINA_UNSUPPORTED, "the blocks of ", chain.spec(),
                  " have no address; use buffers instead of lamina_malloc");
    }
    owner.allocations.insert(address, size, std::move(allocation));
  } catch (...) {
    block_free(&chain, &block, stream);
    throw;
  }
  return reinterpret_cast<void*>(address);
}

[[gnu::cold]] void report_bad_free(DefaultChain* owner, uint64_t address, size_t size,
                                   const char* why) {
  publish_api();
  if (owner != nullptr) {
    if (const auto findings = owner->chain->capability<lamina_findings_table_t>()) {
      findings->report_bad_free(findings.context, address, size);
    }
  }
  std::array<char, 17> digits{};
  std::to_chars(digits.begin(), digits.end(), address, 16);
  fail(LAMINA_INVALID_ARGUMENT, "lamina_free(0x", digits.data(), ", ", size, "): ", why);
}

// Such a stream always acts as an unregistered one.
bool is_other_contexts_null(lamina_chain_t& chain, void* native) {
  return native == nullptr && chain.device().streams.device().resolve(native) != nullptr;
}

// The handle may be dead by now, so it is never shown to the driver.
[[gnu::cold]] void free_on_other_stream(lamina_chain_t& chain, const Allocation& allocation,
                                        void* native) {
  StreamTable& streams = chain.device().streams;
  const StreamReference registered(streams.find_registered(native));
  lamina_stream_t* other = registered.object();
  if (other == nullptr) other = &streams.unknown_stream();
  block_free_after(&chain, &allocation.block, allocation.stream.get(), &other, 1);
}

}  // namespace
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
  DefaultChain* owner = DefaultChain::find(device);
  if (pointer == nullptr || (owner != nullptr && owner->chain->inherited())) return;
  const auto address = reinterpret_cast<uintptr_t>(pointer);
  constexpr const char* kNotLive =
      "no live block of this device starts there, so nothing was freed";
  if (owner == nullptr) return report_bad_free(owner, address, size, kNotLive);
  std::optional<Allocation> allocation = owner->allocations.take(address);
  if (!allocation) return report_bad_free(owner, address, size, kNotLive);
  if (size != 0 && size != allocation->block.span.size) [[unlikely]] {
    report_bad_free(owner, address, size, "the block has another size, and was freed whole");
  }
  stream = owner->chain->device().streams.device().resolve(stream);
  if (!allocation->stream.is_named_by(stream)) [[unlikely]] {
    return free_on_other_stream(*owner->chain, *allocation, stream);
  }
  free_checked(*owner->chain, allocation->block, allocation->stream.object());
}

int lamina_register_stream(int device, void* stream) {
  return guard([&]() -> lamina_status_t {
    lamina_chain_t* chain = chain_for(device).chain.get();
    if (is_other_contexts_null(*chain, stream)) return LAMINA_OK;
    lamina_stream_t* registered = nullptr;
    return stream_register(chain, stream, &registered);
  });
}

int lamina_unregister_stream(int device, void* stream) {
  return guard([&]() -> lamina_status_t {
    lamina_chain_t& chain = *chain_for(device).chain;
    if (chain.inherited() || is_other_contexts_null(chain, stream)) return LAMINA_OK;
    stream = chain.device().streams.device().resolve(stream);
    // The reference goes at once, since the registration keeps the object.
    Stream* registered = StreamReference(chain.device().streams.find_registered(stream)).object();
    if (registered == nullptr) {
      return fail(LAMINA_NOT_FOUND, "the stream is not registered on device ", device);
    }
    return stream_close(registered);
  });
}

const char* lamina_last_error(void) { return last_error(); }
