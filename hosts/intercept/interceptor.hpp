// What the intercepted calls do, for either vendor.
#pragma once

#include <lamina/address_table.hpp>
#include <optional>
#include <set>

#include "devices.hpp"
#include "pools.hpp"
#include "streams.hpp"

namespace lamina::intercept {

// A live block, as the program sees it.
struct Allocation {
  Device* device;
  lamina_block_t block;
  uint64_t size;  // as asked for, which the block may exceed
  // Where a stream-ordered block becomes ready. Its stream is NULL for a plain one.
  lamina_fence_t ready;
};

// Any thread may make any call. An `int` result is a code of the vendor's, and a `caller` is the
// return address of the program's call. All but `run` may throw, so they are called inside it.
class Interceptor {
 public:
  // Reads the options from the environment. `at_exit` must call `check_blocks`.
  Interceptor(Vendor& vendor, void (*at_exit)());

  // Runs one intercepted call, and leaves its result as the thread's last error.
  template <class Body>
  int run(Body body) noexcept {
    const int earlier = vendor_.lasting_error();
    int code = kSuccess;
    if (const lamina_status_t status = guard([&] { code = body(); })) code = code_for(status);
    vendor_.set_last_error(code != kSuccess ? code : earlier, streams_.is_any_capturing());
    return code;
  }

  // For a call that takes memory from the vendor, which may need what the chains hold idle.
  template <class Call>
  int with_room(Call call) {
    const int code = call();
    return code == kErrorOutOfMemory && release_idle() ? call() : code;
  }

  // These return false if the request is left to the vendor.
  bool allocate(const void* caller, void** out, size_t size);
  bool allocate_pitched(const void* caller, void** out, size_t* out_pitch, size_t width,
                        size_t rows);
  // Without `pool`, from the current pool of the stream's device.
  bool allocate_async(const void* caller, void** out, size_t size, std::optional<void*> pool,
                      void* stream);

  int free(void* pointer);
  int free_async(void* pointer, void* stream);

  std::optional<Allocation> find_containing(const void* pointer);
  int memory_info(size_t* out_free, size_t* out_total);
  int ipc_handle(void* out_handle, void* pointer);
  // Corrects the vendor's answer about a pointer into `allocation`.
  void correct_attribute(const Allocation& allocation, int attribute, void* value);

  int end_capture(void* stream, void** out_graph);
  int set_pool_access(void* pool, const AccessDescription* access, size_t count);
  int trim_pool(void* pool, size_t bytes_to_keep);
  // `code` is what the vendor said to letting the current device reach `owner`.
  int finish_enabling_peer(int owner, int code);
  void prepare_reset(int ordinal);
  // Does nothing in a forked child.
  void check_blocks() noexcept;

  Streams& streams() { return streams_; }
  Pools& pools() { return pools_; }

 private:
  int code_for(lamina_status_t status) noexcept;
  bool may_serve(const void* caller, void** out, size_t size) const;
  void* allocate_on(Device& device, size_t size, lamina_stream_t* stream);
  bool release_idle();
  bool refuse_bad_free(void* pointer);
  bool is_whole_allocation(const Allocation& allocation) const;

  Vendor& vendor_;
  void (*const at_exit_)();
  uint64_t pass_through_size_ = UINT64_MAX;
  bool defers_frees_ = false;

  Devices devices_{vendor_};
  Streams streams_{vendor_, devices_};
  Pools pools_{vendor_};
  AddressTable<Allocation> allocations_;
  std::atomic<pid_t> allocating_process_{0};

  std::mutex peers_mutex_;
  std::set<std::pair<int, int>> programs_peers_;  // each is (accessor, owner)

  Notice failure_;
  Notice exhaustion_{8};  // programs often probe for room before the refusal that ends them
  Notice refused_ipc_;
  Notice refused_free_;
  Notice reset_;
};

}  // namespace lamina::intercept
