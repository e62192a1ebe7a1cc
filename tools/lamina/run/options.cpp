#include "options.hpp"

#include <lamina/host.hpp>

#include "../units.hpp"

namespace lamina::run {

cli::Subcommand describe_command(Options& options) {
  const auto read_chain = [&options](const std::string& spec) {
    options.chain = spec;
    cli::warn_of_missing_units(spec);
  };
  const auto read_pass_through = [&options](const std::string& size) {
    uint64_t bytes = 0;
    check(api().parse_size(size.c_str(), &bytes));
    options.pass_through = size;
  };
  const auto read_module = [&options](const std::string& name) {
    options.is_module = true;
    options.command.push_back(name);
  };
  return {
      .usage = "lamina run [OPTION...] (PROGRAM | -m MODULE) [ARGUMENT...]",
      .summary = "Run any program on Lamina",
      .options =
          {
              {"--chain", "SPEC", "The chain. Default: LAMINA_CHAIN, or else the arena",
               read_chain},
              cli::flag(
                  "--intercept", options.intercept,
                  "Also serve the allocation calls of HIP and CUDA, as JAX needs. Implied for "
                  "a program that is not Python, and by the next two"),
              {"--pass-through", "SIZE",
               "Leave plain allocations of this size or more to the vendor", read_pass_through},
              cli::flag("--defer-frees", options.defer_frees,
                        "Let a plain free return without waiting for the device"),
              cli::flag("--explain", options.explain,
                        "Keep a history with call stacks, and write a report when memory runs out"),
              cli::flag("--fail-on-findings", options.fail_on_findings,
                        "Exit 1 if the debug layer finds anything. Adds that layer if need be"),
              {"--python", "PROGRAM",
               "The interpreter for scripts and modules. Default: the package's, or else python3",
               [&options](const std::string& name) { options.python = name; }},
              {"-m", "MODULE", "As in `python -m`", read_module},
          },
      .footer =
          "\nPyTorch, CuPy, Numba and RMM get Lamina in every process of the job. The exit "
          "status is the program's.\n",
      .takes_a_command = true};
}

}  // namespace lamina::run
