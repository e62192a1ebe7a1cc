// Fails each HIP call in turn, under every layer.
#include <array>
#include <lamina_test/hip_fixture.hpp>

namespace lamina::test {
namespace {

TEST(OneFailingCall, ThrowsAndLeaksNothing) {
  sim::Simulator hip({.device_bytes = kGiB, .version = sim::kRocm72});
  {
    const Chain chain = Chain::create("hip+arena");
    hip.fail_call("hipMalloc", 1);
    EXPECT_THROW(chain.allocate({.size = 4096}), Error);
  }
  EXPECT_TRUE(hip.leaks().empty());
}

class FailingCalls : public HipChainTest {
 protected:
  // Device 1, so that the driver has to switch devices too.
  std::string spec() {
    const std::string layer = GetParam();
    const std::string options =
        layer == "trace" ? concat(":file=\"", folder_.path(), "/", ++logs_, ".csv\"") : "";
    return layer == "none" ? "hip:device=1" : "hip:device=1+" + layer + options;
  }

  // Goes on after a step that fails, and returns the failures.
  std::vector<Error> exercise(const Chain& chain) {
    // Several pages where there are pages. Elsewhere size only makes `debug` slow.
    const uint64_t size = std::string_view(GetParam()).ends_with("pages") ? 3 * kMiB : 4 * kKiB;
    std::vector<Error> errors;
    const auto step = [&](auto body) {
      if (std::optional<Error> error = error_of(body)) errors.push_back(*error);
    };
    step([&] {
      const Stream first = chain.create_stream();
      const Stream second = chain.create_stream();
      const Buffer source = chain.allocate({.size = size}, first.get());
      const Buffer target = chain.allocate({.size = 64}, second.get());
      source.fill(7, first.get());
      source.subspan(size - 64).copy_to(target, second.get());
      source.free(second.get());
      const Buffer reused = chain.allocate({.size = size}, first.get());
      reused.fill(8, first.get());
      EXPECT_TRUE(holds(target, 7));
    });
    for (const uint32_t type :
         {LAMINA_MEMORY_HOST_LOCAL, LAMINA_MEMORY_DEVICE_LOCAL | LAMINA_MEMORY_HOST_VISIBLE}) {
      step([&] { chain.allocate({.size = 64, .memory_type = type}); });
    }
    step([&] {
      const lamina_external_t external{.type = LAMINA_EXTERNAL_HOST_POINTER,
                                       .address = reinterpret_cast<uintptr_t>(host_.data()),
                                       .size = host_.size()};
      lamina_buffer_t* imported = nullptr;
      check(api().buffer_import(chain.get(), nullptr, &external, nullptr, nullptr, &imported));
      api().buffer_release(imported);
    });
    step([&] { chain.trim(); });
    return errors;
  }

  // Returns false once the run makes fewer than `nth` calls.
  bool survives(const char* function, uint64_t nth, int code) {
    hip.configure({.device_bytes = kDeviceBytes});
    hip.fail_call(function, nth, code);
    Chain chain;
    const std::optional<Error> refusal = error_of([&] { chain = Chain::create(spec()); });
    const std::vector<Error> errors = refusal ? std::vector{*refusal} : exercise(chain);
    SCOPED_TRACE(concat("call ", nth, ", ", hip.failed_function(), ", fails with ", code));
    EXPECT_LE(errors.size(), hip.failed_function().empty() ? 0 : 1);
    for (const Error& error : errors) expect_clear(error);
    if (chain && !hip.failed_function().empty()) {
      for (const Error& error : exercise(chain)) ADD_FAILURE() << "afterwards: " << error.what();
    }
    chain.reset();
    hip.stop_failing();
    EXPECT_THAT(hip.leaks(), testing::IsEmpty()) << hip.failed_function();
    EXPECT_EQ(hip.take_last_error(), sim::hipSuccess);
    restore_what_a_failed_call_left();
    return !hip.failed_function().empty() && !HasFailure();
  }

 private:
  void expect_clear(const Error& error) const {
    if (error.status() == LAMINA_OUT_OF_MEMORY) return;
    const std::string function = hip.failed_function();
    EXPECT_EQ(error.status(), LAMINA_DEVICE_ERROR) << error.what();
    EXPECT_THAT(error.what(),
                testing::HasSubstr(function == "hipMemMap" ? "hipMemSetAccess" : function));
  }

  void restore_what_a_failed_call_left() {
    auto mode = sim::hipStreamCaptureModeGlobal;
    sim::succeed(LAMINA_SIM_HIP(hip, hipThreadExchangeStreamCaptureMode)(&mode));
    if (hip.failed_function() != "hipThreadExchangeStreamCaptureMode") {
      EXPECT_EQ(mode, sim::hipStreamCaptureModeGlobal);
    }
    if (hip.failed_function() != "hipSetDevice") {
      EXPECT_EQ(hip.device(), 0);
    }
    hip.set_device(0);
    if (hip.failed_function() == "hipHostUnregister") {
      sim::hipPointerAttribute_t attributes{};
      sim::succeed(LAMINA_SIM_HIP(hip, hipPointerGetAttributes)(&attributes, host_.data()));
      if (attributes.type == sim::hipMemoryTypeHost) {
        sim::succeed(LAMINA_SIM_HIP(hip, hipHostUnregister)(host_.data()));
      }
    }
  }

  TemporaryFolder folder_;
  int logs_ = 0;
  std::array<uint8_t, 256> host_{};
};

TEST_P(FailingCalls, GiveAClearErrorAndNoLeakAndTheChainStillWorks) {
  uint64_t nth = 1;
  while (survives(hip.kAnyFunction, nth, sim::hipErrorUnknown)) ++nth;
  EXPECT_GT(nth, 100);
}

TEST_P(FailingCalls, RunningOutOnceIsSurvivedToo) {
  uint64_t failures = 0;
  for (const char* function :
       {"hipMalloc", "hipHostMalloc", "hipMallocManaged", "hipMemCreate", "hipMallocFromPoolAsync",
        "hipMemAddressReserve", "hipMemSetAccess", "hipHostRegister", "hipEventCreateWithFlags"}) {
    for (uint64_t nth = 1; survives(function, nth, sim::hipErrorOutOfMemory); ++nth) ++failures;
  }
  EXPECT_GE(failures, 4);
}

INSTANTIATE_TEST_SUITE_P(, FailingCalls,
                         testing::Values("none", "mempool", "caching", "arena:mode=slabs",
                                         "arena:mode=pages", "limit:512mib", "debug",
                                         "debug:guard_page=true", "trace"),
                         spec_as_name);

}  // namespace
}  // namespace lamina::test
