#include <fmt/format.h>

#include <CLI/CLI.hpp>

#include "benchmarks.hpp"

int main(int argc, char** argv) {
  using namespace lamina::bench;
  std::vector<std::string> paths;
  std::vector<std::string> only;
  std::string chain = "auto+arena";
  double headroom = 0;

  CLI::App app("Measures Lamina on device 0, beside the peers that this machine has.");
  app.require_subcommand(1);
  CLI::App* peers = app.add_subcommand("peers", "Waste and time on traces, beside the peers");
  CLI::App* threads = app.add_subcommand("threads", "Eight threads on eight streams, likewise");
  CLI::App* patterns = app.add_subcommand("patterns", "Hard patterns, and the traces rescaled");
  CLI::App* busy = app.add_subcommand("busy", "How often the host waits while the device works");
  CLI::App* scale = app.add_subcommand("scale", "Time and bookkeeping with a million live blocks");
  CLI::App* slow_paths =
      app.add_subcommand("slow-paths", "Time at 800 GiB, and among 3,000 streams");
  for (CLI::App* command : {peers, patterns, busy}) {
    command->add_option("TRACE", paths, "Any trace that `lamina replay` reads")
        ->required(command != patterns);
  }
  for (CLI::App* command : {peers, threads}) {
    command->add_option("--only", only,
                        "vendor-malloc, vendor-pool, torch, torch-expandable, or Lamina's layers");
  }
  for (CLI::App* command : {patterns, busy, scale, slow_paths}) {
    command->add_option("--chain", chain, "The chain to measure")->capture_default_str();
  }
  peers->add_option("--headroom", headroom, "Leave only this multiple of the peak live bytes free")
      ->check(CLI::Range(1.0, 100.0));

  try {
    app.parse(argc, argv);
    std::vector<Workload> traces;
    traces.reserve(paths.size());
    for (const std::string& path : paths) traces.push_back(recorded(path));
    if (*peers) compare_on_traces(traces, only, headroom);
    if (*threads) compare_under_threads(only);
    if (*patterns) run_patterns(traces, chain);
    if (*busy) run_while_busy(traces, chain);
    if (*scale) run_at_scale(chain);
    if (*slow_paths) run_slow_paths(chain);
    return 0;
  } catch (const CLI::ParseError& error) {
    return app.exit(error) == 0 ? 0 : 2;
  } catch (const lamina::traces::BadTrace& error) {
    fmt::print(stderr, "lamina-bench: {}\n", error.what());
    return 2;
  } catch (const std::exception& error) {
    fmt::print(stderr, "lamina-bench: {}\n", error.what());
    return 1;
  }
}
