// Checks that the device makes in stream order, so that neither the host nor the memory waits for
// them. Not thread-safe.
#pragma once

#include <lamina/scan.h>

#include <array>
#include <lamina/plugin.hpp>
#include <optional>

#include "record.hpp"
#include "reporter.hpp"

namespace lamina::debug {

class Scans {
 public:
  explicit Scans(const lamina_create_info_t& info);
  Scans(const Scans&) = delete;
  Scans& operator=(const Scans&) = delete;
  ~Scans();

  // False if the driver cannot scan, or too many scans are unfinished.
  bool has_room() const { return !spare_.empty(); }
  // Needs room. Queues a check of those of `parts` that are painted, and returns false on failure.
  // The caller must be allowed to use the stream.
  bool queue(Record& record, Parts parts, lamina_stream_t* stream);
  // Reports what the finished scans have found. Never blocks.
  void collect(Reporter& reporter);
  // Of some unfinished scan.
  std::optional<lamina_fence_t> next_fence() const;
  uint32_t unfinished() const { return unfinished_; }

 private:
  struct Scan {
    lamina_scan_result_t* result;
    Record* record = nullptr;  // the ledger keeps it while `queued_scans` is not 0
    lamina_fence_t fence{};
    Link<Scan> link;
  };
  using Queue = List<Scan, &Scan::link>;

  Capability<lamina_scan_table_t> driver_;
  lamina_scanner_t* scanner_ = nullptr;
  Vector<Scan> scans_;  // each is in one of the queues
  Queue spare_;
  std::array<Queue, kLanes> queued_;
  uint32_t unfinished_ = 0;
};

}  // namespace lamina::debug
