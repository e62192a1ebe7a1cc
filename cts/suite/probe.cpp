#include "probe.hpp"

#include <gtest/gtest.h>

#include <array>
#include <bit>
#include <cstring>

namespace lamina::cts {
namespace {

// Asking a real card for much managed memory can hang it, so no chain gets more, however it pads.
constexpr uint64_t kMostSlowBytes = 32 * kMiB;

constexpr uint64_t kEmptyTable = sizeof(uint64_t);

constexpr std::array kOptions = {
    lamina_option_help_t{"beneath", "NAME", "what failures call the link beneath"},
    lamina_option_help_t{"hide", "true|false", "offer only the device and its streams"},
};

bool names_pool(const lamina_request_t& request) {
  return request.source != nullptr && (request.flags & LAMINA_REQUEST_PAGE) == 0;
}

}  // namespace

bool contains(const lamina_span_t& outer, const lamina_span_t& inner) {
  return outer.handle == inner.handle && outer.offset <= inner.offset &&
         inner.offset + inner.size <= outer.offset + outer.size;
}

void Probe::register_plugin() {
  static constexpr lamina_plugin_t kPlugin =
      describe<Probe>(LAMINA_PLUGIN_LAYER, "cts-probe", "watches the link beneath it", kOptions);
  check(api().plugin_register(&kPlugin));
}

Probe::Probe(const lamina_create_info_t& info)
    : upstream_(info),
      beneath_(Options(info).text("beneath").value_or("")),
      is_lowest_(info.self->upstream->upstream == nullptr),
      hides_capabilities_(Options(info).flag("hide", false)),
      heaps_(upstream_.heaps(info.host_allocator)) {}

Probe::~Probe() {
  // A case that has failed may have left before freeing its own blocks.
  if (testing::Test::HasFailure()) return;
  EXPECT_EQ(loans_.size(), 0U) << "R5: blocks of '" << beneath_ << "' never came back to it";
}

lamina_status_t Probe::allocate(const lamina_request_t& request, lamina_stream_t* stream,
                                lamina_block_t& out) {
  if (!check_request(request)) return fail(LAMINA_INVALID_ARGUMENT, "an unresolved request");
  if (!use_allowance(request)) return LAMINA_OUT_OF_MEMORY;
  const lamina_status_t status = upstream_.allocate(request, stream, out);
  if (status != LAMINA_OK) return status;
  check_block(request, out);

  const std::lock_guard lock(mutex_);
  loans_.emplace(++last_serial_, Loan{request, out});
  out.cookie = reinterpret_cast<void*>(last_serial_);
  Tally& tally = tally_of(request);
  tally.live_bytes += request.size;
  ++tally.allocations;
  saw_pool_ = saw_pool_ || names_pool(request);
  return LAMINA_OK;
}

lamina_status_t Probe::free(const lamina_block_t& block, lamina_stream_t* stream) {
  std::unique_lock lock(mutex_);
  const auto node = loans_.extract(reinterpret_cast<uintptr_t>(block.cookie));
  if (node.empty()) {
    ADD_FAILURE() << "R5: '" << beneath_ << "' got a second free, or a cookie that is not its own";
    return fail(LAMINA_INVALID_ARGUMENT, "a free of an unknown block");
  }
  const Loan& loan = node.mapped();
  lamina_block_t returned = block;
  returned.cookie = loan.block.cookie;
  EXPECT_EQ(std::memcmp(&returned, &loan.block, sizeof(returned)), 0)
      << "R5: '" << beneath_ << "' got back a block that differs from the one it gave";

  Tally& tally = tally_of(loan.request);
  tally.live_bytes -= loan.request.size;
  ++tally.frees;
  if (holds_frees_ && free_may_block(loan.request)) {
    held_frees_.push_back(loan.block);
    return LAMINA_OK;
  }
  lock.unlock();
  return upstream_.free(loan.block, stream);
}

lamina_capability_t Probe::query_capability(const char* id) {
  const std::string_view name = id;
  if (name == kNearestProbe) return {&kEmptyTable, this};
  if (name == kLowestProbe && is_lowest_) return {&kEmptyTable, this};
  if (hides_capabilities_ && !is_capability<lamina_device_table_t>(id) &&
      !is_capability<lamina_streams_table_t>(id)) {
    return {};
  }
  return upstream_.query_capability(id);
}

Tally Probe::device_tally() const {
  const std::lock_guard lock(mutex_);
  return device_;
}

Tally Probe::host_tally() const {
  const std::lock_guard lock(mutex_);
  return host_;
}

std::vector<Loan> Probe::loans() const {
  const std::lock_guard lock(mutex_);
  std::vector<Loan> all;
  all.reserve(loans_.size());
  for (const auto& entry : loans_) all.push_back(entry.second);
  return all;
}

std::optional<Loan> Probe::origin(const lamina_span_t& span) const {
  for (const Loan& loan : loans()) {
    if (contains(loan.block.span, span)) return loan;
  }
  return std::nullopt;
}

bool Probe::saw_pool() const {
  const std::lock_guard lock(mutex_);
  return saw_pool_;
}

void Probe::allow_only(uint64_t count) {
  const std::lock_guard lock(mutex_);
  allowed_ = count;
}

void Probe::hold_blocking_frees() {
  const std::lock_guard lock(mutex_);
  holds_frees_ = true;
}

void Probe::pass_held_frees() {
  std::unique_lock lock(mutex_);
  holds_frees_ = false;
  const std::vector<lamina_block_t> blocks = std::exchange(held_frees_, {});
  lock.unlock();
  for (const lamina_block_t& block : blocks) {
    EXPECT_EQ(upstream_.free(block, LAMINA_HOST_STREAM), LAMINA_OK) << api().last_error();
  }
}

bool Probe::check_request(const lamina_request_t& request) const {
  const bool resolved = request.size > 0 && request.heap < heaps_.size() &&
                        std::has_single_bit(request.alignment) &&
                        request.alignment >= heaps_[request.heap].min_alignment;
  EXPECT_TRUE(resolved) << "R4: '" << beneath_ << "' was asked for " << request.size
                        << " bytes of heap " << request.heap << ", aligned to "
                        << request.alignment;
  return resolved;
}

void Probe::check_block(const lamina_request_t& request, const lamina_block_t& block) const {
  SCOPED_TRACE(concat("a block of ", request.size, " bytes from '", beneath_, "'"));
  EXPECT_EQ(block.span.size, request.size) << "R5: the span has the size asked for";
  EXPECT_EQ(block.flags, request.flags) << "R4: a block has its request's flags";
  EXPECT_EQ(block.memory_type, heaps_[request.heap].memory_type) << "R4: it is of another heap";
  EXPECT_EQ(block.reserved[0], 0U) << "R1: reserved words are zero";
  const bool must_spill = (request.flags & LAMINA_REQUEST_SPILL) != 0;
  if (must_spill || request.may_spill == 0) {
    EXPECT_EQ(block.placement, must_spill ? LAMINA_PLACEMENT_SPILLED : 0)
        << "R8: a block spills only at the loader's word, and is then marked";
  }
  if ((request.flags & (LAMINA_REQUEST_PAGE | LAMINA_REQUEST_IMPORT)) != 0) return;
  EXPECT_EQ(position(block) % request.alignment, 0U) << "R4: not aligned to " << request.alignment;
  if (has_all(block.memory_type, LAMINA_MEMORY_HOST_VISIBLE)) {
    EXPECT_NE(block.host_address, nullptr) << "R4: host-visible memory has a host address";
  }
}

bool Probe::use_allowance(const lamina_request_t& request) {
  const std::lock_guard lock(mutex_);
  if (allowed_ == 0) return false;
  --allowed_;
  if ((heaps_[request.heap].flags & LAMINA_HEAP_SLOW) == 0) return true;
  uint64_t slow_bytes = request.size;
  for (const auto& entry : loans_) {
    if (entry.second.request.heap == request.heap) slow_bytes += entry.second.request.size;
  }
  return slow_bytes <= kMostSlowBytes;
}

bool Probe::free_may_block(const lamina_request_t& request) const {
  return (heaps_[request.heap].flags & LAMINA_HEAP_BLOCKING_FREE) != 0 &&
         request.source == nullptr && (request.flags & LAMINA_REQUEST_IMPORT) == 0;
}

Tally& Probe::tally_of(const lamina_request_t& request) {
  if ((request.flags & LAMINA_REQUEST_IMPORT) != 0) return imported_;
  return has_all(heaps_[request.heap].memory_type, LAMINA_MEMORY_DEVICE_LOCAL) ? device_ : host_;
}

}  // namespace lamina::cts
