// A report as JSON. docs/guide/replay.md lists the keys.
#include "json.hpp"
#include "report.hpp"

namespace lamina::cli {
namespace {

constexpr size_t kRecordedFailuresListed = 20;

Json failure_to_json(const Trace& trace, const Failure& failure) {
  Json blocks = Json::array();
  for (const LiveBlock& block : failure.largest_blocks) {
    blocks.push_back(Json{{"bytes", block.size},
                          {"event", block.allocated_at},
                          {"stack", trace.stacks[block.stack]}});
  }
  return {{"event", failure.moment + 1},
          {"request_bytes", failure.size},
          {"live_bytes", failure.live_bytes},
          {"held_bytes", failure.held_bytes},
          {"largest_free_range_bytes", failure.largest_free_range},
          {"largest_live_blocks", blocks},
          {"message", failure.message}};
}

Json chain_to_json(const Report& report, const ChainResult& chain) {
  return {{"chain", chain.spec},
          {"peak_footprint_bytes", chain.peak_footprint},
          {"waste", or_null(chain.waste)},
          {"failed_allocations", chain.failed_allocations},
          {"gave_up", chain.gave_up},
          {"fits", report.fits(chain)},
          {"ns_per_call", chain.ns_per_call},
          {"first_pass_ms", chain.first_pass_ms},
          {"driver_allocations", chain.driver_allocations},
          {"driver_frees", chain.driver_frees},
          {"min_capacity_bytes", or_null(chain.min_capacity)}};
}

Json recorded_failures_to_json(const Trace& trace) {
  Json list = Json::array();
  for (const traces::RecordedFailure& failure : trace.failures) {
    if (list.size() == kRecordedFailuresListed) break;
    list.push_back(Json{{"after_event", failure.moment},
                        {"request_bytes", failure.size},
                        {"live_bytes", failure.live_bytes},
                        {"reserved_bytes", or_null(trace.reserved_at(failure.moment))},
                        {"device_free_bytes", or_null(failure.device_free_bytes)}});
  }
  return list;
}

}  // namespace

Json file_to_json(const Report& report, const FileReport& file) {
  const Trace& trace = file.trace;
  Json chains = Json::array();
  for (const ChainResult& chain : file.chains) {
    chains.push_back(chain_to_json(report, chain));
    chains.back()["first_failure"] =
        chain.first_failure ? failure_to_json(trace, *chain.first_failure) : Json();
  }
  Json stacks = Json::array();
  for (const StackShare& share : file.stacks_at_peak) {
    stacks.push_back(Json{
        {"bytes", share.bytes}, {"blocks", share.blocks}, {"stack", trace.stacks[share.stack]}});
  }
  return {{"trace", file.path},
          {"format", trace.format},
          {"device", or_null(trace.device)},
          {"events", file.event_count},
          {"streams", trace.stream_count},
          {"allocations", trace.allocations},
          {"frees", trace.frees},
          {"unmatched_frees", trace.unmatched_frees},
          {"prior_blocks", trace.prior_blocks},
          {"prior_bytes", trace.prior_bytes},
          {"peak_live_bytes", trace.peak_live_bytes},
          {"peak_event", trace.peak_moment},
          {"recorded_peak_reserved_bytes", or_null(trace.peak_reserved())},
          {"recorded_failures", trace.failures.size()},
          {"first_recorded_failures", recorded_failures_to_json(trace)},
          {"warnings", trace.warnings},
          {"chains", chains},
          {"stacks_at_peak", stacks}};
}

void print_json(const Report& report) {
  Json out = {{"allocations", report.allocations},
              {"peak_live_bytes", report.peak_live_bytes},
              {"recorded_peak_reserved_bytes", or_null(report.peak_reserved)},
              {"capacity_bytes", or_null(report.capacity)},
              {"passes", report.passes}};
  out["recommended"] = report.recommended ? Json(report.overall[*report.recommended].spec) : Json();
  for (const ChainResult& chain : report.overall) {
    out["chains"].push_back(chain_to_json(report, chain));
  }
  for (const FileReport& file : report.files) out["traces"].push_back(file_to_json(report, file));
  fmt::print("{}\n", to_text(out, 2));
}

}  // namespace lamina::cli
