// field_host SCENARIO: plays one scenario on the chain in LAMINA_CHAIN. Status 0 is a pass.
#include <sys/wait.h>
#include <unistd.h>

#include <atomic>
#include <cstdio>
#include <lamina/host.hpp>
#include <lamina_sim/native.hpp>
#include <map>
#include <thread>

#define REQUIRE(condition) require(condition, #condition)

namespace lamina::test {
namespace {

void require(bool condition, const char* text) {
  if (condition) return;
  std::fprintf(stderr, "field_host: failed: %s (last error: %s)\n", text, api().last_error());
  std::_Exit(EXIT_FAILURE);
}

struct Library {
  Library() {
    if (handle == nullptr) throw std::runtime_error(dlerror());
    use_api(find<decltype(lamina_get_api)>("lamina_get_api")(LAMINA_ABI_VERSION));
    malloc = find<decltype(lamina_malloc)>("lamina_malloc");
    free = find<decltype(lamina_free)>("lamina_free");
    register_stream = find<decltype(lamina_register_stream)>("lamina_register_stream");
  }
  template <class Function>
  Function* find(const char* name) const {
    return reinterpret_cast<Function*>(dlsym(handle, name));
  }

  void* handle = dlopen(LAMINA_LIBRARY, RTLD_NOW);
  decltype(&lamina_malloc) malloc = nullptr;
  decltype(&lamina_free) free = nullptr;
  decltype(&lamina_register_stream) register_stream = nullptr;
};

Chain chain_from_environment() { return Chain::create(std::getenv("LAMINA_CHAIN")); }

// rapidsai/rmm#1405
void free_on_device_1_from_a_fresh_thread(const Library& lamina) {
  const sim::Native hip;
  void* pointer = lamina.malloc(kMiB, 1, nullptr);
  REQUIRE(pointer != nullptr && hip.used_bytes(1) >= kMiB && hip.device() == 0);
  std::thread([&] {
    lamina.free(pointer, kMiB, 1, nullptr);
    REQUIRE(hip.device() == 0);
  }).join();
  Chain::default_for(1).trim();
  REQUIRE(hip.used_bytes(1) == 0);
  REQUIRE(!hip.has_context(0) && hip.device() == 0);
}

// Made before HIP starts, and so destroyed after HIP has shut down.
struct FreedAtExit {
  ~FreedAtExit() {
    if (pointer != nullptr) free(pointer, 0, 0, stream);
  }

