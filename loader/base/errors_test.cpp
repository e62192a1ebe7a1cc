// What a host is told when a plugin fails.
#include <lamina_test/counting_allocator.hpp>
#include <lamina_test/failure.hpp>
#include <lamina_test/hooks.hpp>

namespace lamina::test {
namespace {

std::string outcome_of_allocating(const Chain& chain) {
  const lamina_request_t request{.size = 1};
  lamina_block_t block{};
  return outcome(api().block_allocate(chain.get(), &request, nullptr, &block));
}

TEST(PluginFailure, WithoutAMessageDoesNotInheritAnOlderOne) {
  Hooks hooks;
  const Chain chain = Chain::create("counter+hook");
  uint64_t bytes = 0;
  hooks.on_allocate = [&] { return api().parse_size("banana", &bytes); };
  EXPECT_THAT(outcome_of_allocating(chain), says("invalid argument", "banana"));
  hooks.on_allocate = [] { return LAMINA_INVALID_ARGUMENT; };
  EXPECT_EQ(outcome_of_allocating(chain), "invalid argument: invalid argument");
}

// Throws something that is no std::exception, from everywhere that it can.
struct Thrower {
  static inline bool throws_in_create = false;
  [[noreturn]] static void raise() { throw 7; }

  explicit Thrower(const lamina_create_info_t& /*info*/) {
    if (throws_in_create) raise();
  }
  ~Thrower() noexcept(false) { raise(); }

  lamina_status_t allocate(const lamina_request_t&, lamina_stream_t*, lamina_block_t&) { raise(); }
  lamina_status_t trim(uint64_t /*target_bytes*/) { raise(); }
  void query_statistics(uint32_t /*flags*/, lamina_statistics_t& /*out*/) { raise(); }
  lamina_capability_t query_capability(const char* /*id*/) { raise(); }
  void set(uint64_t /*budget*/) { raise(); }
  uint64_t held_bytes() { raise(); }
};

TEST(PluginFailure, NoExceptionOfAnyTypeLeavesAnySlot) {
  static constexpr lamina_plugin_t kPlugin = describe<Thrower>(LAMINA_PLUGIN_LAYER, "thrower", "");
  api().plugin_register(&kPlugin);
  CountingAllocator bookkeeping;
  {
    const Chain chain = Chain::create("host+thrower", {.host_allocator = bookkeeping.get()});
    EXPECT_THAT(outcome_of_allocating(chain), says("internal error", "no std::exception"));
    EXPECT_EQ(api().chain_trim(chain.get(), 0), LAMINA_INTERNAL);
    EXPECT_EQ(chain.statistics().device.held_bytes, 0U);
    EXPECT_FALSE(chain.capability<lamina_device_table_t>());
  }
  EXPECT_EQ(bookkeeping.live_bytes(), 0U);

  const auto use_slots = [] {
    Thrower thrower({});
    slot<&Thrower::set>(&thrower, 0);
    EXPECT_EQ(slot<&Thrower::held_bytes>(&thrower), 0U);
  };
  EXPECT_THROW(use_slots(), int);  // from the destructor alone
  Thrower::throws_in_create = true;
  EXPECT_THAT(outcome_of_spec("host+thrower"), says("thrower", "no std::exception"));
  Thrower::throws_in_create = false;
}

}  // namespace
}  // namespace lamina::test
