// lamina-cts: checks the chain that it is given against the rules of lamina.h.
#include <getopt.h>
#include <gtest/gtest.h>

#include <algorithm>
#include <array>
#include <iostream>
#include <lamina_test/arguments.hpp>
#include <map>

#include "conformance.hpp"
#include "partner.hpp"

namespace lamina::cts {
namespace {

constexpr int kBadCall = 2;

constexpr const char* kUsage =
    R"(Usage: lamina-cts --chain SPEC [--device_allocator=LAYER]... [--patience=MS] [--exclusive]
                  [--gtest_...]

Checks a chain, such as hip+arena or host+./my-layer.so, against the rules of lamina.h.

  --chain SPEC              the driver and its layers, innermost first
  --device_allocator=LAYER  a layer to stack on SPEC, or on "auto" without one; may repeat
  --patience=MS             how long a call may take behind a stalled stream (default 10000)
  --exclusive               nothing else uses the GPU: compare held bytes with its free count

Exit status: 0 if no case failed, 1 if one did, 2 for a bad call or a chain that cannot be made.
)";

// Says, after each failed case, what its rule asks.
class RuleCitation : public testing::EmptyTestEventListener {
  void OnTestEnd(const testing::TestInfo& test) override {
    static const std::map<std::string_view, std::string_view> kRules = {
        {"R1", "sizes and reserved words are honoured, and a library frees what it made"},
        {"R2", "capabilities are found by id, and layers forward the ids that they do not know"},
        {"R3", "every layer works over every allocator"},
        {"R4", "all memory comes through allocate, and serves only requests that it fits"},
        {"R5", "memory goes back exactly as it came, and spans stay true"},
        {"R6", "memory is used and reused in stream order, without blocking the host"},
        {"R7", "during capture nothing queries the device, waits for it or frees to it"},
        {"R8", "running out is a plain result that leaves nothing behind"},
        {"R9", "anything may be released in any order, from any thread"},
        {"R10", "exported memory is an object of its own, and descriptors stay the caller's"},
    };
    if (!test.result()->Failed()) return;
    const std::string_view suite = test.test_suite_name();
    const std::string_view rule = suite.substr(0, suite.find_first_not_of("0123456789", 1));
    std::cout << "             " << rule << " in lamina.h: " << kRules.at(rule) << std::endl;
  }
};

// Returns the specs to stack, innermost first.
std::vector<const char*> read_arguments(int argc, char** argv) {
  constexpr std::array kFlags = {option{"chain", required_argument, nullptr, 'c'},
                                 option{"device_allocator", required_argument, nullptr, 'a'},
                                 option{"patience", required_argument, nullptr, 'p'},
                                 option{"exclusive", no_argument, nullptr, 'e'}, option{}};
  std::vector<const char*> specs = {nullptr};
  for (int flag = 0; (flag = getopt_long(argc, argv, "", kFlags.data(), nullptr)) != -1;) {
    if (flag == 'c') {
      if (specs[0] != nullptr) throw Error(LAMINA_INVALID_ARGUMENT, "give --chain only once");
      specs[0] = optarg;
    } else if (flag == 'a') {
      specs.push_back(optarg);
    } else if (flag == 'p') {
      subject().patience =
          std::chrono::milliseconds(test::read_count("--patience", optarg, 600'000));
    } else if (flag == 'e') {
      subject().exclusive = true;
    } else {
      throw Error(LAMINA_INVALID_ARGUMENT, "see --help for the options");
    }
  }
  if (optind < argc) {
    throw Error(LAMINA_INVALID_ARGUMENT, "unexpected '", argv[optind], "'; write --chain SPEC");
  }
  if (specs[0] != nullptr) return specs;
  if (specs.size() == 1) throw Error(LAMINA_INVALID_ARGUMENT, "no chain to test\n\n", kUsage);
  specs[0] = "auto";
  return specs;
}

// Makes the chain once, to learn its links. Returns its driver.
Chain learn_subject(const std::vector<const char*>& specs) {
  lamina_chain_t* made = nullptr;
  check(api().chain_create_list(specs.data(), static_cast<uint32_t>(specs.size()), nullptr, &made));
  Chain link(made);
  subject().spec = link.info().spec;
  while (Chain upstream = link.upstream()) {
    const std::string spec = link.info().spec;
    const size_t start = std::string_view(upstream.info().spec).size() + 1;
    subject().layers.insert(subject().layers.begin(), spec.substr(start));
    link = std::move(upstream);
  }
  subject().driver = link.info().spec;
  return link;
}

int run(int argc, char** argv) {
  if (argc == 3 && std::string_view(argv[1]) == Partner::kFlag) return Partner::serve(argv[2]);
  const bool wants_help = std::any_of(argv + 1, argv + argc, [](std::string_view argument) {
    return argument == "--help" || argument == "-h";
  });
  if (wants_help) std::cout << kUsage << std::endl;
  testing::InitGoogleTest(&argc, argv);
  if (wants_help) return 0;
  if (GTEST_FLAG_GET(list_tests)) return RUN_ALL_TESTS();

  // Kept for the whole run, so that the vendor's runtime does not restart for each case.
  Chain driver;
  try {
    driver = learn_subject(read_arguments(argc, argv));
    Probe::register_plugin();
  } catch (const Error& error) {
    std::cerr << "lamina-cts: " << error.what() << '\n';
    return kBadCall;
  }

  std::cout << "Lamina " << api().version << ", chain " << subject().spec << std::endl;
  testing::TestEventListeners& listeners = testing::UnitTest::GetInstance()->listeners();
  listeners.Append(new RuleCitation);
  const int status = RUN_ALL_TESTS();
  if (testing::UnitTest::GetInstance()->test_to_run_count() > 0) return status;
  std::cerr << "lamina-cts: no case matches the filter; --gtest_list_tests names them\n";
  return kBadCall;
}

}  // namespace
}  // namespace lamina::cts

int main(int argc, char** argv) { return lamina::cts::run(argc, argv); }
