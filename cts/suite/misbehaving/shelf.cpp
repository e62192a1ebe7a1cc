// A small cache that conforms, but for one fault that is chosen by the plugin's name. Each call of
// `has` marks a fault; with `fault=false` none is on.
#include <algorithm>
#include <array>
#include <lamina/plugin.hpp>
#include <lamina/statistics.hpp>
#include <list>
#include <mutex>

namespace lamina {
namespace {

// Each library has its own.
lamina_plugin_t plugin;

class Shelf {
 public:
  explicit Shelf(const lamina_create_info_t& info)
      : self_(info.self),
        upstream_(info),
        faulty_(Options(info).flag("fault", true)),
        live_(info.host_allocator),
        idle_(info.host_allocator) {
    if (has("bad-needs-pages") && !upstream_.capability<lamina_virtual_memory_table_t>()) {
      throw Error(LAMINA_UNSUPPORTED, "there is no virtual memory");
    }
  }
  ~Shelf() {
    if (!has("bad-destroy")) trim(0);
  }

  lamina_status_t allocate(const lamina_request_t& request, lamina_stream_t* stream,
                           lamina_block_t& out) {
    const std::lock_guard lock(mutex_);
    const bool hit = reuse(request, stream);
    if (!hit) {
      const lamina_status_t status = acquire(request, stream);
      if (status == LAMINA_OUT_OF_MEMORY && has("bad-status")) return LAMINA_DEVICE_ERROR;
      if (status != LAMINA_OK) return status;
    }
    out = live_.back().block;
    out.cookie = &live_.back();
    statistics_.allocated(out, hit);

    if (has("bad-overlap") && live_.size() > 1) {
      const lamina_block_t& older = std::prev(live_.end(), 2)->block;
      if (older.span.size == request.size) out = with_cookie(older, out.cookie);
    }
    if (has("bad-span") && out.device_address != 0) out.device_address += request.alignment;
    if (has("bad-reserved-word")) out.reserved[0] = 1;
    return LAMINA_OK;
  }

  lamina_status_t free(const lamina_block_t& block, lamina_stream_t* stream) {
    if (has("bad-blocking-free")) check(api().fence_wait(api().fence_mark(stream)));
    if (has("bad-capture") && api().is_capturing(self_) != 0) {
      const auto streams = upstream_.capability<lamina_streams_table_t>();
      check(streams->synchronize_device(streams.context));
    }
    if (has("bad-hungry-free")) Vector<Record>(live_.get_allocator()).reserve(1);

    const std::lock_guard lock(mutex_);
    const auto record = std::find_if(live_.begin(), live_.end(),
                                     [&](const Record& each) { return &each == block.cookie; });
    record->last_use = api().fence_mark(stream);
    statistics_.freed(block);
    const bool imported = has_all(block.flags, LAMINA_REQUEST_IMPORT);
    if (block.flags == 0 || has(imported ? "bad-lost-release" : "bad-flags")) {
      idle_.splice(idle_.end(), live_, record);
      return LAMINA_OK;
    }
    return release(live_, record, stream);
  }

  lamina_status_t trim(uint64_t target_bytes) {
    if (has("bad-trim")) return LAMINA_OK;
    const std::lock_guard lock(mutex_);
    lamina_status_t status = LAMINA_OK;
    while (!idle_.empty() && (target_bytes == 0 || statistics_.held_bytes() > target_bytes)) {
      const lamina_status_t waited = api().fence_wait(idle_.front().last_use);
      if (waited != LAMINA_OK) return waited;
      keep_first(status, release(idle_, idle_.begin(), LAMINA_HOST_STREAM));
    }
    return status;
  }

  void query_statistics(uint32_t flags, lamina_statistics_t& out) {
    const std::lock_guard lock(mutex_);
    statistics_.query(flags, out);
    if (has("bad-statistics")) out.device.live_bytes = out.device.held_bytes;
  }

  lamina_capability_t query_capability(const char* id) {
    static constexpr lamina_walk_table_t kWalk{sizeof(kWalk), slot<&Shelf::walk>};
    if (is_capability<lamina_walk_table_t>(id)) return {&kWalk, this};
    if (has("bad-forwarding") && !std::string_view(id).starts_with("lamina.")) return {};
    return upstream_.query_capability(id);
  }

