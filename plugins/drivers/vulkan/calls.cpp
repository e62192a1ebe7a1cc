#include "calls.hpp"

#include <array>

namespace lamina::vulkan {
namespace {

struct Failure {
  VkResult result;
  lamina_status_t status;
  const char* text;
};

constexpr std::array kFailures = {
    Failure{VK_ERROR_OUT_OF_DEVICE_MEMORY, LAMINA_OUT_OF_MEMORY, "out of device memory"},
    Failure{VK_ERROR_OUT_OF_HOST_MEMORY, LAMINA_OUT_OF_MEMORY, "out of host memory"},
    Failure{VK_ERROR_TOO_MANY_OBJECTS, LAMINA_OUT_OF_MEMORY, "too many objects"},
    Failure{VK_ERROR_MEMORY_MAP_FAILED, LAMINA_OUT_OF_MEMORY, "no room to map the memory"},
    Failure{VK_ERROR_INCOMPATIBLE_DRIVER, LAMINA_UNAVAILABLE,
            "no Vulkan driver is installed; install your GPU's, or set VK_DRIVER_FILES"},
    Failure{VK_ERROR_INVALID_EXTERNAL_HANDLE, LAMINA_INVALID_ARGUMENT,
            "the device does not accept this external memory"},
    Failure{VK_ERROR_DEVICE_LOST, LAMINA_DEVICE_ERROR,
            "the device is lost; release all of its chains and make new ones"},
};

template <class Function>
void assign(Function& slot, PFN_vkVoidFunction found, const char* name) {
  slot = reinterpret_cast<Function>(found);
  if (found != nullptr) return;
  throw Error(LAMINA_INCOMPATIBLE, name,
              " is missing; the instance and the device must have Vulkan 1.2 or later");
}

}  // namespace

Library::Library() {
  static constexpr std::array<const char*, 2> kSonames = {"libvulkan.so.1", nullptr};
  const lamina_library_search_t search = {sizeof(search), "LAMINA_VULKAN_LIBRARY", "libvulkan",
                                          kSonames.data()};
  check(api().library_open(&search, &handle));
  void* address = nullptr;
  const lamina_symbol_t symbol = {"vkGetInstanceProcAddr", &address, 1};
  check(api().library_bind(handle, &symbol, 1));
  find = reinterpret_cast<PFN_vkGetInstanceProcAddr>(address);
}

void Calls::bind(const Library& library, VkInstance instance) {
#define LAMINA_BIND(name) assign(name, library.find(instance, "vk" #name), "vk" #name);
  LAMINA_VULKAN_INSTANCE_CALLS(LAMINA_BIND)
#undef LAMINA_BIND
}

void Calls::bind(VkDevice device) {
#define LAMINA_BIND(name) assign(name, GetDeviceProcAddr(device, "vk" #name), "vk" #name);
  LAMINA_VULKAN_DEVICE_CALLS(LAMINA_BIND)
#undef LAMINA_BIND
#define LAMINA_BIND(name) \
  name = reinterpret_cast<PFN_vk##name>(GetDeviceProcAddr(device, "vk" #name));
  LAMINA_VULKAN_EXTENSION_CALLS(LAMINA_BIND)
#undef LAMINA_BIND
}

void throw_failure(VkResult result, const char* call) {
  for (const Failure& failure : kFailures) {
    if (failure.result == result) throw Error(failure.status, call, ": ", failure.text);
  }
  throw Error(LAMINA_DEVICE_ERROR, call, " failed with VkResult ", static_cast<int>(result));
}

}  // namespace lamina::vulkan