  decltype(&lamina_free) free = nullptr;
  void* pointer = nullptr;
  void* stream = nullptr;
  Buffer buffer;
  Stream own_stream;
};

// rapidsai/rmm#2366
void exit_with_everything_live(const Library& lamina) {
  static FreedAtExit statics{lamina.free};
  const sim::Native hip({.faults = sim::kTornDownAtExit});
  void* stalled = hip.create_stream();
  REQUIRE(lamina.register_stream(0, stalled) == LAMINA_OK);
  statics.stream = hip.create_stream();
  statics.pointer = lamina.malloc(kMiB, 0, statics.stream);
  void* never_freed = lamina.malloc(kMiB, 0, stalled);
  REQUIRE(statics.pointer != nullptr && never_freed != nullptr);

  Chain chain = chain_from_environment();
  statics.own_stream = chain.create_stream();
  statics.buffer = chain.allocate({.size = kMiB}, statics.own_stream.get());
  statics.buffer.fill(1, statics.own_stream.get());
  chain.reset();
  void* delayed = lamina.malloc(kMiB, 0, nullptr);
  const sim::Hold hold(hip, stalled, std::chrono::milliseconds(2));
  hip.fill(never_freed, 1, kMiB, stalled);
  lamina.free(delayed, 0, 0, stalled);
  std::exit(EXIT_SUCCESS);
}

void fork_while_another_thread_allocates(const Library& lamina) {
  const sim::Native hip;
  Chain chain = chain_from_environment();
  Stream stream = chain.create_stream();
  Buffer buffer = chain.allocate({.size = kMiB}, stream.get());
  void* pointer = lamina.malloc(kMiB, 0, nullptr);
  hip.fill(pointer, 5, kMiB, nullptr);

  std::atomic<bool> done = false;
  std::thread churn([&, shared = chain] {
    while (!done) {
      lamina.free(lamina.malloc(kKiB, 0, nullptr), 0, 0, nullptr);
      shared.allocate({.size = kKiB});
    }
  });
  for (int i = 0; i < 10; ++i) {
    const pid_t child = fork();
    if (child == 0) {
      // Any HIP call from here is misuse, and a lock that the other thread held never opens.
      alarm(60);
      REQUIRE(lamina.malloc(kKiB, 0, nullptr) == nullptr);
      REQUIRE(std::string_view(api().last_error()).find("fork") != std::string_view::npos);
      lamina.free(pointer, 0, 0, nullptr);
      const lamina_request_t request{.size = kKiB};
      lamina_buffer_t* refused = nullptr;
      REQUIRE(api().buffer_allocate(chain.get(), &request, nullptr, nullptr, &refused) !=
              LAMINA_OK);
      buffer.reset();
      stream = {};
      chain.reset();
      std::_Exit(EXIT_SUCCESS);
    }
    int status = -1;
    REQUIRE(waitpid(child, &status, 0) == child && status == 0);
  }
  done = true;
  churn.join();
  REQUIRE(hip.holds(pointer, 5, kMiB));
  lamina.free(pointer, 0, 0, nullptr);
}

void close_the_library_under_live_memory(const Library& lamina) {
  const sim::Native hip;
  const Buffer buffer = chain_from_environment().allocate({.size = kMiB});
  void* pointer = nullptr;
  std::promise<void> allocated;
  std::promise<void> closed;
  // Its thread-local destructors run after the close.
  std::thread user([&] {
    pointer = lamina.malloc(kMiB, 0, nullptr);
    allocated.set_value();
    closed.get_future().wait();
  });
  allocated.get_future().wait();
  REQUIRE(pointer != nullptr && dlclose(lamina.handle) == 0);
  closed.set_value();
  user.join();

  buffer.fill(6);
  REQUIRE(hip.holds(reinterpret_cast<void*>(buffer.info().device_address), 6, kMiB));
  const Library reopened;
  const Chain chain = Chain::default_for(0);
  REQUIRE(chain.statistics().device.live_bytes == kMiB);
  reopened.free(pointer, 0, 0, nullptr);
  REQUIRE(chain.statistics().device.frees == 1);
}

bool is_loaded(const char* library) { return dlopen(library, RTLD_NOW | RTLD_NOLOAD) != nullptr; }

void use_the_runtime_on_the_search_path(const Library& lamina) {
  REQUIRE(lamina.malloc(kMiB, 0, nullptr) != nullptr);
  REQUIRE(is_loaded("libamdhip64.so.7"));
}

// ROCm/mori#402. A second runtime would not know this stream.
void use_the_runtime_that_the_host_loaded(const Library& lamina) {
  const sim::Native hip({}, std::getenv("HOSTS_OWN_HIP"));
  void* stream = hip.create_stream();
  REQUIRE(lamina.register_stream(0, stream) == LAMINA_OK);
  void* pointer = lamina.malloc(kMiB, 0, stream);
  REQUIRE(pointer != nullptr && hip.used_bytes() >= kMiB);
  lamina.free(pointer, 0, 0, stream);
  REQUIRE(!is_loaded("libamdhip64.so.7"));
}

}  // namespace
}  // namespace lamina::test

int main(int argc, char** argv) {
  using namespace lamina::test;
  const std::map<std::string_view, void (*)(const Library&)> scenarios{
      {"device-1", &free_on_device_1_from_a_fresh_thread},
      {"exit", &exit_with_everything_live},
      {"fork", &fork_while_another_thread_allocates},
      {"dlclose", &close_the_library_under_live_memory},
      {"searched-runtime", &use_the_runtime_on_the_search_path},
      {"loaded-runtime", &use_the_runtime_that_the_host_loaded},
  };
  scenarios.at(argc == 2 ? argv[1] : "")(Library());
}
