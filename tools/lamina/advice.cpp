// What to do about a job that ran out. Only a chain that a replay has shown to fit is named.
#include <fmt/core.h>

#include <cctype>
#include <climits>

#include "report.hpp"

namespace lamina::cli {
namespace {

// File names come from the trace, and the user will paste the command into a shell.
std::string shell_word(std::string_view text) {
  const auto is_plain = [](char letter) {
    return std::isalnum(static_cast<unsigned char>(letter)) != 0 ||
           std::string_view("+,-./:=_").find(letter) != std::string_view::npos;
  };
  if (std::all_of(text.begin(), text.end(), is_plain)) return std::string(text);
  std::string word = "'";
  for (const char letter : traces::printable(text, PATH_MAX)) {
    letter == '\'' ? word += "'\\''" : word += letter;
  }
  return word + "'";
}

// The chain for a real run of `spec`, which was replayed on `host`. Empty if that is the default.
std::string chain_on_the_card(std::string spec, bool is_python) {
  constexpr std::string_view kHost = "host";
  constexpr std::string_view kArena = "host+arena";
  if (spec == kArena) return "";
  // The frameworks' default has these too, and they change nothing in a replay.
  if (is_python && spec.starts_with(kArena) && spec.find("overlap") == std::string::npos) {
    std::string rest = spec.substr(kArena.size());
    if (rest.starts_with(':')) rest[0] = ',';
    return "auto+limit+arena:overlap=true" + rest;
  }
  return spec.starts_with(kHost) ? spec.replace(0, kHost.size(), "auto") : spec;
}

std::string run_command(const Answer& answer, const std::string& spec) {
  const std::string chain = chain_on_the_card(spec, !answer.script.empty());
  return fmt::format("lamina run {}{}", chain.empty() ? "" : "--chain " + shell_word(chain) + " ",
                     answer.script.empty() ? "PROGRAM" : shell_word(answer.script));
}

std::vector<Advice> advise_on_cause(const Answer& answer) {
  switch (answer.cause) {
    case Cause::kTooLarge:
      return {
          {"Ask for less at once: a smaller batch, gradient checkpointing or a narrower type."}};
    case Cause::kGrowth:
      if (answer.kept_scalar_line.empty()) {
        return {
            {fmt::format("Find what keeps the memory of {} from step to step, such as a list "
                         "or a cache. Free it, or move it to the host.",
                         answer.growing_line)}};
      }
      return {
          {fmt::format("Each step's scalar from {} is kept. If that is a loss, it keeps its "
                       "whole graph: store .item() or .detach() of it instead.",
                       answer.kept_scalar_line)}};
    case Cause::kGraphPools:
      if (answer.shortage.in_capture) {
        return {{"Give idle memory back before the capture, as torch.cuda.empty_cache() does."}};
      }
      return {
          {"Let the graphs share one pool (pool= of torch.cuda.graph), and delete those that "
           "are no longer replayed."}};
    case Cause::kOtherStreams:
      return {{"Allocate on fewer streams, since each keeps what it has freed for itself."}};
    case Cause::kFragmentation:
      return {{"Use fewer different sizes, and make long-lived tensors before the first step."}};
    case Cause::kOtherProcess:
      return {
          {"Stop the other process, or choose another card. This lists the processes (on AMD, "
           "amd-smi process):",
           "nvidia-smi"}};
    case Cause::kOtherLibrary:
      return {{"Cap the other library's pool. JAX and TensorFlow take most of a card at once."}};
    case Cause::kAllocatorLimit:
      break;
  }
  return {{"Look for a cap among the allocator's options."}};
}

}  // namespace

void advise(const Report& report, FileReport& file) {
  Answer& answer = *file.answer;
  const std::string room = format_size(report.capacity.value_or(answer.shortage.room()));
  std::vector<Advice>& advice = answer.advice = advise_on_cause(answer);
  if (report.recommended) {
    const std::string& spec = report.overall[*report.recommended].spec;
    const Advice chain{
        fmt::format("In a replay, {} serves the refused request within {}:", spec, room),
        run_command(answer, spec)};
    advice.insert(answer.another_chain_may_help() ? advice.begin() : advice.end(), chain);
  }
  if (const std::optional<ChainResult>& spilling = file.spilling) {
    advice.push_back({fmt::format("Or let host memory stand in, which is slower. In a replay, the "
                                  "refused request is then served with {} spilled:",
                                  format_size(spilling->peak_spilled)),
                      run_command(answer, spilling->spec)});
  }
  const std::string ask_again = fmt::format(
      "lamina replay {}{} --card SIZE", shell_word(file.path),
      file.trace.device.value_or(0) != 0 ? fmt::format(" --device {}", *file.trace.device) : "");
  if (!answer.knows_room) {
    advice.push_back(
        {"The file does not say what the job was allowed, as by a memory fraction. "
         "For a surer answer, name that:",
         ask_again});
  } else if (answer.cause == Cause::kTooLarge && !answer.shortage.card && !answer.shortage.limit) {
    advice.push_back(
        {fmt::format("The file does not say how large the card is. If it has much more "
                     "than {}, another process held the rest:",
                     format_size(answer.shortage.room())),
         ask_again});
  }
}

}  // namespace lamina::cli
