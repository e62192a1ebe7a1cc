// The findings of `lamina replay`, and the three forms that they are shown in.
#pragma once

#include <nlohmann/json_fwd.hpp>

#include "answer.hpp"
#include "profile.hpp"

namespace lamina::cli {

using Json = nlohmann::ordered_json;

struct FileReport {
  std::string path;
  Trace trace;  // without its events, which would not all fit in memory
  uint64_t event_count = 0;
  std::vector<StackShare> stacks_at_peak;
  std::vector<ChainResult> chains;  // the same specs for every file
  uint64_t needed_bytes = 0;
  std::optional<Answer> answer;         // if the job ran out, or no chain fits
  std::optional<ChainResult> spilling;  // set if it then fits with `spill`

  // For the page only.
  Observation observation;
  Moment opening_moment = 0;
  Profile profile;
};

struct Report {
  std::optional<uint64_t> capacity;
  uint32_t passes = 1;
  bool default_chains = false;
  std::vector<FileReport> files;
  // Each chain over all files: the worst footprint and waste, the summed counts, the mean time.
  std::vector<ChainResult> overall;
  uint64_t allocations = 0;
  uint64_t peak_live_bytes = 0;  // of the file with the most
  uint64_t needed_bytes = 0;     // likewise
  std::optional<uint64_t> peak_reserved;
  std::optional<size_t> recommended;

  bool fits(const ChainResult& chain) const { return chain.fits(capacity); }
};

// Fills in all that follows `files`.
void summarize(Report& report);
// Which chain to use, or why none is named.
std::string recommendation(const Report& report);
// Adds the advice to the file's answer. `report` has been summarized.
void advise(const Report& report, FileReport& file);
// Peak footprint over peak live bytes, less one.
std::optional<double> waste(uint64_t footprint, uint64_t live_bytes);

void print_text(const Report& report, bool only_the_answer);

Json file_to_json(const Report& report, const FileReport& file);
void print_json(const Report& report);

// Throws if this build cannot write a page, or if `path` cannot be written or is some other file.
void check_page_path(const std::string& path);
// What the page shows of one of `file_count` traces, so that all fit its size.
Observation plan_observation(const Trace& trace, Moment opening_moment, size_t file_count,
                             size_t chain_count);
void write_page(const Report& report, const std::string& path);

}  // namespace lamina::cli