 private:
  struct Record {
    lamina_request_t request;
    lamina_block_t block;
    lamina_fence_t last_use;
  };
  using Records = std::list<Record, StlAllocator<Record>>;

  bool has(std::string_view fault) const { return faulty_ && fault == plugin.name; }

  static lamina_block_t with_cookie(lamina_block_t block, void* cookie) {
    block.cookie = cookie;
    return block;
  }

  bool fits(const Record& record, const lamina_request_t& request, lamina_stream_t* stream) const {
    const char* hasty = stream == LAMINA_HOST_STREAM ? "bad-busy-host-block" : "bad-early-reuse";
    return record.request.size == request.size && record.request.flags == request.flags &&
           record.request.source == request.source &&
           (record.request.heap == request.heap || has("bad-heap")) &&
           (position(record.block) % request.alignment == 0 || has("bad-alignment")) &&
           (api().fence_precedes(record.last_use, stream) != 0 || has(hasty));
  }

  // This and `acquire` put the block at the end of `live_`.
  bool reuse(const lamina_request_t& request, lamina_stream_t* stream) {
    const auto found = std::find_if(idle_.begin(), idle_.end(), [&](const Record& record) {
      return fits(record, request, stream);
    });
    if (found == idle_.end()) return false;
    live_.splice(live_.end(), idle_, found);
    return true;
  }

  lamina_status_t acquire(const lamina_request_t& request, lamina_stream_t* stream) {
    Records fresh(1, Record{request}, live_.get_allocator());
    // A large request takes two steps, so that there is a first one to undo.
    lamina_block_t scratch{};
    const bool two_steps = request.size > 4 * kMiB && request.flags == 0;
    if (two_steps) {
      lamina_request_t small = request;
      small.size = 1;
      const lamina_status_t status = upstream_.allocate(small, stream, scratch);
      if (status != LAMINA_OK) return status;
    }
    const lamina_status_t status = upstream_.allocate(request, stream, fresh.back().block);
    if (two_steps && (status == LAMINA_OK || !has("bad-leak-on-failure"))) {
      upstream_.free(scratch, stream);
    }
    if (status != LAMINA_OK) return status;
    statistics_.acquired(fresh.back().block);
    live_.splice(live_.end(), fresh);
    return LAMINA_OK;
  }

  lamina_status_t release(Records& from, Records::iterator record, lamina_stream_t* stream) {
    lamina_block_t block = record->block;
    from.erase(record);
    statistics_.released(block);
    if (has("bad-return")) block.span.size = align_up(block.span.size, 256);
    return upstream_.free(block, stream);
  }

  void walk(void (*visit)(void*, const lamina_extent_t*), void* user) {
    const auto visit_all = [&](const Records& records, uint32_t state) {
      for (const Record& record : records) {
        if (has_all(record.block.flags, LAMINA_REQUEST_IMPORT)) continue;
        const lamina_extent_t extent{record.block.device_address, record.block.span, state,
                                     record.request.heap};
        visit(user, &extent);
      }
    };
    const std::lock_guard lock(mutex_);
    visit_all(live_, LAMINA_EXTENT_LIVE);
    if (!has("bad-walk")) visit_all(idle_, LAMINA_EXTENT_FREE);
  }

  const lamina_allocator_t* self_;
  Upstream upstream_;
  bool faulty_;
  std::mutex mutex_;
  Records live_;
  Records idle_;
  Statistics statistics_;
};

constexpr std::array kOptions = {
    lamina_option_help_t{"fault", "true|false", "whether to misbehave (default true)"},
};

}  // namespace
}  // namespace lamina

extern "C" const lamina_plugin_t* describe_shelf(const lamina_api_t* api, const char* name) {
  lamina::use_api(api);
  lamina::plugin = lamina::describe<lamina::Shelf>(LAMINA_PLUGIN_LAYER, name,
                                                   "breaks one rule on purpose", lamina::kOptions);
  return &lamina::plugin;
}
