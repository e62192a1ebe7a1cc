// A report for the terminal.
#include "frames.hpp"
#include "report.hpp"
#include "table.hpp"

namespace lamina::cli {
namespace {

constexpr size_t kRecordedFailuresShown = 3;
constexpr size_t kStacksShown = 3;
constexpr size_t kFrameBytes = 100;

std::string name_of(const FileReport& file) { return traces::printable_end(file.path, 400); }

std::string counted(uint64_t count, std::string_view noun) {
  return fmt::format("{} {}{}", count, noun, count == 1 ? "" : "s");
}

std::string percent(std::optional<double> share) {
  return share ? fmt::format("{:.1f}%", 100 * *share) : "";
}

// The innermost frame, and the first caller that tells the stack from the others that are shown.
template <class Item>
std::string origin(const Trace& trace, const Item& item, std::span<const Item> shown) {
  const traces::Stack& stack = trace.stacks[item.stack];
  if (stack.empty()) return "";
  size_t caller = 1;
  for (const Item& other : shown) {
    const traces::Stack& rival = trace.stacks[other.stack];
    const auto differs =
        std::mismatch(stack.begin(), stack.end(), rival.begin(), rival.end()).first;
    if (differs != stack.end()) caller = std::max<size_t>(caller, differs - stack.begin());
  }
  std::string text = shorten_frame(stack[0], kFrameBytes);
  if (caller >= stack.size()) return text;
  return text + (caller == 1 ? " < " : " < ... < ") + shorten_frame(stack[caller], kFrameBytes);
}

void print_answer(const Answer& answer) {
  fmt::print("{}\n\n{}: {}{}\n", answer.verdict,
             answer.is_recorded ? "Refused request" : "Request that does not fit",
             format_size(answer.shortage.request),
             answer.request_line.empty() ? "" : " at " + answer.request_line);
  if (!answer.holders.empty()) fmt::print("Largest holders:\n");
  for (const LineShare& share : answer.holders) {
    fmt::print("  {:>10}  {}, in {}{}\n", format_size(share.bytes), share.line,
               counted(share.blocks, "block"),
               share.growing_steps != 0 ? "; grew in " + counted(share.growing_steps, "step") : "");
  }
  fmt::print("What to do:\n");
  for (const auto& [text, command] : answer.advice) {
    fmt::print("  - {}\n{}", text, command.empty() ? "" : "      " + command + "\n");
  }
}

// The first in full, since ranks mostly run out alike. Returns whether there is any.
bool print_answers(const Report& report) {
  bool is_first = true;
  for (const FileReport& file : report.files) {
    if (!file.answer) continue;
    if (report.files.size() > 1) fmt::print("{}{}: ", is_first ? "" : "\n", name_of(file));
    if (std::exchange(is_first, false)) {
      print_answer(*file.answer);
    } else {
      fmt::print("{}\n", file.answer->verdict);
    }
  }
  return !is_first;
}

void print_survived_refusals(const Trace& trace) {
  const size_t count = trace.survived_failures();
  if (count == 0) return;
  fmt::print("  The job survived {}, which the replay leaves out:\n", counted(count, "refusal"));
  for (size_t i = 0; i < std::min(count, kRecordedFailuresShown); ++i) {
    const traces::RecordedFailure& failure = trace.failures[i];
    fmt::print("    {} after event {}, with {} live", format_size(failure.size), failure.moment,
               format_size(failure.live_bytes));
    const std::optional<uint64_t> reserved = trace.reserved_at(failure.moment);
    if (reserved) fmt::print(", {} reserved", format_size(*reserved));
    if (failure.device_free_bytes) {
      fmt::print(", {} free on the device", format_size(*failure.device_free_bytes));
      if (reserved) {
        const bool had_room =
            *reserved + *failure.device_free_bytes >= failure.live_bytes + failure.size;
        fmt::print(": {}", had_room ? "enough was unused, but not in one piece"
                                    : "more than any allocator could have found");
      }
    }
    fmt::print("\n");
  }
}

void print_file(const FileReport& file) {
  const Trace& trace = file.trace;
  fmt::print("{}: {}{}\n", name_of(file), trace.format,
             trace.device ? fmt::format(", device {}", *trace.device) : "");
  fmt::print("  {} on {}; at the peak {} are live ({} bytes, event {} of {})\n",
             counted(trace.allocations, "allocation"), counted(trace.recorded_streams, "stream"),
             format_size(trace.peak_live_bytes), trace.peak_live_bytes, trace.peak_moment,
             file.event_count);
  if (trace.prior_blocks != 0) {
    fmt::print("  Live before the recording: {} in {}\n", format_size(trace.prior_bytes),
               counted(trace.prior_blocks, "block"));
  }
  if (trace.unmatched_frees != 0) {
    fmt::print("  Frees with no allocation: {}\n", trace.unmatched_frees);
  }
  print_survived_refusals(trace);
}

void print_stacks(const FileReport& file) {
  Rows rows{{"", ""}};
  const std::span shown(file.stacks_at_peak.data(),
                        std::min(file.stacks_at_peak.size(), kStacksShown));
  for (const StackShare& share : shown) {
    rows.push_back({fmt::format("{:>10}", format_size(share.bytes)),
                    share.stack == 0 ? "no stack recorded" : origin(file.trace, share, shown)});
  }
  if (rows.size() == 1) return;
  fmt::print("  Held at the peak by:\n");
  print_table(rows, 2, "  ");
}

void add_rows(Rows& rows, const Report& report, std::string name,
              const std::vector<ChainResult>& chains) {
  for (const ChainResult& chain : chains) {
    const bool failed = chain.failed_allocations != 0;
    rows.push_back({std::exchange(name, ""), chain.spec, format_size(chain.peak_footprint),
                    failed || chain.peak_spilled != 0 ? "-" : percent(chain.waste),
                    fmt::format("{:.0f}", chain.ns_per_call),
                    std::to_string(chain.driver_allocations + chain.driver_frees),
                    failed ? concat(chain.failed_allocations, chain.gave_up ? "+" : "") : "",
                    report.capacity ? (report.fits(chain) ? "yes" : "no") : "",
                    chain.min_capacity ? format_size(*chain.min_capacity) : ""});
  }
}

void add_recorded_row(Rows& rows, const Trace& trace) {
  if (const std::optional<uint64_t> reserved = trace.peak_reserved()) {
    rows.push_back({"", "(as recorded)", format_size(*reserved),
                    percent(waste(*reserved, trace.peak_live_bytes))});
    rows.back().resize(rows.front().size());
  }
}

void print_failure(const FileReport& file, const ChainResult& chain, const Failure& failure) {
  fmt::print("\n{} failed first at event {} of {}:\n", chain.spec, failure.moment + 1,
             name_of(file));
  print_table({{"", ""},
               {"request", format_size(failure.size)},
               {"live", format_size(failure.live_bytes)},
               {"held", format_size(failure.held_bytes)},
               {"largest free range", format_size(failure.largest_free_range)}},
              1, "  ");
  Rows blocks{{"", "", ""}};
  for (const LiveBlock& block : failure.largest_blocks) {
    blocks.push_back({fmt::format("{:>10}", format_size(block.size)),
                      fmt::format("from event {}", block.allocated_at),
                      origin(file.trace, block, std::span(failure.largest_blocks))});
  }
  if (blocks.size() > 1) fmt::print("  largest live blocks:\n");
  print_table(blocks, 3, "  ");
  fmt::print("  {}\n", failure.message.substr(0, failure.message.find('\n')));
}

}  // namespace

void print_text(const Report& report, bool only_the_answer) {
  const bool has_answer = print_answers(report);
  if (!has_answer) fmt::print("{}\n", recommendation(report));
  if (only_the_answer) return;
  fmt::print("\n");
  const bool several = report.files.size() > 1;
  Rows rows{{"Trace", "Chain", "Footprint", "Waste", "ns/call", "Driver calls", "Failed", "Fits",
             "Min capacity"}};
  for (const FileReport& file : report.files) {
    print_file(file);
    if (!several && !has_answer) print_stacks(file);
    add_rows(rows, report, several ? name_of(file) : "", file.chains);
    add_recorded_row(rows, file.trace);
  }
  if (several) {
    add_rows(rows, report, "all (worst)", report.overall);
  }
  fmt::print("\n");
  print_table(rows, 2);
  for (const ChainResult& chain : report.overall) {
    if (chain.peak_spilled == 0) continue;
    fmt::print("{} spills up to {} to host memory.\n", chain.spec, format_size(chain.peak_spilled));
  }
  for (const FileReport& file : report.files) {
    for (const ChainResult& chain : file.chains) {
      if (chain.first_failure) print_failure(file, chain, *chain.first_failure);
    }
  }
  if (has_answer) fmt::print("\n{}\n", recommendation(report));
  if (report.default_chains && report.recommended) {
    fmt::print(
        "\nOn a GPU, write cuda or hip for host. On hip, arena defaults to mode=slabs.\n"
        "PyTorch and CuPy on hip keep more: replay host+arena:mode=slabs,grace=trim to see it.\n");
  }
}

}  // namespace lamina::cli
