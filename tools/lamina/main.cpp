// The `lamina` command: its options and its exit status.
#include <CLI/CLI.hpp>
#include <charconv>
#include <cstdio>
#include <cstring>
#include <lamina/host.hpp>

#include "commands.hpp"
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

constexpr const char* kReplayFooter = R"(Examples:
  lamina replay snapshot.pickle --html memory.html
  lamina replay rmm.csv.gz --capacity 24gib
  lamina replay rank*.pickle --chain host+arena --min-capacity)";

const CLI::Validator kNotEmpty(
    [](const std::string& text) { return text.empty() ? "it is empty" : ""; }, "");

// CLI11 would wrap "-1" around and read "010" as octal.
template <class Target>
CLI::Option* add_number(CLI::App& command, const std::string& name, Target& target, uint32_t least,
                        const std::string& help) {
  const auto read = [&target, name, least](const std::string& text) {
    uint32_t number = 0;
    const auto [stop, error] = std::from_chars(text.data(), text.data() + text.size(), number);
    if (error != std::errc() || *stop != '\0' || number < least) {
      throw CLI::ValidationError(name, concat("'", text, "' is no whole number from ", least));
    }
    target = number;
  };
  return command.add_option_function<std::string>(name, read, help)->type_name("N");
}

void add_size(CLI::App& command, const std::string& name, std::optional<uint64_t>& target,
              const std::string& help) {
  const auto read = [&target, name](const std::string& text) {
    if (api().parse_size(text.c_str(), &target.emplace()) != LAMINA_OK) {
      throw CLI::ValidationError(name, api().last_error());
    }
    warn_of_missing_unit(name + " ", text);
  };
  command.add_option_function<std::string>(name, read, help)->type_name("SIZE");
}

void add_shared_options(CLI::App& command, std::vector<std::string>& layers, bool& json) {
  command
      .add_option("--device_allocator", layers,
                  "A layer to stack on the chain, as in IREE. Repeat it, innermost first")
      ->type_name("LAYER")
      ->check(kNotEmpty)
      ->allow_extra_args(false);
  command.add_flag("--json", json, "Print JSON");
}

CLI::App* add_info(CLI::App& app, InfoOptions& options) {
  CLI::App* info =
      app.add_subcommand("info", "List plugins and devices, and describe a chain and its heaps");
  info->add_option("--chain", options.chain, "The chain. Default: LAMINA_CHAIN, or auto+arena")
      ->type_name("SPEC")
      ->check(kNotEmpty);
  add_shared_options(*info, options.layers, options.json);
  return info;
}

void add_replay(CLI::App& app, ReplayOptions& options) {
  CLI::App* replay =
      app.add_subcommand("replay", "Run recorded allocations through chains, and compare them");
  replay->footer(kReplayFooter);
  replay
      ->add_option(
          "TRACE", options.files,
          "RMM logs, PyTorch memory snapshots (pickle or JSON) or MiniMalloc tables, plain "
          "or gzipped. - is standard input")
      ->type_name("")
      ->required();
  replay
      ->add_option("--chain", options.chains,
                   "A chain to compare. Repeat it. Default: a set that needs no GPU")
      ->type_name("SPEC")
      ->check(kNotEmpty)
      ->allow_extra_args(false);
  add_shared_options(*replay, options.layers, options.json);
  add_size(*replay, "--capacity", options.capacity,
           "Ask whether the job fits this much memory, such as 24gib");
  add_size(*replay, "--card", options.card,
           "The size of the card that the job ran out on, or its cap. PyTorch's snapshots lack it");
  replay->add_flag("--brief", options.brief, "Print only the answer, without the table of chains")
      ->excludes("--json");
  replay->add_flag("--min-capacity", options.find_capacity,
                   "Find the least memory that each chain needs");
  add_number(*replay, "--device", options.device, 0,
             "The device to read from a snapshot that has several");
  add_number(*replay, "--passes", options.passes, 1,
             "Replay N times on each chain and time the last pass, when it is warm. Default: 1");
  CLI::Option* html =
      replay->add_option("--html", options.html, "Also write a self-contained page with charts")
          ->type_name("FILE")
          ->check(kNotEmpty);
  add_number(*replay, "--at", options.map_moment, 0,
             "Open the page's address map after event N. Default: the peak")
      ->needs(html);
}

int dispatch(int argc, char** argv) {
  if (argc > 1 && std::strcmp(argv[1], "run") == 0) return run::main(argc - 1, argv + 1);
  CLI::App app("Lamina, a GPU memory runtime whose allocators are plugins.", "lamina");
  app.set_version_flag("--version", concat("lamina ", api().version));
  app.set_help_all_flag("--help-all", "Print the options of every subcommand and exit");
  app.require_subcommand(0, 1);
  InfoOptions info_options;
  ReplayOptions replay_options;
  app.add_subcommand("run", run::kSummary);  // for the help: it reads its own options
  const CLI::App* info = add_info(app, info_options);
  add_replay(app, replay_options);
  app.footer(kFooter);
  try {
    app.parse(argc, argv);
  } catch (const CLI::ParseError& error) {
    return app.exit(error) == 0 ? kExitSuccess : kExitBadInput;
  }
  if (!info->parsed() && !app.got_subcommand("replay")) {
    std::fputs(app.help().c_str(), stderr);
    return kExitBadInput;
  }
  const int status = info->parsed() ? run_info(info_options) : run_replay(replay_options);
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
