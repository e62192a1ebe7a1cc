// Everything that the simulator knows. One mutex guards all of it.
#pragma once

#include <array>
#include <condition_variable>
#include <deque>
#include <functional>
#include <lamina_sim/control_table.hpp>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "entry.hpp"
#include "pool_heap.hpp"
#include "store.hpp"

namespace lamina::sim {

constexpr int kMaxDevices = 16;
constexpr int kHost = -1;
constexpr uint64_t kGranularity = 4096;
constexpr int kRocm7 = 70000000;

// Whatever can leak.
struct Resource {
  static constexpr uint64_t kExcused = 0;
  Resource();
  uint64_t serial;
};

// Like heap addresses, a handle comes back as soon as its object is gone.
template <class T>
class Handles {
 public:
  Handles(uint64_t first, const char* kind, hipError_t error)
      : first_(first), kind_(kind), error_(error) {}

  const char* kind() const { return kind_; }
  const std::map<uint64_t, std::shared_ptr<T>>& all() const { return objects_; }

  void* add(std::shared_ptr<T> object) {
    uint64_t handle = first_ + objects_.size() * 64;
    if (!spare_.empty()) {
      handle = spare_.back();
      spare_.pop_back();
    }
    objects_.emplace(handle, std::move(object));
    return pointer_to(handle);
  }
  std::shared_ptr<T> find(const void* handle) const {
    const auto found = objects_.find(address_of(handle));
    return found == objects_.end() ? nullptr : found->second;
  }
  std::shared_ptr<T> get(const void* handle) const {
    if (auto object = find(handle)) return object;
    throw Misuse{error_, std::string("the ") + kind_ + " was destroyed, or never existed"};
  }
  void remove(const void* handle) {
    get(handle);
    objects_.erase(address_of(handle));
    spare_.push_back(address_of(handle));
  }

 private:
  uint64_t first_;
  const char* kind_;
  hipError_t error_;
  std::map<uint64_t, std::shared_ptr<T>> objects_;
  std::vector<uint64_t> spare_;
};

// Bytes taken from a device or from the host, for as long as this object lives.
class Charge {
 public:
  Charge(int device, uint64_t size);
  Charge(const Charge&) = delete;
  Charge& operator=(const Charge&) = delete;
  ~Charge();

 private:
  int device_;
  uint64_t bytes_;
};

struct Memory {
  Memory(int on_device, uint64_t size) : device(on_device), charge(on_device, size), store(size) {}
  // Cut from a pool's heap, which has paid for it.
  Memory(int on_device, Store bytes)
      : device(on_device), charge(on_device, 0), store(std::move(bytes)) {}
  // Another process's, which has paid for it.
  Memory(int on_device, std::unique_ptr<SharedFile> file)
      : device(on_device), charge(on_device, 0), store(std::move(file)) {}

  int device;
  Charge charge;
  Store store;
};

struct Stream;
struct Pool;
struct Graph;
struct Capture;

// The place in a stream after its first `position` operations.
struct Point {
  std::shared_ptr<Stream> stream;
  uint64_t position = 0;

  bool passed() const;
};

// Bytes that queued work touches: a piece of device memory, or else host memory at `address`.
struct Piece {
  uint64_t address = 0;
  uint64_t size = 0;
  std::shared_ptr<Memory> memory;
  uint64_t offset = 0;
  Point ready;  // a pool's block may be used only after this
};

struct Operation {
  const char* function = "";
  uint64_t serial = 0;
  std::vector<Point> after;
  std::vector<Piece> targets;
  std::vector<Piece> sources;
  std::function<void(const Operation&)> run;  // under the lock
  void (*host_function)(void*) = nullptr;     // on a worker, without it
  void* user = nullptr;
  bool started = false;
};

struct Stream : Resource {
  Stream(int on_device, bool is_blocking) : device(on_device), blocking(is_blocking) {}

