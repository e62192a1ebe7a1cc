// For tests: a layer that shows what reaches the driver, and can hide or break what it offers.
#pragma once

#include <atomic>
#include <functional>
#include <lamina/plugin.hpp>
#include <mutex>
#include <set>
#include <string>
#include <vector>

namespace lamina::test {

struct SpyLog {
  struct Call {
    lamina_request_t request;  // zeroed for a free
    lamina_block_t block;
    lamina_stream_t* stream;
  };

  std::mutex mutex;
  std::vector<Call> allocations;
  std::vector<Call> frees;
  uint64_t bytes = 0;
  uint64_t peak_bytes = 0;
  std::atomic<uint64_t> fills{0};
  std::atomic<uint64_t> reads{0};
  std::atomic<uint64_t> maps{0};
  std::atomic<uint64_t> mappings{0};  // that exist now

  std::set<std::string> hidden;                 // capability ids
  std::function<lamina_status_t()> on_call;     // before each allocate and free; fails an allocate
  lamina_status_t transfer_status = LAMINA_OK;  // of fills and reads
  lamina_status_t map_status = LAMINA_OK;
  lamina_status_t reserve_status = LAMINA_OK;
};

class Spy {
 public:
  static inline SpyLog* log = nullptr;

  explicit Spy(const lamina_create_info_t& info)
      : upstream_(info),
        transfer_(upstream_.capability<lamina_transfer_table_t>()),
        virtual_memory_(upstream_.capability<lamina_virtual_memory_table_t>()) {
    // The driver's context is kept, so that its other functions can be too.
    current = this;
    if (transfer_) {
      spied_transfer_ = *transfer_.table;
      spied_transfer_.fill = [](void* context, auto... arguments) {
        ++log->fills;
        if (log->transfer_status != LAMINA_OK) return api().fail(log->transfer_status, "planted");
        return current->transfer_->fill(context, arguments...);
      };
      spied_transfer_.read = [](void* context, auto... arguments) {
        ++log->reads;
        if (log->transfer_status != LAMINA_OK) return api().fail(log->transfer_status, "planted");
        return current->transfer_->read(context, arguments...);
      };
    }
    if (virtual_memory_) {
      spied_virtual_memory_ = *virtual_memory_.table;
      spied_virtual_memory_.reserve = [](void* context, auto... arguments) {
        if (log->reserve_status != LAMINA_OK) return api().fail(log->reserve_status, "planted");
        return current->virtual_memory_->reserve(context, arguments...);
      };
      spied_virtual_memory_.map = [](void* context, auto target, auto pages, uint32_t count) {
        ++log->maps;
        if (log->map_status != LAMINA_OK) return api().fail(log->map_status, "planted");
        const lamina_status_t status = current->virtual_memory_->map(context, target, pages, count);
        if (status == LAMINA_OK) log->mappings += count;
        return status;
      };
      spied_virtual_memory_.unmap = [](void* context, auto target) {
        --log->mappings;
        return current->virtual_memory_->unmap(context, target);
      };
    }
  }

  lamina_status_t allocate(const lamina_request_t& request, lamina_stream_t* stream,
                           lamina_block_t& out) {
    lamina_status_t status = log->on_call ? log->on_call() : LAMINA_OK;
    if (status == LAMINA_OK) status = upstream_.allocate(request, stream, out);
    if (status != LAMINA_OK) return status;
    const std::lock_guard lock(log->mutex);
    log->allocations.push_back({request, out, stream});
    log->bytes += out.span.size;
    log->peak_bytes = std::max(log->peak_bytes, log->bytes);
    return LAMINA_OK;
  }

  lamina_status_t free(const lamina_block_t& block, lamina_stream_t* stream) {
    if (log->on_call) log->on_call();
    {
      const std::lock_guard lock(log->mutex);
      log->frees.push_back({{}, block, stream});
      log->bytes -= block.span.size;
    }
    return upstream_.free(block, stream);
  }

  lamina_capability_t query_capability(const char* id) {
    if (log->hidden.contains(id)) return {};
    if (transfer_ && is_capability<lamina_transfer_table_t>(id)) {
      return {&spied_transfer_, transfer_.context};
    }
    if (virtual_memory_ && is_capability<lamina_virtual_memory_table_t>(id)) {
      return {&spied_virtual_memory_, virtual_memory_.context};
    }
    return upstream_.query_capability(id);
  }

 private:
  static inline Spy* current = nullptr;

  Upstream upstream_;
  Capability<lamina_transfer_table_t> transfer_;
  Capability<lamina_virtual_memory_table_t> virtual_memory_;
  lamina_transfer_table_t spied_transfer_{};
  lamina_virtual_memory_table_t spied_virtual_memory_{};
};

}  // namespace lamina::test
