// A layer that the suite puts above every link of the chain under test. It fails the running case
// when a request, a block or a free that passes it breaks the contract, or when a block is never
// freed, and it lets a case see and steer the traffic.
#pragma once

#include <lamina/plugin.hpp>
#include <map>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

namespace lamina::cts {

// Answered by the nearest probe, and by the lowest. The context of each is the Probe.
inline constexpr const char* kNearestProbe = "lamina-cts.nearest-probe";
inline constexpr const char* kLowestProbe = "lamina-cts.lowest-probe";

// A block that has passed upwards and not yet come back.
struct Loan {
  lamina_request_t request;
  lamina_block_t block;
};

// Leaves out imported memory, as statistics do.
struct Tally {
  uint64_t live_bytes = 0;
  uint64_t allocations = 0;
  uint64_t frees = 0;
};

bool contains(const lamina_span_t& outer, const lamina_span_t& inner);

class Probe {
 public:
  // Makes the plugin `cts-probe` known.
  static void register_plugin();

  explicit Probe(const lamina_create_info_t& info);
  ~Probe();

  lamina_status_t allocate(const lamina_request_t& request, lamina_stream_t* stream,
                           lamina_block_t& out);
  lamina_status_t free(const lamina_block_t& block, lamina_stream_t* stream);
  lamina_capability_t query_capability(const char* id);

  Tally device_tally() const;
  Tally host_tally() const;
  uint64_t live_bytes() const { return device_tally().live_bytes + host_tally().live_bytes; }
  std::vector<Loan> loans() const;
  // The loan that `span` was cut from. A piece of a mapped range has none.
  std::optional<Loan> origin(const lamina_span_t& span) const;
  // Whether a request has named a vendor's pool, whose idle bytes no probe sees.
  bool saw_pool() const;

  // Lets `count` more requests through, and then answers LAMINA_OUT_OF_MEMORY until `allow_all`.
  void allow_only(uint64_t count);
  void allow_all() { allow_only(UINT64_MAX); }
  // Keeps back the frees that a driver may block in, so that any blocking is a layer's.
  void hold_blocking_frees();
  // Call it once the device is idle.
  void pass_held_frees();

 private:
  bool check_request(const lamina_request_t& request) const;
  void check_block(const lamina_request_t& request, const lamina_block_t& block) const;
  bool use_allowance(const lamina_request_t& request);
  bool free_may_block(const lamina_request_t& request) const;
  Tally& tally_of(const lamina_request_t& request);

  Upstream upstream_;
  std::string beneath_;
  bool is_lowest_;
  bool hides_capabilities_;
  Vector<lamina_heap_t> heaps_;

  mutable std::mutex mutex_;
  std::map<uintptr_t, Loan> loans_;  // by the serial number that stands in for the cookie
  uintptr_t last_serial_ = 0;
  Tally device_;
  Tally host_;
  Tally imported_;
  uint64_t allowed_ = UINT64_MAX;
  bool saw_pool_ = false;
  bool holds_frees_ = false;
  std::vector<lamina_block_t> held_frees_;
};

}  // namespace lamina::cts
