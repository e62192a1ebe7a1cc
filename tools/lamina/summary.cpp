// Adds up the files of a report, and picks a chain.
#include <fmt/core.h>

#include <algorithm>

#include "report.hpp"

namespace lamina::cli {
namespace {

// Together these stall a GPU for less than a second.
constexpr uint64_t kHarmlessFrees = 200;

bool about_as_small(uint64_t footprint, uint64_t smallest) {
  return footprint <= smallest + smallest / 500;
}

bool ran_out(const Report& report) {
  return std::any_of(report.files.begin(), report.files.end(),
                     [](const FileReport& file) { return file.trace.fatal_failure(); });
}

// Without a capacity, a job that ran out must fit in the memory that it had.
bool is_candidate(const Report& report, const ChainResult& chain) {
  const auto keeps_growing = [](const FileReport& file) {
    return file.answer && file.answer->cause == Cause::kGrowth;
  };
  return report.fits(chain) && chain.fits_where_it_ran_out.value_or(true) &&
         std::none_of(report.files.begin(), report.files.end(), keeps_growing);
}

// A free that reaches a GPU's driver waits for the device, which a replay does not feel. So the
// smallest footprint wins only among the chains that make few such frees.
std::optional<size_t> recommend(const Report& report) {
  std::vector<const ChainResult*> chains;
  for (const ChainResult& chain : report.overall) {
    if (is_candidate(report, chain)) chains.push_back(&chain);
  }
  if (chains.empty() || report.needed_bytes == 0) return std::nullopt;
  const auto least = [&](auto measure) {
    return *std::min_element(chains.begin(), chains.end(),
                             [&](auto* a, auto* b) { return measure(a) < measure(b); });
  };
  const uint64_t fewest = least([](auto* chain) { return chain->driver_frees; })->driver_frees;
  const uint64_t bearable = std::max(report.allocations / 20, kHarmlessFrees);
  std::erase_if(chains, [&](auto* chain) { return chain->driver_frees - fewest > bearable; });
  const uint64_t smallest =
      least([](auto* chain) { return chain->peak_footprint; })->peak_footprint;
  std::erase_if(chains,
                [&](auto* chain) { return !about_as_small(chain->peak_footprint, smallest); });
  // The job will go on past its recording, and the default set starts with the chain that is least
  // likely to run out there.
  if (report.default_chains && ran_out(report)) return chains.front() - report.overall.data();
  return least([](auto* chain) { return chain->driver_allocations + chain->driver_frees; }) -
         report.overall.data();
}

ChainResult add_up(const Report& report, size_t index) {
  ChainResult sum;
  sum.spec = report.files.front().chains[index].spec;
  sum.min_capacity = 0;
  double events = 0;
  for (const FileReport& file : report.files) {
    const ChainResult& chain = file.chains[index];
    sum.peak_footprint = std::max(sum.peak_footprint, chain.peak_footprint);
    sum.peak_spilled = std::max(sum.peak_spilled, chain.peak_spilled);
    if (chain.fits_where_it_ran_out) {
      sum.fits_where_it_ran_out =
          sum.fits_where_it_ran_out.value_or(true) && *chain.fits_where_it_ran_out;
    }
    sum.waste = std::max(sum.waste, chain.waste);
    sum.failed_allocations += chain.failed_allocations;
    sum.gave_up = sum.gave_up || chain.gave_up;
    sum.ns_per_call += chain.ns_per_call * static_cast<double>(file.event_count);
    events += static_cast<double>(file.event_count);
    sum.first_pass_ms += chain.first_pass_ms;
    sum.driver_allocations += chain.driver_allocations;
    sum.driver_frees += chain.driver_frees;
    sum.min_capacity = sum.min_capacity && chain.min_capacity
                           ? std::max(sum.min_capacity, chain.min_capacity)
                           : std::nullopt;
  }
  if (sum.failed_allocations != 0 || sum.peak_spilled != 0) sum.waste.reset();
  sum.ns_per_call /= std::max(events, 1.0);
  return sum;
}

}  // namespace

std::optional<double> waste(uint64_t footprint, uint64_t live_bytes) {
  if (live_bytes == 0) return std::nullopt;
  return static_cast<double>(footprint) / static_cast<double>(live_bytes) - 1;
}

void summarize(Report& report) {
  bool all_say_reserved = true;
  for (const FileReport& file : report.files) {
    report.allocations += file.trace.allocations;
    report.peak_live_bytes = std::max(report.peak_live_bytes, file.trace.peak_live_bytes);
    report.needed_bytes = std::max(report.needed_bytes, file.needed_bytes);
    report.peak_reserved = std::max(report.peak_reserved, file.trace.peak_reserved());
    all_say_reserved = all_say_reserved && !file.trace.reservations.empty();
  }
  if (!all_say_reserved) report.peak_reserved.reset();

  for (size_t i = 0; i < report.files.front().chains.size(); ++i) {
    report.overall.push_back(add_up(report, i));
  }
  report.recommended = recommend(report);
  for (FileReport& file : report.files) {
    if (file.answer) advise(report, file);
  }
}

std::string recommendation(const Report& report) {
  if (report.needed_bytes == 0) return "Nothing is allocated, so there is nothing to compare.";
  if (!report.recommended) {
    if (report.capacity && report.needed_bytes > *report.capacity) {
      return fmt::format("No allocator can fit this job in {}: it needs {}.",
                         format_size(*report.capacity), format_size(report.needed_bytes));
    }
    if (std::any_of(report.overall.begin(), report.overall.end(),
                    [&](const ChainResult& chain) { return report.fits(chain); })) {
      return "No chain is recommended, since no replay shows that the job would then fit.";
    }
    return report.capacity ? fmt::format("The job does not fit in {} with these chains.",
                                         format_size(*report.capacity))
                           : "Every chain failed an allocation.";
  }

  const ChainResult& best = report.overall[*report.recommended];
  std::string text =
      fmt::format("{}{} holds {} at most", report.overall.size() > 1 ? "Recommended: " : "",
                  best.spec, format_size(best.peak_footprint));
  if (report.capacity) text += fmt::format(" and fits in {}", format_size(*report.capacity));
  const auto compare_with = [&](uint64_t other, std::string_view name) {
    if (about_as_small(other, best.peak_footprint) && about_as_small(best.peak_footprint, other))
      return;
    const uint64_t gap =
        std::max(other, best.peak_footprint) - std::min(other, best.peak_footprint);
    text += fmt::format(", {} ({:.1f}%) {} than {}", format_size(gap),
                        100 * static_cast<double>(gap) / static_cast<double>(other),
                        other > best.peak_footprint ? "less" : "more", name);
  };
  const ChainResult* largest = &best;
  const ChainResult* smallest = &best;
  for (const ChainResult& chain : report.overall) {
    if (!is_candidate(report, chain)) continue;
    if (chain.peak_footprint > largest->peak_footprint) largest = &chain;
    if (chain.peak_footprint < smallest->peak_footprint) smallest = &chain;
  }
  // An allocator that ran out never held the last request, so its peak does not compare.
  if (report.peak_reserved.value_or(0) != 0 && !ran_out(report)) {
    compare_with(*report.peak_reserved, "the original allocator");
  } else {
    compare_with(largest->peak_footprint, largest->spec);
  }
  text += '.';
  if (best.min_capacity) {
    text +=
        fmt::format(" The least capacity that it runs in is {}.", format_size(*best.min_capacity));
  }
  if (!about_as_small(best.peak_footprint, smallest->peak_footprint)) {
    text += fmt::format(" {} holds less, but makes {} frees to the driver, which stall a GPU.",
                        smallest->spec, smallest->driver_frees);
  }
  return text;
}

}  // namespace lamina::cli
