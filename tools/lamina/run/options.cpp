#include "options.hpp"

#include <getopt.h>

#include <array>
#include <lamina/host.hpp>

#include "../units.hpp"

namespace lamina::run {

const char* const kUsage = "usage: lamina run [OPTION...] (PROGRAM | -m MODULE) [ARGUMENT...]\n";

const char* const kHelp = R"(
Runs a program on Lamina, and exits with its status. PyTorch, CuPy, Numba and RMM
get Lamina as their allocator, in every process of the job.

Options:
  --chain SPEC         The chain. Default: LAMINA_CHAIN, or else the arena
  --intercept          Also serve the allocation calls of HIP and CUDA, as JAX needs.
                       Implied for a program that is not Python, and by the next two
  --pass-through SIZE  Leave plain allocations of this size or more to the vendor
  --defer-frees        Let a plain free return without waiting for the device
  --explain            Keep a history with call stacks, and write a report when
                       memory runs out
  --fail-on-findings   Exit 1 if the debug layer finds anything. Adds that layer to a
                       chain that lacks it
  --python PROGRAM     The interpreter for scripts and modules. Default: the one that
                       has the lamina package, or else python3
  -m MODULE            As in `python -m`
  -h, --help           Print this help and exit
)";

namespace {

enum Flag : int {
  kChain = 256,
  kIntercept,
  kPassThrough,
  kDeferFrees,
  kExplain,
  kFailOnFindings,
  kPython
};

constexpr std::array<option, 9> kLongOptions{{
    {"chain", required_argument, nullptr, kChain},
    {"intercept", no_argument, nullptr, kIntercept},
    {"pass-through", required_argument, nullptr, kPassThrough},
    {"defer-frees", no_argument, nullptr, kDeferFrees},
    {"explain", no_argument, nullptr, kExplain},
    {"fail-on-findings", no_argument, nullptr, kFailOnFindings},
    {"python", required_argument, nullptr, kPython},
    {"help", no_argument, nullptr, 'h'},
    {},
}};

std::string non_blank(const std::string& value, const char* complaint) {
  if (value.find_first_not_of(" \t\n") != std::string::npos) return value;
  throw Error(LAMINA_INVALID_ARGUMENT, complaint);
}

// Returns false once the options have ended.
bool read_option(int count, char** arguments, Options& options) {
  const char* const word = optind < count ? arguments[optind] : "";
  switch (getopt_long(count, arguments, "+:hm:", kLongOptions.data(), nullptr)) {
    case kChain:
      options.chain = non_blank(optarg, "--chain is empty; write a spec such as auto+arena");
      cli::warn_of_missing_units(options.chain);
      return true;
    case kIntercept:
      options.intercept = true;
      return true;
    case kPassThrough:
      if (uint64_t bytes = 0; api().parse_size(optarg, &bytes) != LAMINA_OK) {
        throw Error(LAMINA_INVALID_ARGUMENT, "--pass-through: ", api().last_error());
      }
      options.pass_through = optarg;
      options.intercept = true;
      return true;
    case kDeferFrees:
      options.defer_frees = options.intercept = true;
      return true;
    case kExplain:
      options.explain = true;
      return true;
    case kFailOnFindings:
      options.fail_on_findings = true;
      return true;
    case kPython:
      options.python = non_blank(optarg, "--python is empty");
      return true;
    case 'h':
      options.help = true;
      return false;
    case 'm':
      options.is_module = true;
      options.command.emplace_back(optarg);
      return false;
    case ':':
      throw Error(LAMINA_INVALID_ARGUMENT, word, " needs a value");
    case '?':
      throw Error(LAMINA_INVALID_ARGUMENT, "there is no option ", word);
    default:
      return false;
  }
}

}  // namespace

Options parse_options(int count, char** arguments) {
  Options options;
  while (read_option(count, arguments, options)) {
  }
  options.command.insert(options.command.end(), arguments + optind, arguments + count);
  if (options.command.empty() && !options.help) {
    throw Error(LAMINA_INVALID_ARGUMENT, "name a program, or a module after -m");
  }
  return options;
}

}  // namespace lamina::run
