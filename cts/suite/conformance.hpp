// What the cases stand on. Each gets a fresh copy of the chain under test, with a probe above every
// link. A suite's name starts with the rule of lamina.h that its cases check.
#pragma once

#include <gtest/gtest.h>

#include <chrono>
#include <lamina/host.hpp>
#include <lamina_test/counting_allocator.hpp>
#include <string>
#include <vector>

#include "probe.hpp"

namespace lamina::cts {

// The chain under test, as the command line gave it.
struct Subject {
  std::string spec;
  std::string driver;
  std::vector<std::string> layers;  // one spec each, innermost first
  // How long a call may take behind a stalled stream before it counts as blocked.
  std::chrono::milliseconds patience{10'000};
  bool exclusive = false;  // nothing else uses the device
};
Subject& subject();

using Bytes = std::vector<uint8_t>;

// Bytes that differ from their neighbours, and between seeds.
Bytes pattern(size_t size, uint32_t seed = 0);
testing::AssertionResult same_bytes(const Bytes& actual, const Bytes& expected);
Bytes contents(const Buffer& buffer);
// Whether `status` is `expected`, and came with a cause.
testing::AssertionResult refused(lamina_status_t status, lamina_status_t expected);
testing::AssertionResult disjoint(std::vector<lamina_span_t> spans);
uint64_t held_bytes(const Chain& link);

struct Link {
  Chain chain;  // ends with this link
  Probe* above;
};

class Conformance : public testing::Test {
 protected:
  void SetUp() override { assemble(subject().layers); }
  void TearDown() override;

  // Replaces the chain. `probe_options` go to the lowest probe.
  void assemble(const std::vector<std::string>& layers, const std::string& probe_options = "");
  // Drops the fixture's own references.
  void let_go();

  const Chain& driver() const { return links.front().chain; }
  Probe& floor() const { return *links.front().above; }
  // A new stream, or the null stream where the driver has no other.
  Stream any_stream() const;
  // One request for each heap, for memory that can be copied and mapped.
  std::vector<lamina_request_t> request_per_heap(uint64_t size) const;
  lamina_status_t try_allocate(uint64_t size, lamina_stream_t* stream, lamina_block_t& out) const;
  std::vector<lamina_block_t> allocate_each(const std::vector<uint64_t>& sizes,
                                            lamina_stream_t* stream = LAMINA_HOST_STREAM) const;
  void free_each(const std::vector<lamina_block_t>& blocks,
                 lamina_stream_t* stream = LAMINA_HOST_STREAM) const;
  // Whether a trim leaves the layers with nothing of the driver's.
  testing::AssertionResult gives_everything_back() const;

  test::CountingAllocator bookkeeping;
  std::vector<Link> links;  // the driver first
  Chain chain;
};

// Skips where the chain cannot move bytes.
class WithTransfer : public Conformance {
 protected:
  void SetUp() override;

  void fill(const lamina_span_t& span, uint8_t byte,
            lamina_stream_t* stream = LAMINA_HOST_STREAM) const;
  void copy(const lamina_span_t& source, const lamina_span_t& target,
            lamina_stream_t* stream) const;
  Bytes read(const lamina_span_t& span) const;
  testing::AssertionResult holds(const lamina_span_t& span, uint8_t byte) const;
  // Allocates, fills, checks and frees blocks of `on` at random. No live block may lose a byte.
  void churn(const Chain& on, lamina_stream_t* stream, uint32_t seed, int steps) const;
};

// Skips where streams cannot be stalled.
class WithStreams : public WithTransfer {
 protected:
  // For stalls that a chain may rightly wait for.
  static constexpr std::chrono::milliseconds kBrief{15};

  void SetUp() override;
  void TearDown() override;
  // Waits for the device, and passes on the frees that the lowest probe has held.
  void settle() const;

  Stream first;
  Stream second;
};

}  // namespace lamina::cts
