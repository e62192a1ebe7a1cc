// `lamina replay`: each file through each chain.
#include <fmt/core.h>

#include <algorithm>
#include <csignal>
#include <filesystem>

#include "chains.hpp"
#include "commands.hpp"
#include "machine_limits.hpp"
#include "report.hpp"
#include "units.hpp"

namespace lamina::cli {
namespace {

constexpr const char* kUsualChain = "host+arena";
constexpr size_t kStacksListed = 20;
constexpr uint64_t kManyEvents = 2'000'000;
constexpr uint64_t kManyLiveBlocks = 50'000;

bool uses_default_set(const ReplayOptions& options) {
  return options.chains.empty() && options.layers.empty();
}

// `host` hands out addresses without touching them, so these need neither a GPU nor its memory.
std::vector<std::string> choose_chains(const ReplayOptions& options) {
  std::vector<std::string> specs = options.chains;
  if (uses_default_set(options)) {
    return {kUsualChain, "host+arena:mode=slabs", "host+caching"};
  }
  if (specs.empty()) specs = {"host"};
  for (std::string& spec : specs) spec = stack_layers(spec, options.layers);
  return specs;
}

// The last chain asks the system for most of its blocks, which costs more than all else together.
void shorten_default_set(std::vector<std::string>& specs) {
  fmt::print(stderr,
             "lamina: {} is left out, since it is slow on so large a trace; name it with --chain\n",
             specs.back());
  specs.pop_back();
}

Trace read_file(const std::string& path, std::optional<uint32_t> device) {
  Progress progress("Reading " + std::filesystem::path(path).filename().string());
  return traces::read_trace(path, {device, [&](double share) { progress.show(share); }});
}

ChainResult play_within(const Trace& trace, const std::string& spec, uint64_t capacity) {
  Progress progress("Trying " + spec);
  return play(trace, make_chain(spec, capacity), {.max_failures = 1}, progress);
}

void try_chains_where_it_ran_out(FileReport& file) {
  const Answer& answer = *file.answer;
  const uint64_t room = answer.shortage.room();
  bool replays_show_it = true;
  for (ChainResult& chain : file.chains) {
    const bool fits =
        answer.cause != Cause::kGrowth && play_within(file.trace, chain.spec, room).fits(room);
    chain.fits_where_it_ran_out = fits && answer.another_chain_may_help();
    // The job ran out on this very chain. If the replay fits, the history is too short to trust.
    if (fits && file.trace.recorded_on_lamina && chain.spec == kUsualChain) replays_show_it = false;
  }
  if (replays_show_it) return;
  for (ChainResult& chain : file.chains) chain.fits_where_it_ran_out = false;
}

void try_spilling(FileReport& file, uint64_t room) {
  const lamina_plugin_t* plugin = nullptr;
  if (api().plugin_find("spill", &plugin) != LAMINA_OK) return;
  // The default cap would be this machine's, and not the job's. Assume as much as the card has.
  const std::string spec = concat(kUsualChain, "+spill");
  ChainResult result = play_within(file.trace, concat(spec, ":quiet=true,max=", room, "b"), room);
  result.spec = spec;
  if (result.fits(room) && result.peak_spilled != 0) file.spilling = std::move(result);
}

void try_remedies(FileReport& file, std::optional<uint64_t> capacity) {
  const auto fits = [&](const ChainResult& chain) { return chain.fits(capacity); };
  if (capacity && std::any_of(file.chains.begin(), file.chains.end(), fits)) return;
  if (!capacity) try_chains_where_it_ran_out(file);
  if (file.answer->cause == Cause::kTooLarge) {
    try_spilling(file, capacity.value_or(file.answer->shortage.room()));
  }
}

// If the first file is large, `specs` loses its slowest chain, for the later files too.
FileReport replay_file(const std::string& path, bool is_first, std::vector<std::string>& specs,
                       const ReplayOptions& options) {
  // First, so that a bad spec is refused before a long file is read.
  std::vector<Chain> chains;
  chains.reserve(specs.size());
  for (const std::string& spec : specs) chains.push_back(make_chain(spec, options.capacity));

  FileReport file{.path = path, .trace = read_file(path, options.device)};
  Trace& trace = file.trace;
  for (const std::string& warning : trace.warnings) {
    fmt::print(stderr, "lamina: warning: {}: {}\n", traces::printable_end(path, 400), warning);
  }
  file.event_count = trace.events.size();
  const bool is_large = file.event_count > kManyEvents || trace.slot_count > kManyLiveBlocks;
  if (is_first && is_large && uses_default_set(options)) shorten_default_set(specs);
  file.stacks_at_peak = stacks_at_peak(trace, kStacksListed);
  const Demand demand = find_peak_demand(trace);
  file.needed_bytes = demand.bytes();
  const traces::RecordedFailure* fatal = trace.fatal_failure();
  if (fatal != nullptr) file.answer = explain_death(trace, *fatal, options.card);
  if (!options.html.empty()) {
    file.opening_moment =
        options.map_moment.value_or(fatal != nullptr ? fatal->moment : trace.peak_moment);
    if (file.opening_moment > file.event_count) {
      throw Error(LAMINA_OUT_OF_RANGE, "--at ", file.opening_moment, " is past the end of ", path,
                  ", which has ", file.event_count, " events");
    }
    file.observation =
        plan_observation(trace, file.opening_moment, options.files.size(), specs.size());
    file.profile = make_profile(trace, file.observation);
  }

  const uint64_t replayed_live_bytes =
      std::max(trace.peak_live_bytes, fatal != nullptr ? fatal->live_bytes + fatal->size : 0);
  const PlayOptions play_options{.passes = options.passes, .observation = file.observation};
  for (size_t i = 0; i < specs.size(); ++i) {
    Progress progress("Replaying through " + specs[i]);
    ChainResult& result =
        file.chains.emplace_back(play(trace, std::move(chains[i]), play_options, progress));
    result.spec = specs[i];
    if (result.failed_allocations == 0 && result.peak_spilled == 0) {
      result.waste = waste(result.peak_footprint, replayed_live_bytes);
    }
    if (options.find_capacity) {
      result.min_capacity = find_min_capacity(trace, specs[i], options.passes, progress);
    }
  }
  const auto fits = [&](const ChainResult& chain) { return chain.fits(options.capacity); };
  if (!file.answer && options.capacity &&
      std::none_of(file.chains.begin(), file.chains.end(), fits)) {
    file.answer = explain_misfit(trace, demand, file.chains, *options.capacity);
  }
  if (file.answer) try_remedies(file, options.capacity);
  trace.events = std::vector<traces::Event>();
  trace.event_stacks = std::vector<uint32_t>();
  return file;
}

void check_page_is_no_trace(const ReplayOptions& options) {
  for (const std::string& path : options.files) {
    std::error_code either_is_missing;
    if (std::filesystem::equivalent(path, options.html, either_is_missing)) {
      throw Error(LAMINA_INVALID_ARGUMENT, "--html would overwrite the trace ", path,
                  "; name another file");
    }
  }
}

int replay(const ReplayOptions& options) {
  std::vector<std::string> specs = choose_chains(options);
  for (const std::string& spec : specs) warn_of_missing_units(spec);
  if (!options.html.empty()) {
    check_page_is_no_trace(options);
    check_page_path(options.html);
  }

  Report report{.capacity = options.capacity,
                .passes = options.passes,
                .default_chains = options.chains.empty()};
  for (const std::string& path : options.files) {
    report.files.push_back(replay_file(path, report.files.empty(), specs, options));
  }
  summarize(report);
  options.json ? print_json(report) : print_text(report, options.brief);
  if (!options.html.empty()) write_page(report, options.html);

  const bool all_fit = std::all_of(report.overall.begin(), report.overall.end(),
                                   [&](const ChainResult& chain) { return report.fits(chain); });
  return all_fit ? kExitSuccess : kExitAllocationFailed;
}

}  // namespace

int run_replay(const ReplayOptions& options) {
  // A page that passes `ulimit -f` is then a failed write, which is reported and removed.
  std::signal(SIGXFSZ, SIG_IGN);
  try {
    return replay(options);
  } catch (const std::bad_alloc&) {
    blame_this_machine("it ran out of memory; try a shorter trace");
  } catch (const Error& error) {
    if (error.status() == LAMINA_OUT_OF_HOST_MEMORY) blame_this_machine(error.what());
    throw;
  }
}

}  // namespace lamina::cli
