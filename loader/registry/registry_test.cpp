#include <dlfcn.h>

#include <filesystem>
#include <fstream>
#include <lamina/plugin.hpp>
#include <lamina_test/failure.hpp>
#include <map>

namespace lamina::test {
namespace {

class Registry : public testing::Test {
 protected:
  void TearDown() override { setenv("LAMINA_PLUGIN_PATH", TEST_PLUGINS, 1); }

  // The error of each plugin that is listed; empty if it loads.
  static std::map<std::string, std::string> listed() {
    using Errors = std::map<std::string, std::string>;
    Errors errors;
    check(api().plugin_list(
        [](void* user, const lamina_plugin_listing_t* listing) {
          (*static_cast<Errors*>(user))[listing->name] = listing->error;
        },
        &errors));
    return errors;
  }
};

TEST_F(Registry, ShowsTheSpellingThatWasMeant) {
  for (const auto& [typed, meant] :
       std::map<std::string, std::string>{{"host+limit=20gib", "limit:20gib"},
                                          {"host,arena", "host+arena"},
                                          {"host, limit=1gib; arena mode=slabs,hold=true",
                                           "host+limit:1gib+arena:mode=slabs,hold=true"},
                                          {"rocm+arena", "hip"},
                                          {"CUDA", "cuda"},
                                          {"host+arnea", "arena"},
                                          {"host+cachng", "caching"}}) {
    EXPECT_THAT(outcome_of_spec(typed), AllOf(says("did you mean " + meant + "?"),
                                              testing::Not(says("LAMINA_PLUGIN_PATH"))));
  }
  EXPECT_THAT(outcome_of_spec("host+quarry"), says("lamina-quarry.so to LAMINA_PLUGIN_PATH"));
}

TEST_F(Registry, SaysWhyALibraryIsNoPlugin) {
  const std::string text = testing::TempDir() + "lamina-text.so";
  std::ofstream(text) << std::string(200, '#');
  EXPECT_THAT(outcome_of_spec("host+" + text), says("does not load", "rebuild or remove"));
  std::filesystem::remove(text);
  EXPECT_THAT(outcome_of_spec("host+" + text), says("no plugin file", "check the path"));

  setenv("LAMINA_PLUGIN_PATH", "/no/such/folder::" ODD_LIBRARIES, 1);
  EXPECT_THAT(outcome_of_spec("host+no_entry"), says("no Lamina plugin", "lamina_plugin_entry"));
  EXPECT_THAT(outcome_of_spec("host+wrong_version"), says("ABI version 99, not 1", "rebuild"));
  EXPECT_THAT(outcome_of_spec("host+refuses"), says("does not work with ABI version 1"));

  const auto errors = listed();
  EXPECT_EQ(errors.at("arena"), "");
  EXPECT_THAT(errors.at("wrong_version"), HasSubstr("ABI version 99"));
}

TEST_F(Registry, NeverSearchesTheWorkingDirectory) {
  const auto before = std::filesystem::current_path();
  std::filesystem::current_path(ODD_LIBRARIES);
  setenv("LAMINA_PLUGIN_PATH", ":", 1);
  EXPECT_THAT(outcome_of_spec("host+refuses"), says("no plugin is named 'refuses'"));
  std::filesystem::current_path(before);
}

TEST_F(Registry, OpensByPathUnderAnyFreeName) {
  const char* path = TEST_PLUGINS "/lamina-ceiling.so";
  EXPECT_EQ(outcome(api().plugin_open(path, "roof")), "ok");
  EXPECT_STREQ(Chain::create("host+roof:1mib").info().name, "roof");
  EXPECT_EQ(outcome_of_spec(concat("host+\"", path, "\":1mib")), "ok");
  EXPECT_THAT(outcome(api().plugin_open(path, "roof")), says("already exists", "another name"));
  EXPECT_THAT(outcome(api().plugin_open(path, "a+b")), says("cannot name a plugin"));
  EXPECT_THAT(outcome(api().plugin_open(path, "auto")), says("cannot name a plugin"));
  EXPECT_THAT(outcome(api().plugin_open("", nullptr)), says("path is empty"));
}

struct Empty {
  explicit Empty(const lamina_create_info_t& /*info*/) {}
};

TEST_F(Registry, TakesAHostsOwnPluginsAndChecksThem) {
  static constexpr lamina_plugin_t kLayer = describe<Empty>(LAMINA_PLUGIN_LAYER, "mine", "sums");
  static constexpr lamina_plugin_t kDriver = describe<Empty>(LAMINA_PLUGIN_DRIVER, "hollow", "");
  ASSERT_EQ(api().plugin_register(&kLayer), LAMINA_OK);
  ASSERT_EQ(api().plugin_register(&kDriver), LAMINA_OK);
  const lamina_plugin_t* found = nullptr;
  ASSERT_EQ(api().plugin_find("mine", &found), LAMINA_OK);
  EXPECT_STREQ(found->summary, "sums");
  EXPECT_EQ(listed().count("mine"), 1U);
  EXPECT_EQ(Chain::create("host+mine").allocate({.size = 9}).size(), 9U);
  EXPECT_THAT(outcome_of_spec("hollow"), says("hollow: a driver needs every slot"));

  lamina_plugin_t broken = kLayer;
  broken.kind = 0;
  EXPECT_THAT(outcome(api().plugin_register(&broken)), says("neither a driver nor a layer"));
  broken.struct_size = offsetof(lamina_plugin_t, create);
  EXPECT_THAT(outcome(api().plugin_register(&broken)), says("lacks a name or a `create`"));
  EXPECT_THAT(outcome(api().plugin_register(nullptr)), says("is NULL"));
}

TEST(Runtimes, BindToTheLoadedCopyAndNameWhatIsMissing) {
  const std::array<const char*, 2> sonames = {"libabsent.so.7", nullptr};
  lamina_library_search_t search{sizeof(search), "ODD_LIBRARY", "lamina-no", sonames.data()};
  const lamina_library_t* library = nullptr;
  const auto open = [&] { return outcome(api().library_open(&search, &library)); };

  // Not by path, so no soname could find it; and a stem matches only a whole word.
  void* loaded = dlopen(ODD_LIBRARIES "/lamina-no_entry.so", RTLD_NOW);
  EXPECT_THAT(open(), says("unavailable", "libabsent.so.7", "set ODD_LIBRARY"));
  search.stem = "lamina-no_entry";
  ASSERT_EQ(open(), "ok");
  EXPECT_THAT(api().library_path(library), HasSubstr("/odd/lamina-no_entry.so"));

  void* answer = nullptr;
  void* other = &answer;
  std::array<lamina_symbol_t, 2> symbols = {{{"odd_answer", &answer, 1}, {"odd_other", &other, 0}}};
  EXPECT_EQ(api().library_bind(library, symbols.data(), symbols.size()), LAMINA_OK);
  EXPECT_EQ(answer, dlsym(loaded, "odd_answer"));
  EXPECT_EQ(other, nullptr);
  symbols[1].required = 1;
  EXPECT_THAT(outcome(api().library_bind(library, symbols.data(), symbols.size())),
              says("lacks odd_other", "newer runtime"));

  setenv("ODD_LIBRARY", "/no/such/library.so", 1);
  EXPECT_THAT(open(), says("ODD_LIBRARY names a library that does not load", "unset it"));
  unsetenv("ODD_LIBRARY");
}

TEST(Api, IsRefusedForAnotherVersion) {
  EXPECT_EQ(lamina_get_api(LAMINA_ABI_VERSION + 1), nullptr);
}

}  // namespace
}  // namespace lamina::test
