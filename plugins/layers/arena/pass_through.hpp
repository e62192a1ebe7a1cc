// Blocks that the arena does not cut. They come whole from the upstream, and go straight back.
#pragma once

#include <mutex>

#include "context.hpp"
#include "range.hpp"

namespace lamina::arena {

// `lock_` protects the records and their list. No other lock is taken under it.
class PassThrough {
 public:
  explicit PassThrough(Context& context) : context_(context), records_(context.memory) {}

  [[gnu::noinline]] lamina_status_t allocate(const lamina_request_t& request,
                                             lamina_stream_t* stream, lamina_block_t& out) {
    std::unique_lock lock(lock_);
    Passed* record = records_.make(Record{nullptr}, lamina_block_t{}, request.heap);
    lock.unlock();
    const lamina_status_t status = context_.upstream.allocate(request, stream, record->block);
    lock.lock();
    if (status != LAMINA_OK) {
      records_.recycle(record);
      return status;
    }
    live_.push(record);
    lock.unlock();
    out = record->block;
    out.cookie = static_cast<Record*>(record);
    if (is_imported(out)) return LAMINA_OK;
    context_.accounting_for(out.memory_type).acquired(out.span.size);
    count(out, [&](Account& account) { return account.allocated(out.span.size, /*hit=*/false); });
    return LAMINA_OK;
  }

  [[gnu::noinline]] lamina_status_t free(Record* cookie, lamina_stream_t* stream) {
    auto* record = static_cast<Passed*>(cookie);
    const lamina_block_t block = record->block;
    std::unique_lock lock(lock_);
    live_.remove(record);
    records_.recycle(record);
    lock.unlock();
    if (!is_imported(block)) {
      count(block, [&](Account& account) { return account.freed(block.span.size); });
      context_.accounting_for(block.memory_type).released(block.span.size);
    }
    return context_.upstream.free(block, stream);
  }

  void walk(void (*visit)(void*, const lamina_extent_t*), void* user) {
    const std::lock_guard lock(lock_);
    for (const Passed& record : live_) {
      if (!is_imported(record.block))
        Visitor{visit, user, record.heap}(record.block, true, nullptr);
    }
  }

 private:
  struct Passed : Record {
    lamina_block_t block;
    uint32_t heap;
    Link<Passed> link;
  };

  static bool is_imported(const lamina_block_t& block) {
    return (block.flags & LAMINA_REQUEST_IMPORT) != 0;
  }

  template <class Change>
  void count(const lamina_block_t& block, Change change) {
    Accounting& accounting = context_.accounting_for(block.memory_type);
    Account& account = &accounting == &context_.device ? device_account_ : host_account_;
    std::unique_lock lock(account.lock);
    const bool unsettled = change(account);
    lock.unlock();
    if (unsettled) accounting.settle(account);
  }

  Context& context_;
  SpinLock lock_;
  RecordPool<Passed> records_;
  List<Passed, &Passed::link> live_;
  Account device_account_;
  Account host_account_;
};

}  // namespace lamina::arena
