#include "answer.hpp"

#include <fmt/core.h>

#include "frames.hpp"
#include "growth.hpp"

namespace lamina::cli {
namespace {

constexpr size_t kHoldersListed = 5;
constexpr size_t kLineBytes = 120;
// A driver may refuse a request with about this much more free, which goes to rounding and tables.
constexpr uint64_t kDriverSlack = 64 * kMiB;

std::string name_of(const Trace& trace, Site site) {
  std::string line = shorten_frame(users_line(trace.stacks[site.stack]), kLineBytes);
  if (!line.empty()) return line;
  const bool has_stacks = trace.stacks.size() > 1;
  return has_stacks ? "no stack recorded" : "blocks of " + format_size(site.size);
}

// Adds up the live blocks by line, and how much of them has grown.
void find_holders(const Trace& trace, Answer& answer) {
  std::map<Site, LineShare> sites;
  for (const uint32_t index : trace.live_at(answer.moment)) {
    LineShare& share = sites[Site::of(trace, index)];
    share.bytes += trace.events[index].size;
    ++share.blocks;
  }
  uint64_t largest_growth = 0;
  for (const auto& [site, growth] : find_growth(trace, answer.moment)) {
    // Rising sizes are also what fragments memory, so they are the cause only if nothing fits.
    if (growth.is_by_size && answer.shortage.could_fit()) continue;
    answer.shortage.grown += growth.bytes;
    sites[site].growing_steps = growth.steps;
    if (growth.bytes > std::exchange(largest_growth, std::max(largest_growth, growth.bytes))) {
      answer.growing_line = name_of(trace, site);
    }
    // Stacks are numbered as they first appear, and of a step's scalars the loss comes last.
    if (site.is_a_lines_scalar()) answer.kept_scalar_line = name_of(trace, site);
  }

  std::map<std::string, LineShare> lines;
  for (const auto& [site, share] : sites) {
    const std::string name = name_of(trace, site);
    LineShare& sum = lines[name];
    sum = {name, sum.bytes + share.bytes, sum.blocks + share.blocks,
           std::max(sum.growing_steps, share.growing_steps)};
    if (answer.script.empty()) answer.script = users_script(trace.stacks[site.stack]);
  }
  for (auto& [name, share] : lines) answer.holders.push_back(std::move(share));
  std::sort(answer.holders.begin(), answer.holders.end(),
            [](const LineShare& a, const LineShare& b) {
              return std::tie(b.bytes, a.line) < std::tie(a.bytes, b.line);
            });
  answer.holders.resize(std::min(answer.holders.size(), kHoldersListed));
}

// Fills in the lines and the verdict, once `answer.shortage` has its figures.
void conclude(const Trace& trace, uint32_t request_stack, Answer& answer) {
  answer.request_line = shorten_frame(users_line(trace.stacks[request_stack]), kLineBytes);
  answer.script = users_script(trace.stacks[request_stack]);
  find_holders(trace, answer);
  answer.cause = diagnose(answer.shortage);
  answer.verdict = verdict(answer.shortage);
}

// The most that the allocator held before `moment`, or failing that, that was live.
uint64_t most_held_before(const Trace& trace, Moment moment) {
  uint64_t most = 0;
  for (const traces::Reservation& reservation : trace.reservations) {
    if (reservation.moment <= moment) most = std::max(most, reservation.bytes);
  }
  uint64_t live = 0;
  for (const traces::Event& event : std::span(trace.events).first(moment)) {
    live = event.is_free ? live - event.size : live + event.size;
    most = std::max(most, live);
  }
  return most;
}

}  // namespace

Demand find_peak_demand(const Trace& trace) {
  struct Pool {
    uint64_t live = 0;
    uint64_t held = 0;
  };
  std::map<uint32_t, Pool> pools;
  Demand peak;
  uint64_t live = 0;
  uint64_t idle = 0;
  const auto set_pool = [&](Pool& pool, uint64_t pool_live, uint64_t least_held) {
    idle -= pool.held - pool.live;
    pool = {pool_live, std::max(pool_live, least_held)};
    idle += pool.held - pool.live;
  };
  const auto ask = [&](Moment now, uint32_t stack, uint64_t size, uint32_t pool) {
    const uint64_t reused = pool != 0 ? std::min(size, pools[pool].held - pools[pool].live) : 0;
    const Demand demand{now, stack, size, live, idle - reused};
    if (demand.bytes() > peak.bytes()) peak = demand;
  };
  const traces::RecordedFailure* fatal = trace.fatal_failure();
  auto change = trace.pool_changes.begin();
  for (Moment now = 0;; ++now) {
    for (; change != trace.pool_changes.end() && change->moment == now; ++change) {
      Pool& pool = pools[change->pool];
      ask(now, 0, excess(change->bytes, pool.live), change->pool);
      set_pool(pool, pool.live, change->bytes != 0 ? std::max(change->bytes, pool.held) : 0);
    }
    if (fatal != nullptr && fatal->moment == now) {
      ask(now, fatal->stack, fatal->size, trace.stream_pools[fatal->stream]);
    }
    if (now == trace.events.size()) return peak;
    const traces::Event& event = trace.events[now];
    const uint32_t number = trace.stream_pools[event.stream];
    if (!event.is_free) ask(now, trace.stack_of(now), event.size, number);
    const uint64_t difference = event.is_free ? 0 - event.size : event.size;
    live += difference;
    if (number != 0) set_pool(pools[number], pools[number].live + difference, pools[number].held);
  }
}

Answer explain_death(const Trace& trace, const traces::RecordedFailure& fatal,
                     std::optional<uint64_t> card) {
  Answer answer{.moment = fatal.moment, .is_recorded = true};
  const uint64_t most_held = most_held_before(trace, fatal.moment);
  Shortage& shortage = answer.shortage;
  shortage = {
      .request = fatal.size,
      .live = fatal.live_bytes,
      .held = std::max(trace.reserved_at(fatal.moment).value_or(most_held), fatal.live_bytes),
      .free = fatal.device_free_bytes.value_or(0),
      .idle_in_pools = fatal.idle_in_pools,
      .idle_on_other_streams = fatal.idle_on_other_streams,
      .in_capture = fatal.in_capture,
      .limit = fatal.budget_bytes,
      .card = fatal.device_bytes ? fatal.device_bytes : card,
      .process = fatal.process_bytes};
  // A snapshot does not record a memory fraction, which shows only as a refusal with room to spare.
  const bool has_hidden_cap =
      !fatal.device_bytes && !fatal.budget_bytes && shortage.free >= fatal.size + kDriverSlack;
  if (has_hidden_cap || !fatal.device_free_bytes) {
    const bool card_is_cap = card && (!has_hidden_cap || *card < shortage.held + shortage.free);
    answer.knows_room = card_is_cap;
    shortage.limit = card_is_cap ? *card : most_held;
    if (!has_hidden_cap) shortage.held = *shortage.limit;
    shortage.free = excess(*shortage.limit, shortage.held);
  }
  if (shortage.limit) shortage.held = std::min(shortage.held, *shortage.limit);
  conclude(trace, fatal.stack, answer);
  if (answer.cause != Cause::kTooLarge) return answer;

  const uint64_t lost = excess(most_held, shortage.room());
  if (!answer.knows_room) {
    answer.verdict = fmt::format(
        "The job needs more than it was allowed: at least {}, which is {} more than it ever got.",
        format_size(shortage.needed()), format_size(shortage.shortfall()));
  } else if (!shortage.limit && lost > std::max(shortage.shortfall(), most_held / 20)) {
    answer.cause = Cause::kOtherProcess;
    answer.verdict = fmt::format(
        "Another process, or another library in this one, took at least {}: the job had {} "
        "earlier, and can now get only {}.",
        format_size(lost), format_size(most_held), format_size(shortage.room()));
  }
  return answer;
}

std::optional<Answer> explain_misfit(const Trace& trace, const Demand& peak,
                                     const std::vector<ChainResult>& chains, uint64_t capacity) {
  const Failure* last = nullptr;
  for (const ChainResult& chain : chains) {
    if (!chain.first_failure) continue;
    if (last == nullptr || chain.first_failure->moment > last->moment) last = &*chain.first_failure;
  }
  if (last == nullptr) return std::nullopt;
  Demand demand = peak;
  uint64_t held = peak.live + peak.idle_in_pools;
  if (peak.bytes() <= capacity) {
    demand = {last->moment, last->stack, last->size, last->live_bytes, last->idle_in_pools};
    held = last->held_bytes;
  }
  Answer answer{.moment = demand.moment,
                .shortage = {.request = demand.request,
                             .live = demand.live,
                             .held = held,
                             .free = excess(capacity, held),
                             .idle_in_pools = demand.idle_in_pools,
                             .limit = capacity}};
  conclude(trace, demand.stack, answer);
  if (answer.cause != Cause::kGrowth && peak.bytes() > capacity) {
    const bool fits_without_pools = demand.live + demand.request <= capacity;
    answer.cause = fits_without_pools ? Cause::kGraphPools : Cause::kTooLarge;
    answer.verdict = fmt::format(
        "{}he job needs {}, which is {} more than a card of {} has.",
        fits_without_pools
            ? fmt::format("Graphs' pools keep {} idle, so t", format_size(demand.idle_in_pools))
            : "T",
        format_size(peak.bytes()), format_size(peak.bytes() - capacity), format_size(capacity));
  }
  return answer;
}

}  // namespace lamina::cli
