#include <lamina/plugin.hpp>
#include <lamina_test/counting_allocator.hpp>
#include <lamina_test/failure.hpp>

namespace lamina::test {
namespace {

// Shows the options that reach a plugin.
struct Echo {
  static inline std::vector<std::string> seen;

  explicit Echo(const lamina_create_info_t& info) {
    seen.clear();
    for (const lamina_option_t& option : std::span(info.options, info.option_count)) {
      seen.push_back(concat(option.key, " -> ", option.value != nullptr ? option.value : "NULL"));
    }
  }

  static void make_known() {
    static constexpr lamina_plugin_t kPlugin =
        describe<Echo>(LAMINA_PLUGIN_LAYER, "echo", "", {}, LAMINA_PLUGIN_ANY_KEYS);
    api().plugin_register(&kPlugin);
  }
};

TEST(Spec, QuotesHoldAnySeparator) {
  Echo::make_known();
  const Chain chain = Chain::create(R"( host + echo: file="a+b:c,d=e " , x=1;2|3=4, bare, )");
  EXPECT_THAT(Echo::seen,
              testing::ElementsAre("file -> a+b:c,d=e ", "x -> 1;2|3=4", "bare -> NULL"));

  Echo::seen.clear();
  Chain::create(chain.info().spec);
  EXPECT_EQ(Echo::seen.size(), 3U) << "a chain's own spec makes it again";
}

TEST(Spec, AListAndABaseStackInnermostFirst) {
  const std::array specs = {"host", "limit:1gib+caching", "arena"};
  lamina_chain_t* made = nullptr;
  ASSERT_EQ(api().chain_create_list(specs.data(), specs.size(), nullptr, &made), LAMINA_OK);
  const Chain chain = Chain(made).extend("arena:mode=slabs");
  EXPECT_STREQ(chain.info().spec, "host+limit:1gib+caching+arena+arena:mode=slabs");
  EXPECT_STREQ(chain.upstream().upstream().info().name, "caching");
  EXPECT_THAT(outcome(api().chain_create_list(nullptr, 0, nullptr, &made)), says("empty"));
}

TEST(Spec, FaultsNameTheCauseAndTheRemedy) {
  const std::tuple<std::string, const char*, const char*> cases[] = {
      {"", "is empty", "write DRIVER"},
      {"host+", "lacks a name", "write DRIVER"},
      {"host++arena", "lacks a name", "write DRIVER"},
      {":a=1", "lacks a name", "write DRIVER"},
      {"host+arena:mode=\"slabs", "unclosed quote", "write DRIVER"},
      {"host+arena:,mode=slabs", "empty option", "write DRIVER"},
      {"host+Arena", "no plugin is named 'Arena'", "one of: addressless"},
      {"host+lamina-mine.so", "a file needs a '/'", "as in ./lamina-mine.so"},
      {"arena", "'arena' is a layer", "write auto+arena"},
      {"host+host", "'host' is a driver", "named first"},
      {"host+arena:mood=slabs", "arena: option 'mood' is unknown", "mode=auto|pages|slabs"},
      {"host+arena:mode", "option 'mode' lacks a value", "mode=auto"},
      {"host+arena:mode=slabs,mode=pages", "given twice", "its options are"},
      {"host+arena:mode=big", "option 'mode' is 'big'", "one of 'auto' 'pages' 'slabs'"},
      {"host+arena:page=-1", "option 'page'", "negative"},
      {"host+ceiling:99999999tb", "too large", "write less"},
      {"host:speed=1", "host: option 'speed' is unknown", "device=INDEX"},
      {"host:device=1", "there is no device 1", "it has 1"},
      {"host:device=-1", "option 'device' is '-1'", "a whole number"},
      {"host+" + std::string(20'000, 'a'), "20005 characters", "the limit is"},
  };
  for (const auto& [spec, cause, remedy] : cases) {
    EXPECT_THAT(outcome_of_spec(spec), says(cause, remedy));
  }
  std::string deep = "host";
  for (int count = 0; count < 64; ++count) deep += "+ceiling";
  EXPECT_THAT(outcome_of_spec(deep), says("65 links", "the limit is 64"));
}

TEST(Spec, AChainThatFailsHalfWayLeavesNothing) {
  CountingAllocator bookkeeping;
  EXPECT_THROW(
      Chain::create("host+caching+arena+arena:page=3mib", {.host_allocator = bookkeeping.get()}),
      Error);
  EXPECT_GT(bookkeeping.calls(), 0U);
  EXPECT_EQ(bookkeeping.live_bytes(), 0U);
}

TEST(Spec, TheDeviceComesFromTheSpecOrElseTheOptions) {
  EXPECT_EQ(Chain::create("hip+arena", {.device = 1}).info().device, 1U);
  EXPECT_EQ(Chain::create("hip:device=0", {.device = 1}).info().device, 0U);
  EXPECT_STREQ(Chain::create("auto:device=1+arena").info().spec, "hip:device=1+arena");
}

TEST(Request, AnOversizeOrMalformedOneIsRefused) {
  const Chain chain = Chain::create("host+debug+arena");
  const auto attempt = [&](lamina_request_t request) {
    lamina_block_t block{};
    return outcome(api().block_allocate(chain.get(), &request, nullptr, &block));
  };
  EXPECT_THAT(attempt({.size = UINT64_MAX - 3}), says("out of range", "overflow when aligned"));
  EXPECT_THAT(attempt({.size = 1, .alignment = 48}), says("not a power of two"));
  EXPECT_THAT(attempt({.size = 1, .reserved0 = 1}), says("reserved words"));
  EXPECT_THAT(attempt({.size = 1, .memory_type = 0x1000}), says("no heap", "0x1000"));
  EXPECT_THAT(attempt({.size = LAMINA_MAX_SIZE}), says("out of memory", "largest block"));
}

TEST(ChainOptions, AForgottenSizeIsNotTakenForDefaults) {
  const lamina_chain_options_t options{.device = 1};
  lamina_chain_t* chain = nullptr;
  EXPECT_THAT(outcome(api().chain_create("hip", &options, &chain)), says("`struct_size`"));
}

}  // namespace
}  // namespace lamina::test
