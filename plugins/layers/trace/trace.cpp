// The `trace` layer: records every call as an RMM log.
//
// An allocation is written after the upstream has made it, and a free before the upstream hears of
// it. So whatever the threads do, the log never has one address live twice.
#include <unistd.h>

#include <array>
#include <chrono>
#include <cinttypes>
#include <cstdio>
#include <lamina/guards.hpp>
#include <lamina/plugin.hpp>
#include <lamina/statistics.hpp>
#include <mutex>

#include "log_file.hpp"
#include "profiler.hpp"

namespace lamina::trace {
namespace {

// Stand-ins for blocks without an address start here, where no process or device has memory. The
// top bit stays clear, since older versions of RMM read a pointer as a signed number.
constexpr uint64_t kFirstStandIn = uint64_t{0x7} << 60;
constexpr uint64_t kStandInStep = 256;

struct Record {
  void* upstream_cookie = nullptr;
  uint64_t pointer = 0;  // as logged
};

// Streams are numbered, since a free may not look at an unregistered one's handle. The numbers keep
// clear of the vendors' special handles, and the host stream shares 0 with the null stream.
uint64_t stream_label(lamina_stream_t* stream) {
  if (stream == LAMINA_HOST_STREAM) return 0;
  const StreamPin pin(stream);
  return pin && stream->native == nullptr ? 0 : (uint64_t{stream->index} + 1) << 8;
}

// Asks the kernel once for each thread, and again in a forked child.
pid_t thread_id(pid_t process) {
  thread_local pid_t known_in = 0;
  thread_local pid_t thread = 0;
  if (std::exchange(known_in, process) != process) thread = gettid();
  return thread;
}

class Trace {
 public:
  explicit Trace(const lamina_create_info_t& info)
      : upstream_(info),
        profiler_(info),
        records_(info.host_allocator),
        file_(Options(info).text("file").value_or(""), info.device) {
    file_.append("Thread,Time,Action,Pointer,Size,Stream\n");
  }

  lamina_status_t allocate(const lamina_request_t& request, lamina_stream_t* stream,
                           lamina_block_t& out) {
    LAMINA_TRACE_ZONE("lamina allocate");
    const bool logged = (request.flags & LAMINA_REQUEST_IMPORT) == 0;
    const uint64_t label = stream_label(stream);
    std::unique_lock lock(mutex_);
    Record* record = records_.make();
    lock.unlock();
    const lamina_status_t status = upstream_.allocate(request, stream, out);
    profiler_.plot_held_bytes();

    lock.lock();
    if (status != LAMINA_OK) {
      records_.recycle(record);
      if (logged) write_line("allocate failure", 0, request.size, label);
      return status;
    }
    record->upstream_cookie = std::exchange(out.cookie, record);
    if (!logged) return LAMINA_OK;
    const bool has_address = out.device_address != 0 || out.host_address != nullptr;
    record->pointer = has_address ? position(out) : (last_stand_in_ += kStandInStep);
    write_line("allocate", record->pointer, request.size, label);
    profiler_.allocated(record->pointer, request.size);
    statistics_.acquired(out);
    statistics_.allocated(out, /*hit=*/false);
    return LAMINA_OK;
  }

  lamina_status_t free(const lamina_block_t& block, lamina_stream_t* stream) {
    LAMINA_TRACE_ZONE("lamina free");
    auto* record = static_cast<Record*>(block.cookie);
    lamina_block_t original = block;
    original.cookie = record->upstream_cookie;
    const uint64_t label = stream_label(stream);
    {
      const std::lock_guard lock(mutex_);
      if (record->pointer != 0) {
        write_line("free", record->pointer, block.span.size, label);
        profiler_.freed(record->pointer);
      }
      statistics_.freed(block);
      statistics_.released(block);
      records_.recycle(record);
    }
    const lamina_status_t status = upstream_.free(original, stream);
    profiler_.plot_held_bytes();
    return status;
  }

  void query_statistics(uint32_t flags, lamina_statistics_t& out) {
    const std::lock_guard lock(mutex_);
    statistics_.query(flags, out);
  }

 private:
  using Clock = std::chrono::steady_clock;

  void write_line(const char* action, uint64_t pointer, uint64_t size, uint64_t stream) {
    const int64_t micros = (Clock::now() - start_) / std::chrono::microseconds(1);
    const auto seconds = static_cast<int>(micros / 1'000'000 % 86'400);
    std::array<char, 160> line{};
    const int length = std::snprintf(line.data(), line.size(),
                                     "%d,%02d:%02d:%02d.%06d,%s,%p,%" PRIu64 ",0x%" PRIx64 "\n",
                                     thread_id(process_), seconds / 3600, seconds / 60 % 60,
                                     seconds % 60, static_cast<int>(micros % 1'000'000), action,
                                     reinterpret_cast<void*>(pointer), size, stream);
    file_.append({line.data(), static_cast<size_t>(length)});
  }

  Upstream upstream_;
  Profiler profiler_;
  pid_t process_ = getpid();
  Clock::time_point start_ = Clock::now();
  std::mutex mutex_;  // guards all that follows
  RecordPool<Record> records_;
  LogFile file_;
  uint64_t last_stand_in_ = kFirstStandIn;
  Statistics statistics_;
};

constexpr std::array kOptions = {
    lamina_option_help_t{"file", "PATH",
                         "the log, or a folder for it; %p is the process and %d the device "
                         "(default lamina.%p.dev%d.csv); an existing file is never replaced"},
};

}  // namespace
}  // namespace lamina::trace

LAMINA_PLUGIN(lamina::describe<lamina::trace::Trace>(LAMINA_PLUGIN_LAYER, "trace",
                                                     "records every call as an RMM log",
                                                     lamina::trace::kOptions,
                                                     LAMINA_PLUGIN_BARE_VALUE))
