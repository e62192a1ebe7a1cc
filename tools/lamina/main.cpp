// The `lamina` command: its options and its exit status.
#include <CLI/CLI.hpp>
#include <algorithm>
#include <charconv>
#include <cstdio>
#include <cstring>
#include <lamina/host.hpp>
#include <span>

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

constexpr const char* kRunUsage =
    "usage: lamina run [OPTION...] (PROGRAM | -m MODULE) [ARGUMENT...]\n";

constexpr const char* kRunFooter =
    R"(PyTorch, CuPy, Numba and RMM get Lamina as their allocator, in every process of the job.
The options end at the program, and the exit status is the program's.)";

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

// The program is no option of CLI11's, so its own usage line would leave that out.
struct RunFormatter : CLI::Formatter {
  std::string make_usage(const CLI::App* /*run*/, std::string /*name*/) const override {
    return kRunUsage;
  }
};

CLI::App_p make_run(run::Options& options) {
  auto run = std::make_shared<CLI::App>("Run any program on Lamina", "run");
  run->prefix_command()->footer(kRunFooter)->formatter(std::make_shared<RunFormatter>());
  run->option_defaults()->take_last();
  run->add_option("--chain", options.chain, "The chain. Default: LAMINA_CHAIN, or else the arena")
      ->type_name("SPEC")
      ->check([](const std::string& spec) {
        const bool is_blank = spec.find_first_not_of(" \t\n") == std::string::npos;
        return is_blank ? "it is empty; write a spec such as auto+arena" : "";
      });
  run->add_flag("--intercept", options.intercept,
                "Also serve the allocation calls of HIP and CUDA, as JAX needs. Implied for a "
                "program that is not Python, and by the next two");
  run->add_option("--pass-through", options.pass_through,
                  "Leave plain allocations of this size or more to the vendor")
      ->type_name("SIZE")
      ->check([](const std::string& size) {
        uint64_t bytes = 0;
        return api().parse_size(size.c_str(), &bytes) == LAMINA_OK ? "" : api().last_error();
      });
  run->add_flag("--defer-frees", options.defer_frees,
                "Let a plain free return without waiting for the device");
  run->add_flag("--explain", options.explain,
                "Keep a history with call stacks, and write a report when memory runs out");
  run->add_flag("--fail-on-findings", options.fail_on_findings,
                "Exit 1 if the debug layer finds anything. Adds it to a chain that lacks it");
  run->add_option("--python", options.python,
                  "The interpreter for scripts and modules. Default: the one that has the lamina "
                  "package, or else python3")
      ->type_name("PROGRAM")
      ->check(kNotEmpty);
  run->add_option("-m", "As in `python -m`")->type_name("MODULE");
  return run;
}

// CLI11 leaves all from the first word that is no option unread. -m ends the options too, so CLI11
// is not shown it.
void parse_run(CLI::App& run, std::span<char*> words, run::Options& options) {
  const auto module =
      std::ranges::find_if(words, [](std::string_view word) { return word.starts_with("-m"); });
  run.parse(static_cast<int>(module - words.begin()), words.data());
  std::vector<std::string>& command = options.command = run.remaining();
  options.is_module = command.empty() && module != words.end();
  if (!command.empty() && command.front() == "--") {
    command.erase(command.begin());
  } else if (!command.empty() && command.front().starts_with('-') && command.front() != "-") {
    throw CLI::ValidationError("there is no option " + command.front());
  }
  command.insert(command.end(), module, words.end());
  if (command.empty() || command == std::vector<std::string>{"-m"}) {
    throw CLI::ValidationError("name a program, or a module after -m");
  }
}

// It is parsed apart from the other commands, whose names may also be a program's.
int dispatch_run(std::span<char*> words) {
  run::Options options;
  const CLI::App_p run = make_run(options);
  try {
    parse_run(*run, words, options);
  } catch (const CLI::CallForHelp&) {
    std::fputs(run->help().c_str(), stdout);
    return kExitSuccess;
  } catch (const CLI::ParseError& error) {
    std::fprintf(stderr, "%slamina: %s\n", kRunUsage, error.what());
    return kExitBadInput;
  }
  warn_of_missing_units(options.chain);
  return run::run_program(options);
}

int dispatch(int argc, char** argv) {
  if (argc > 1 && std::strcmp(argv[1], "run") == 0) return dispatch_run({argv + 1, argv + argc});
  CLI::App app("Lamina, a GPU memory runtime whose allocators are plugins.", "lamina");
  app.set_version_flag("--version", concat("lamina ", api().version));
  app.set_help_all_flag("--help-all", "Print the options of every subcommand and exit");
  app.require_subcommand(0, 1);
  InfoOptions info_options;
  ReplayOptions replay_options;
  run::Options only_for_the_help;
  app.add_subcommand(make_run(only_for_the_help));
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
