// A report as JSON. docs/reference/replay.md lists the keys.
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
          {"peak_spilled_bytes", chain.peak_spilled},
          {"waste", or_null(chain.waste)},
          {"failed_allocations", chain.failed_allocations},
          {"gave_up", chain.gave_up},
          {"fits", report.fits(chain)},
          {"fits_where_it_ran_out", or_null(chain.fits_where_it_ran_out)},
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
                        {"device_free_bytes", or_null(failure.device_free_bytes)},
                        {"fatal", failure.is_fatal}});
  }
  return list;
}

Json text_or_null(const std::string& text) { return text.empty() ? Json() : Json(text); }

Json answer_to_json(const Answer& answer) {
  // In the order of Cause.
  constexpr std::array kCauses = {"too_large", "fragmentation", "graph_pools",   "other_streams",
                                  "growth",    "other_process", "other_library", "allocator_limit"};
  Json holders = Json::array();
  for (const LineShare& share : answer.holders) {
    holders.push_back(
        Json{{"line", share.line},
             {"bytes", share.bytes},
             {"blocks", share.blocks},
             {"growing_steps", share.growing_steps != 0 ? Json(share.growing_steps) : Json()}});
  }
  Json advice = Json::array();
  for (const auto& [text, command] : answer.advice) {
    advice.push_back(Json{{"text", text}, {"command", text_or_null(command)}});
  }
  const Shortage& shortage = answer.shortage;
  return {{"cause", kCauses.at(static_cast<size_t>(answer.cause))},
          {"sentence", answer.verdict},
          {"recorded", answer.is_recorded},
          {"after_event", answer.moment},
          {"request_bytes", shortage.request},
          {"request_line", text_or_null(answer.request_line)},
          {"room_bytes", shortage.room()},
          {"live_bytes", shortage.live},
          {"idle_bytes", shortage.idle()},
          {"free_bytes", shortage.free},
          {"outside_bytes", shortage.card && !shortage.limit ? Json(shortage.outside()) : Json()},
          {"holders", holders},
          {"advice", advice}};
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
          {"streams", trace.recorded_streams},
          {"allocations", trace.allocations},
          {"frees", trace.frees},
          {"unmatched_frees", trace.unmatched_frees},
          {"prior_blocks", trace.prior_blocks},
          {"prior_bytes", trace.prior_bytes},
          {"peak_live_bytes", trace.peak_live_bytes},
          {"peak_event", trace.peak_moment},
          {"needed_bytes", file.needed_bytes},
          {"verdict", file.answer ? answer_to_json(*file.answer) : Json()},
          {"recorded_peak_reserved_bytes", or_null(trace.peak_reserved())},
          {"recorded_failures", trace.failures.size()},
          {"survived_failures", trace.survived_failures()},
          {"first_recorded_failures", recorded_failures_to_json(trace)},
          {"warnings", trace.warnings},
          {"chains", chains},
          {"stacks_at_peak", stacks}};
}

void print_json(const Report& report) {
  Json out = {{"allocations", report.allocations},
              {"peak_live_bytes", report.peak_live_bytes},
              {"needed_bytes", report.needed_bytes},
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
