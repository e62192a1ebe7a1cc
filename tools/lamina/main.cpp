// The `lamina` command: its options and its exit status.
#include <charconv>
#include <cstdio>
#include <cstring>
#include <lamina/host.hpp>

#include "commands.hpp"
#include "run/options.hpp"
#include "run/run.hpp"
#include "units.hpp"

namespace lamina::cli {
namespace {

constexpr const char* kFooter =
    R"(A chain is DRIVER[:options]+LAYER[:options]+..., innermost first, such as
hip+mempool+caching or cuda:device=1+limit:20gib+arena. `lamina info` lists the
plugins and their options.

Environment:
  LAMINA_CHAIN           the chain of lamina_malloc and of `lamina info`
  LAMINA_PLUGIN_PATH     folders with more plugins
  LAMINA_HIP_LIBRARY     the HIP runtime to open
  LAMINA_VULKAN_LIBRARY  the Vulkan loader to open

Exit status: 0 for success; 1 if an allocation failed or a chain did not fit;
2 for a bad call, bad input or a chain that cannot be made. `lamina run` exits
with its program's status.)";

constexpr const char* kReplayFooter = R"(
A TRACE is an RMM log, a PyTorch memory snapshot (pickle or JSON) or a MiniMalloc table, plain or
gzipped. - is standard input.

Examples:
  lamina replay snapshot.pickle --html memory.html
  lamina replay rmm.csv.gz --capacity 24gib
  lamina replay rank*.pickle --chain host+arena --min-capacity
)";

template <class Target>
Option number(std::string name, Target& target, uint32_t least, std::string help) {
  return {std::move(name), "N", std::move(help), [&target, least](const std::string& text) {
            uint32_t value = 0;
            const auto [stop, error] =
                std::from_chars(text.data(), text.data() + text.size(), value);
            if (error != std::errc() || *stop != '\0' || value < least) {
              throw Error(LAMINA_INVALID_ARGUMENT, "'", text, "' is no whole number from ", least);
            }
            target = value;
          }};
}

Option size(const std::string& name, std::optional<uint64_t>& target, std::string help) {
  return {name, "SIZE", std::move(help), [&target, name](const std::string& text) {
            check(api().parse_size(text.c_str(), &target.emplace()));
            warn_of_missing_unit(name + " ", text);
          }};
}

auto into(std::string& target) {
  return [&target](const std::string& text) { target = text; };
}

auto into(std::vector<std::string>& target) {
  return [&target](const std::string& text) { target.push_back(text); };
}

Option layers(std::vector<std::string>& target) {
  return {"--device_allocator", "LAYER",
          "A layer to stack on the chain, as in IREE. Repeat it, innermost first", into(target)};
}

Subcommand describe_info(InfoOptions& options) {
  return {.usage = "lamina info [OPTION...]",
          .summary = "List plugins and devices, and describe a chain and its heaps",
          .options = {{"--chain", "SPEC", "The chain. Default: LAMINA_CHAIN, or auto+arena",
                       into(options.chain)},
                      layers(options.layers),
                      flag("--json", options.json, "Print JSON")}};
}

Subcommand describe_replay(ReplayOptions& options) {
  return {
      .usage = "lamina replay [OPTION...] TRACE...",
      .summary = "Run recorded allocations through chains, and compare them",
      .options =
          {
              {"--chain", "SPEC", "A chain to compare. Repeat it. Default: a set that needs no GPU",
               into(options.chains)},
              layers(options.layers),
              flag("--json", options.json, "Print JSON"),
              size("--capacity", options.capacity,
                   "Ask whether the job fits this much memory, such as 24gib"),
              size("--card", options.card,
                   "The size of the card that the job ran out on, or its cap. PyTorch's snapshots "
                   "lack it"),
              flag("--brief", options.brief, "Print only the answer, without the table of chains"),
              flag("--min-capacity", options.find_capacity,
                   "Find the least memory that each chain needs"),
              number("--device", options.device, 0,
                     "The device to read from a snapshot that has several"),
              number("--passes", options.passes, 1,
                     "Replay N times on each chain and time the last pass, when it is warm. "
                     "Default: 1"),
              {"--html", "FILE", "Also write a self-contained page with charts",
               into(options.html)},
              number("--at", options.map_moment, 0,
                     "Open the page's address map after event N. Default: the peak"),
          },
      .footer = kReplayFooter};
}

std::string overview(bool with_options) {
  run::Options for_run;
  InfoOptions for_info;
  ReplayOptions for_replay;
  std::string text =
      "Lamina, a GPU memory runtime whose allocators are plugins.\n"
      "usage: lamina (SUBCOMMAND | --help | --help-all | --version)\n\n";
  for (const Subcommand& each :
       {run::describe_command(for_run), describe_info(for_info), describe_replay(for_replay)}) {
    text += with_options ? each.help() + "\n" : concat(each.usage, "\n    ", each.summary, "\n\n");
  }
  return concat(text, kFooter, "\n");
}

int start_info(int count, char** arguments) {
  InfoOptions options;
  std::vector<std::string> operands;
  const Subcommand command = describe_info(options);
  if (!command.parse(count, arguments, operands)) return kExitSuccess;
  if (!operands.empty()) command.refuse(concat("'", operands.front(), "' was not expected"));
  return run_info(options);
}

int start_replay(int count, char** arguments) {
  ReplayOptions options;
  const Subcommand command = describe_replay(options);
  if (!command.parse(count, arguments, options.files)) return kExitSuccess;
  if (options.files.empty()) command.refuse("name a TRACE");
  if (options.brief && options.json) command.refuse("--brief excludes --json");
  if (options.map_moment && options.html.empty()) command.refuse("--at needs --html");
  return run_replay(options);
}

int start(int count, char** arguments) {
  const std::string name = count > 0 ? arguments[0] : "";
  if (name == "run") return run::main(count, arguments);
  if (name == "info") return start_info(count, arguments);
  if (name == "replay") return start_replay(count, arguments);
  if (name == "--version") {
    std::printf("lamina %s\n", api().version);
  } else if (name == "-h" || name == "--help" || name == "--help-all") {
    std::fputs(overview(name == "--help-all").c_str(), stdout);
  } else {
    if (count > 0) std::fprintf(stderr, "lamina: there is no subcommand '%s'\n", name.c_str());
    std::fputs(overview(false).c_str(), stderr);
    return kExitBadInput;
  }
  return kExitSuccess;
}

int dispatch(int argc, char** argv) {
  const int status = start(argc - 1, argv + 1);
  if (std::fflush(stdout) != 0) {
    throw Error(LAMINA_INTERNAL, "cannot write the output: ", std::strerror(errno));
  }
  return status;
}

}  // namespace
}  // namespace lamina::cli

int main(int argc, char** argv) {
  try {
    return lamina::cli::dispatch(argc, argv);
  } catch (const std::bad_alloc&) {
    std::fputs("lamina: this machine ran out of memory; try a shorter trace\n", stderr);
  } catch (const std::exception& error) {
    std::fprintf(stderr, "lamina: %s\n", error.what());
  }
  return lamina::cli::kExitBadInput;
}
