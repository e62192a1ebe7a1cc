#include "contenders.hpp"

#include <dlfcn.h>
#include <fmt/format.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <stdexcept>

namespace lamina::bench {
namespace {

void* native_stream(const Chain& chain) {
  const auto streams = chain.capability<lamina_streams_table_t>();
  void* stream = nullptr;
  check(streams->create_stream(streams.context, &stream));
  return stream;
}

// HIP's function or CUDA's twin, whichever the runtime has.
template <class Function>
void bind(const Rig& rig, Function*& out, const char* hip_name, const char* cuda_name) {
  const auto runtime = rig.driver().capability<lamina_runtime_table_t>();
  if (!runtime) throw std::runtime_error("there is no GPU");
  for (const char* name : {hip_name, cuda_name}) {
    const lamina_symbol_t symbol{name, reinterpret_cast<void**>(&out)};
    check(api().library_bind(runtime->library(runtime.context), &symbol, 1));
    if (out != nullptr) return;
  }
  throw std::runtime_error(fmt::format("the runtime has neither {} nor {}", hip_name, cuda_name));
}

// CUDA's driver calls need a context on each thread, where HIP's start on device 0.
void enter_device(const Rig& rig) {
  static int (*retain)(void**, int) = nullptr;
  static int (*set_current)(void*) = nullptr;
  const auto runtime = rig.driver().capability<lamina_runtime_table_t>();
  if (!runtime) return;
  const std::array<lamina_symbol_t, 2> symbols = {
      {{"cuDevicePrimaryCtxRetain", reinterpret_cast<void**>(&retain)},
       {"cuCtxSetCurrent", reinterpret_cast<void**>(&set_current)}}};
  check(api().library_bind(runtime->library(runtime.context), symbols.data(), symbols.size()));
  if (void* context = nullptr; retain != nullptr && retain(&context, 0) == 0) set_current(context);
}

std::function<void*()> peer_streams(const Rig& rig) {
  enter_device(rig);
  return [&rig] {
    enter_device(rig);
    return native_stream(rig.driver());
  };
}

Allocator vendor_malloc(const Rig& rig) {
  static int (*allocate)(void**, size_t) = nullptr;
  static int (*release)(void*) = nullptr;
  bind(rig, allocate, "hipMalloc", "cuMemAlloc_v2");
  bind(rig, release, "hipFree", "cuMemFree_v2");
  return {[](size_t size, int, void*) {
            void* pointer = nullptr;
            return allocate(&pointer, size) == 0 ? pointer : nullptr;
          },
          [](void* pointer, size_t, int, void*) { release(pointer); }, peer_streams(rig)};
}

Allocator vendor_pool(const Rig& rig) {
  constexpr int kReleaseThreshold = 4;
  static int (*allocate)(void**, size_t, void*) = nullptr;
  static int (*release)(void*, void*) = nullptr;
  int (*default_pool)(void**, int) = nullptr;
  int (*set_attribute)(void*, int, void*) = nullptr;
  bind(rig, allocate, "hipMallocAsync", "cuMemAllocAsync");
  bind(rig, release, "hipFreeAsync", "cuMemFreeAsync");
  bind(rig, default_pool, "hipDeviceGetDefaultMemPool", "cuDeviceGetDefaultMemPool");
  bind(rig, set_attribute, "hipMemPoolSetAttribute", "cuMemPoolSetAttribute");
  auto streams = peer_streams(rig);
  void* pool = nullptr;
  uint64_t keep_all = UINT64_MAX;
  if (default_pool(&pool, 0) != 0 || set_attribute(pool, kReleaseThreshold, &keep_all) != 0) {
    throw std::runtime_error("the device has no pool");
  }
  return {[](size_t size, int, void* stream) {
            void* pointer = nullptr;
            return allocate(&pointer, size, stream) == 0 ? pointer : nullptr;
          },
          [](void* pointer, size_t, int, void* stream) { release(pointer, stream); }, streams};
}

Allocator pytorch([[maybe_unused]] const Rig& rig, [[maybe_unused]] const char* settings) {
#ifdef LAMINA_TORCH_PEER
  if (!rig.driver().capability<lamina_runtime_table_t>())
    throw std::runtime_error("there is no GPU");
  setenv("PYTORCH_CUDA_ALLOC_CONF", settings, 1);
  void* library = dlopen(LAMINA_TORCH_PEER, RTLD_NOW);
  if (library == nullptr) throw std::runtime_error(dlerror());
  reinterpret_cast<void (*)()>(dlsym(library, "torch_peer_start"))();
  return {reinterpret_cast<decltype(Allocator::malloc)>(dlsym(library, "torch_peer_malloc")),
          reinterpret_cast<decltype(Allocator::free)>(dlsym(library, "torch_peer_free")),
          peer_streams(rig)};
#else
  throw std::runtime_error("no CUDA build of PyTorch was found when this was built");
#endif
}

Allocator lamina_layers(const std::string& layers) {
  setenv("LAMINA_CHAIN", ("auto+" + layers).c_str(), 1);
  return {&lamina_malloc, &lamina_free, [chain = Chain::default_for(0)] {
            void* stream = native_stream(chain);
            check(lamina_register_stream(0, stream));
            return stream;
          }};
}

}  // namespace

Rig::Rig() : driver_(Chain::create("auto")) {}

uint64_t Rig::used_bytes() const {
  if (!driver_.capability<lamina_runtime_table_t>()) {
    return Chain::default_for(0).driver().statistics().device.held_bytes;
  }
  const auto device = driver_.capability<lamina_device_table_t>();
  uint64_t free = 0;
  uint64_t total = 0;
  check(device->query_memory(device.context, &free, &total));
  return total - free;
}

void Rig::leave_free(uint64_t bytes) {
  const auto device = driver_.capability<lamina_device_table_t>();
  uint64_t free = 0;
  uint64_t total = 0;
  check(device->query_memory(device.context, &free, &total));
  if (free > bytes) ballast_ = driver_.allocate({.size = free - bytes});
}

std::vector<Contender> contenders(const std::vector<std::string>& only) {
  const std::vector<Contender> peers = {
      {"vendor-malloc", &vendor_malloc},
      {"vendor-pool", &vendor_pool},
      {"torch", [](const Rig& rig) { return pytorch(rig, "expandable_segments:False"); }},
      {"torch-expandable", [](const Rig& rig) { return pytorch(rig, "expandable_segments:True"); }},
  };
  std::vector<Contender> chosen = only.empty() ? peers : std::vector<Contender>{};
  for (const std::string& name :
       only.empty() ? std::vector<std::string>{"arena", "arena:mode=slabs"} : only) {
    const auto peer = std::find_if(peers.begin(), peers.end(),
                                   [&](const Contender& each) { return each.name == name; });
    chosen.push_back(peer != peers.end() ? *peer : Contender{name, [name](const Rig&) {
                                                               return lamina_layers(name);
                                                             }});
  }
  return chosen;
}

void check_enough_ran(size_t ran, const std::vector<std::string>& only) {
  if (ran == 0) throw std::runtime_error("no allocator could run");
  if (ran < only.size()) throw std::runtime_error("an allocator that --only names could not run");
}

bool run_in_child(const Contender& contender, void* out_result, size_t size,
                  const std::function<void(Rig&, const Allocator&)>& measure) {
  std::array<int, 2> ends{};
  std::fflush(nullptr);
  if (pipe(ends.data()) != 0) throw std::runtime_error("cannot make a pipe");
  const pid_t child = fork();
  if (child < 0) throw std::runtime_error("cannot start a process");
  if (child == 0) {
    try {
      Rig rig;
      measure(rig, contender.start(rig));
      _exit(write(ends[1], out_result, size) < 0 ? 1 : 0);
    } catch (const std::exception& error) {
      fmt::print(stderr, "{} is left out: {}\n", contender.name, error.what());
      _exit(1);
    }
  }
  close(ends[1]);
  const bool complete = read(ends[0], out_result, size) == static_cast<ssize_t>(size);
  close(ends[0]);
  int status = 0;
  waitpid(child, &status, 0);
  if (WIFSIGNALED(status)) throw std::runtime_error(contender.name + " crashed");
  return complete;
}

}  // namespace lamina::bench
