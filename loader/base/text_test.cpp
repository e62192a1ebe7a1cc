#include <lamina_test/failure.hpp>

namespace lamina::test {
namespace {

TEST(Sizes, AreReadExactly) {
  const std::pair<const char*, uint64_t> cases[] = {
      {"0", 0},
      {"4096", 4096},
      {"12b", 12},
      {"3kb", 3000},
      {"3kib", 3072},
      {"010mib", 10 * kMiB},
      {"1GiB", kGiB},
      {"1.5GiB", 1536 * kMiB},
      {" 1.5 gib ", 1536 * kMiB},
      {"0.1kib", 102},
      {"6.44gib", 6914897346},
      {"0.99999999999999999999999999tib", 1024 * kGiB - 1},
      {"2tb", 2'000'000'000'000},
      {"0x1000", 4096},
      {"18446744073709551615", UINT64_MAX},
  };
  for (const auto& [text, expected] : cases) {
    uint64_t bytes = 1;
    EXPECT_EQ(outcome(api().parse_size(text, &bytes)), "ok") << text;
    EXPECT_EQ(bytes, expected) << text;
  }
}

TEST(Sizes, AreRefusedWithTheCause) {
  const std::pair<const char*, const char*> cases[] = {
      {"", "write a number"},       {"abc", "write a number"},
      {"-1", "negative"},           {"123fb", "'fb' is no unit"},
      {"8g", "'g' is no unit"},     {"1,5gib", "is no unit"},
      {"1e9", "is no unit"},        {"1.5", "a fraction needs a unit"},
      {"1.gib", "after the point"}, {"99999999tb", "too large"},
      {"16777216tib", "too large"}, {"18446744073709551616", "too large"},
  };
  for (const auto& [text, cause] : cases) {
    uint64_t bytes = 7;
    EXPECT_THAT(outcome(api().parse_size(text, &bytes)), says(cause, concat("'", text, "'")));
    EXPECT_EQ(bytes, 7U) << text;
  }
}

TEST(Sizes, ArePrintedInTheLargestUnit) {
  EXPECT_EQ(format_size(0), "0 B");
  EXPECT_EQ(format_size(1023), "1023 B");
  EXPECT_EQ(format_size(20 * kMiB), "20 MiB");
  EXPECT_EQ(format_size(kGiB - 1), "1.00 GiB");
  EXPECT_EQ(format_size(1536 * kMiB), "1.50 GiB");
  EXPECT_EQ(format_size(UINT64_MAX), "16777216.00 TiB");

  std::array<char, 4> cut{};
  EXPECT_EQ(api().format_size(20 * kMiB, cut.data(), cut.size()), 6U);
  EXPECT_STREQ(cut.data(), "20 ");
  EXPECT_EQ(api().format_size(20 * kMiB, nullptr, 0), 6U);
}

TEST(Flags, PrintCompositesFirstAndParseBack) {
  const std::tuple<uint32_t, uint32_t, const char*> cases[] = {
      {LAMINA_FLAGS_MEMORY, 0, "NONE"},
      {LAMINA_FLAGS_MEMORY, 0x10, "DEVICE_VISIBLE"},
      {LAMINA_FLAGS_MEMORY, 0x32, "DEVICE_LOCAL|HOST_VISIBLE"},
      {LAMINA_FLAGS_MEMORY, 0x110, "DEVICE_VISIBLE|0x100"},
      {LAMINA_FLAGS_USAGE, 0xC03, "TRANSFER|DISPATCH_STORAGE"},
      {LAMINA_FLAGS_USAGE, 0xB000001, "MAPPING|TRANSFER_SOURCE|MAPPING_PERSISTENT"},
      {LAMINA_FLAGS_ACCESS, 0x6, "DISCARD_WRITE"},
      {LAMINA_FLAGS_COMPATIBILITY, 0x100001, "ALLOCATABLE|LOW_PERFORMANCE"},
  };
  for (const auto& [set, flags, names] : cases) {
    std::array<char, 128> text{};
    api().format_flags(set, flags, text.data(), text.size());
    EXPECT_STREQ(text.data(), names);
    uint32_t parsed = 1;
    EXPECT_EQ(outcome(api().parse_flags(set, names, &parsed)), "ok");
    EXPECT_EQ(parsed, flags);
  }
}

TEST(Flags, IgnoreCaseAndSpaceButNotUnknownNames) {
  uint32_t flags = 0;
  EXPECT_EQ(api().parse_flags(LAMINA_FLAGS_MEMORY, " device_local | 2", &flags), LAMINA_OK);
  EXPECT_EQ(flags, 0x32U);
  EXPECT_THAT(outcome(api().parse_flags(LAMINA_FLAGS_MEMORY, "transfer", &flags)),
              says("'transfer' is not a flag", "DEVICE_LOCAL"));
  EXPECT_THAT(outcome(api().parse_flags(9, "none", &flags)), says("no LAMINA_FLAGS_"));
}

}  // namespace
}  // namespace lamina::test
