// Why a job ran out of memory, or would in the capacity that was asked about.
#pragma once

#include <lamina/verdict.hpp>

#include "measure.hpp"

namespace lamina::cli {

// The moment at which a job needs the most, whatever the allocator.
struct Demand {
  Moment moment = 0;  // just before the request
  uint32_t stack = 0;
  uint64_t request = 0;
  uint64_t live = 0;
  uint64_t idle_in_pools = 0;

  uint64_t bytes() const { return request + live + idle_in_pools; }
};

// Counts the request that killed the job, and what private pools keep.
Demand find_peak_demand(const Trace& trace);

// The live blocks of one line of the user's code, or without stacks, of one size.
struct LineShare {
  std::string line;
  uint64_t bytes = 0;
  uint64_t blocks = 0;
  uint64_t growing_steps = 0;  // 0 unless it grows
};

struct Advice {
  std::string text;
  std::string command;  // may be empty
};

struct Answer {
  Moment moment = 0;
  bool is_recorded = false;  // the job itself ran out there, and not a replay
  // If not, the room in `shortage` is only the most that the job was seen to get.
  bool knows_room = true;
  Shortage shortage;
  Cause cause = Cause::kTooLarge;
  std::string verdict;
  std::string request_line;
  std::vector<LineShare> holders;  // largest first
  std::string growing_line;        // of those that grow, the largest
  std::string kept_scalar_line;    // one that grows by a scalar a step, as a kept loss does
  std::string script;              // the user's program, if a stack names it
  std::vector<Advice> advice;

  // No chain helps a job that keeps growing, or that needs more than there is.
  bool another_chain_may_help() const { return cause != Cause::kGrowth && shortage.could_fit(); }
};

// `card` is the size of the card that the job ran on, or its cap.
Answer explain_death(const Trace& trace, const traces::RecordedFailure& fatal,
                     std::optional<uint64_t> card);
// For a trace that none of `chains` fits in `capacity`. Nothing if none was refused a request.
std::optional<Answer> explain_misfit(const Trace& trace, const Demand& peak,
                                     const std::vector<ChainResult>& chains, uint64_t capacity);

}  // namespace lamina::cli
