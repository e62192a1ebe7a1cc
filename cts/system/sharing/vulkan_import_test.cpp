// On a real card: memory that `vulkan` made is the same memory in `cuda` and in `hip`.
#include <gtest/gtest.h>

#include <lamina/sharing.hpp>
#include <numeric>

namespace lamina::test {
namespace {

using Words = std::vector<uint32_t>;

std::string device_name(const Chain& chain) {
  const auto device = chain.capability<lamina_device_table_t>();
  lamina_device_info_t info{};
  device->query_info(device.context, &info);
  return info.name;
}

Words write_count(const Buffer& buffer, uint32_t first) {
  Words words(buffer.size() / sizeof(uint32_t));
  std::iota(words.begin(), words.end(), first);
  buffer.write(0, words.data(), buffer.size());
  return words;
}

Words read_words(const Buffer& buffer) {
  Words words(buffer.size() / sizeof(uint32_t));
  buffer.read(0, words.data(), buffer.size());
  return words;
}

class VulkanImport : public testing::TestWithParam<const char*> {
 protected:
  void SetUp() override {
    importer = Chain::create(concat(GetParam(), "+arena"));
    const lamina_plugin_t* plugin = nullptr;
    uint32_t count = 0;
    lamina_status_t status = api().plugin_find("vulkan", &plugin);
    if (status == LAMINA_OK) status = plugin->count_devices(&count);
    if (status == LAMINA_NOT_FOUND || status == LAMINA_UNAVAILABLE) {
      GTEST_SKIP() << api().last_error();
    }
    check(status);
    std::string seen;
    for (uint32_t device = 0; device < count; ++device) {
      vulkan = Chain::create("vulkan+arena", {.device = device});
      const std::string name = device_name(vulkan);
      if (device_name(importer).starts_with(name)) return;
      seen += concat(" '", name, "'");
    }
    GTEST_SKIP() << "Vulkan does not see '" << device_name(importer) << "', only" << seen;
  }

  Chain importer;
  Chain vulkan;
};

TEST_P(VulkanImport, EachSeesTheOthersWritesWithoutACopy) {
  for (const uint64_t size : {8 * kKiB, 5 * kMiB + 4}) {
    SCOPED_TRACE(concat(size, " bytes"));
    Buffer whole = vulkan.allocate({.size = size, .export_type = LAMINA_EXTERNAL_FD});
    Buffer part = whole.subspan(4100);
    const Buffer imported = Shared::of(part).import_into(importer);
    EXPECT_NE(imported.info().device_address, 0U);

    Words written = write_count(part, 1);
    EXPECT_TRUE(read_words(imported) == written);
    written = write_count(imported, 1'000'000'000);
    EXPECT_TRUE(read_words(part) == written);
    EXPECT_EQ(importer.driver().statistics().device.held_bytes, 0U);

    part.reset();
    whole.reset();
    vulkan.trim();
    EXPECT_TRUE(read_words(imported) == written) << "after Vulkan has freed it";
  }
}

INSTANTIATE_TEST_SUITE_P(, VulkanImport, testing::Values("cuda", "hip"),
                         [](const auto& test) { return std::string(test.param); });

}  // namespace
}  // namespace lamina::test