  const uint64_t id = serial;
  int device;
  bool blocking;  // synchronises with the null stream
  bool destroyed = false;
  std::deque<Operation> queue;
  uint64_t finished = 0;
  std::shared_ptr<Capture> capture;
};

inline bool Point::passed() const { return stream == nullptr || stream->finished >= position; }

struct Event : Resource {
  int device = 0;
  Point recorded;
  std::shared_ptr<Capture> capture;  // set if its latest record was captured
};

enum class RegionKind {
  kDevice,
  kPool,
  kPinned,
  kManaged,
  kRegistered,
  kAlias,
  kReserved,
  kIdle,
  kOpened
};

// A range of addresses. A registration makes two: the host's, and an alias for the device. An idle
// one is a freed block that its pool still holds, and an opened one came from an IPC handle.
struct Region : Resource {
  RegionKind kind = RegionKind::kDevice;
  uint64_t address = 0;
  uint64_t size = 0;
  int device = 0;
  unsigned flags = 0;
  uint64_t twin = 0;  // the other region of a registration
  std::shared_ptr<Memory> memory;
  std::shared_ptr<Pool> pool;
  Point ready;
  Point last_freed;              // of a pool's block that was reused
  const Graph* graph = nullptr;  // if a capture allocated it
  bool freed_in_graph = false;
  bool has_ipc_handle = false;
  uint64_t heap_offset = 0;  // of a block in its pool's heap
  bool had_mappings = false;
  bool mapped_on_host = false;
  std::vector<uint64_t> mapped;  // addresses in a range, oldest first
  uint64_t failed_map = 0;       // where its latest hipMemMap failed unseen
};

struct Page : Resource {
  std::shared_ptr<Memory> memory;
  std::vector<uint64_t> mapped_at;
  bool exportable = false;
  int rocr_references = 0;  // beyond those that HIP will release
  int imported_from = -1;   // a descriptor, which must stay open until the page is accessible
};

struct ExternalMemory : Resource {
  std::shared_ptr<Memory> memory;
};

struct Mapping : Resource {
  uint64_t address = 0;
  uint64_t size = 0;
  std::shared_ptr<Page> page;
  uint32_t accessible_from = 0;  // a bit for each device
};

struct IdleBlock {
  uint64_t address;
  Point freed;
  std::set<std::shared_ptr<Stream>> safe_streams;  // which get it even before that
};

struct Pool : Resource {
  int device = 0;
  uint64_t max_size = 0;
  uint64_t threshold = 0;
  std::array<int32_t, 3> reuse_policies{1, 1, 1};
  std::optional<PoolHeap> heap;             // without one, each block is an allocation of its own
  std::multimap<uint64_t, IdleBlock> idle;  // by size
  uint64_t idle_bytes = 0;
  uint64_t used_bytes = 0;
  uint64_t used_high = 0;
  uint64_t reserved_high = 0;
  uint32_t accessible_from = 0;  // a bit for each peer
  bool destroyed = false;
};

// Captured work. Each node queues it again, by address, so a replay finds what was freed since.
struct Graph {
  ~Graph();
  std::vector<std::function<void(const std::shared_ptr<Stream>&)>> nodes;
};

struct GraphHandle : Resource {
  std::shared_ptr<Graph> graph;
};

struct ThreadState;

struct Capture {
  std::shared_ptr<Graph> graph = std::make_shared<Graph>();
  hipStreamCaptureMode mode = hipStreamCaptureModeGlobal;
  const ThreadState* thread = nullptr;
  std::vector<std::shared_ptr<Stream>> streams;  // the first began it; empty once it has ended
  bool invalidated = false;
};

// Plain data, so that it outlives thread-local and static destructors.
struct ThreadState {
  int device = 0;
  hipError_t last_error = hipSuccess;
  hipStreamCaptureMode capture_mode = hipStreamCaptureModeGlobal;
  bool in_host_function = false;
};

struct Device {
  uint64_t used_bytes = 0;
  bool has_context = false;
  uint32_t accessible_from = 0;  // a bit for each peer that may use its plain allocations
  std::shared_ptr<Stream> null_stream;
  hipMemPool_t default_pool = nullptr;
};

struct InjectedFailure {
  std::string function;
  uint64_t calls_to_skip = 0;
  uint64_t calls_to_fail = 0;
  hipError_t error = hipSuccess;
  const char* hit = "";
};

struct State {
  std::mutex mutex;

  Config config;
  Config environment;
  InjectedFailure failure;
  std::unordered_map<std::string_view, uint64_t> calls;
  std::vector<std::string> misuse;
  uint64_t last_serial = 0;
  uint64_t leaks_after = 0;
  bool started = false;
  bool forked = false;
  bool exited = false;
  bool keeps_rocr_open = false;

  std::array<Device, kMaxDevices> devices;
  uint64_t host_used_bytes = 0;
  std::map<uint64_t, Region> regions;
  std::map<uint64_t, Mapping> mappings;
  std::map<uint64_t, std::shared_ptr<Memory>> host_mappings;  // see kUnmapLeavesHostMapping
  uint64_t next_address = 0;
  std::vector<std::shared_ptr<Memory>> lost_memory;  // see kReleaseFreesNothing

  Handles<Stream> streams{0x1100'0000'0000, "stream", hipErrorContextIsDestroyed};
  Handles<Event> events{0x1200'0000'0000, "event", hipErrorInvalidHandle};
  Handles<Pool> pools{0x1300'0000'0000, "pool", hipErrorInvalidValue};
  Handles<Page> pages{0x1400'0000'0000, "page", hipErrorInvalidValue};
  Handles<GraphHandle> graphs{0x1500'0000'0000, "graph", hipErrorInvalidValue};
  Handles<GraphHandle> executables{0x1600'0000'0000, "executable graph", hipErrorInvalidValue};
  Handles<ExternalMemory> externals{0x1700'0000'0000, "external memory", hipErrorInvalidValue};
  std::vector<std::shared_ptr<Capture>> captures;

  std::vector<std::shared_ptr<Stream>> busy_streams;
  std::deque<std::shared_ptr<Stream>> due_host_functions;
  size_t idle_workers = 0;
  bool clock_started = false;
  bool clock_due = false;
  std::condition_variable clock_wanted;
  std::condition_variable worker_wanted;
  std::condition_variable host_function_returned;
};

// Never destroyed, so that it serves static destructors and the threads that outlive them.
State& state();
ThreadState& this_thread();

// The version that this build of the library starts as.
extern const int kLibraryVersion;

bool has_fault(Fault fault);
bool has_pools();
bool has_virtual_memory();
bool is_device(int device);
// Also gives the device a context.
int current_device();
uint64_t free_bytes(int device);
std::vector<std::string> list_leaks();

// The entry of a map of ranges that holds `address`, or NULL.
template <class Range>
Range* find_range(std::map<uint64_t, Range>& ranges, uint64_t address) {
  auto found = ranges.upper_bound(address);
  if (found == ranges.begin()) return nullptr;
  --found;
  return address - found->first < found->second.size ? &found->second : nullptr;
}

template <class Range>
bool overlaps(std::map<uint64_t, Range>& ranges, uint64_t address, uint64_t size) {
  const auto next = ranges.lower_bound(address);
  return find_range(ranges, address) != nullptr ||
         (next != ranges.end() && next->first - address < size);
}

}  // namespace lamina::sim
