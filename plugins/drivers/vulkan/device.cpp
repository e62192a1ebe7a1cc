#include "device.hpp"

#include <unistd.h>

#include <algorithm>
#include <charconv>
#include <lamina/block.hpp>

namespace lamina::vulkan {
namespace {

// One for the host stream, and a few that other streams share. Each costs time and device memory.
constexpr uint32_t kMostQueues = 4;
constexpr uint32_t kOwnInstanceVersion = VK_API_VERSION_1_3;

std::vector<VkQueueFamilyProperties> families_of(const Calls& vk, VkPhysicalDevice physical) {
  return list_of<VkQueueFamilyProperties>([&](uint32_t* count, auto* out) {
    vk.GetPhysicalDeviceQueueFamilyProperties(physical, count, out);
  });
}

uint32_t compute_queues(const VkQueueFamilyProperties& family) {
  return (family.queueFlags & VK_QUEUE_COMPUTE_BIT) != 0 ? family.queueCount : 0;
}

std::vector<VkPhysicalDevice> cards_of(const Calls& vk, VkInstance instance) {
  return list_of<VkPhysicalDevice>([&](uint32_t* count, auto* out) {
    const VkResult result = vk.EnumeratePhysicalDevices(instance, count, out);
    // The loader's answer when drivers are installed and none finds its hardware.
    if (result == VK_ERROR_INITIALIZATION_FAILED) {
      *count = 0;
    } else {
      require(result, "vkEnumeratePhysicalDevices");
    }
  });
}

// The driver's own instance. It is never destroyed, since that would unload the vendor's code.
struct Process {
  struct Card {
    VkPhysicalDevice physical;
    ptrdiff_t rank;
    std::weak_ptr<Device> device;
  };

  Process() {
    const VkApplicationInfo application{.sType = VK_STRUCTURE_TYPE_APPLICATION_INFO,
                                        .pEngineName = "Lamina",
                                        .apiVersion = kOwnInstanceVersion};
    const VkInstanceCreateInfo info{.sType = VK_STRUCTURE_TYPE_INSTANCE_CREATE_INFO,
                                    .pApplicationInfo = &application};
    const auto create =
        reinterpret_cast<PFN_vkCreateInstance>(library.find(nullptr, "vkCreateInstance"));
    require(create(&info, nullptr, &instance), "vkCreateInstance");
    vk.bind(library, instance);

    constexpr std::array kPreferred = {VK_PHYSICAL_DEVICE_TYPE_DISCRETE_GPU,
                                       VK_PHYSICAL_DEVICE_TYPE_INTEGRATED_GPU,
                                       VK_PHYSICAL_DEVICE_TYPE_VIRTUAL_GPU};
    for (VkPhysicalDevice physical : cards_of(vk, instance)) {
      VkPhysicalDeviceProperties properties{};
      vk.GetPhysicalDeviceProperties(physical, &properties);
      const auto families = families_of(vk, physical);
      if (properties.apiVersion < VK_API_VERSION_1_2 ||
          std::none_of(families.begin(), families.end(), compute_queues)) {
        continue;
      }
      const auto place = std::find(kPreferred.begin(), kPreferred.end(), properties.deviceType);
      const Card card{physical, place - kPreferred.begin()};
      const auto worse = [&](const Card& other) { return other.rank > card.rank; };
      cards.insert(std::find_if(cards.begin(), cards.end(), worse), card);
    }
  }

  pid_t id = getpid();
  Library library;
  Calls vk;
  VkInstance instance = nullptr;
  std::vector<Card> cards;
};

std::mutex process_mutex;

// The caller holds `process_mutex`. A forked child cannot use its parent's handles.
Process& this_process() {
  static Process* process = nullptr;
  if (process == nullptr || process->id != getpid()) process = new Process;
  if (process->cards.empty()) {
    throw Error(LAMINA_UNAVAILABLE, api().library_path(process->library.handle),
                " finds no device with Vulkan 1.2 and a compute queue; install your GPU's Vulkan "
                "driver, or set VK_DRIVER_FILES");
  }
  return *process;
}

template <class Handle>
Handle read_handle(const Options& options, std::string_view key) {
  const auto text = options.text(key);
  if (!text) {
    throw Error(LAMINA_INVALID_ARGUMENT, "option '", key, "' is missing; to adopt a device give ",
                "instance, physical_device and logical_device together");
  }
  const bool hexadecimal = text->starts_with("0x");
  const char* end = text->data() + text->size();
  uintptr_t address = 0;
  const auto [stop, error] =
      std::from_chars(text->data() + (hexadecimal ? 2 : 0), end, address, hexadecimal ? 16 : 10);
  if (error != std::errc() || stop != end || address == 0) {
    throw Error(LAMINA_INVALID_ARGUMENT, "option '", key, "' is '", *text,
                "'; write the handle as printf's %p does, or in decimal");
  }
  return reinterpret_cast<Handle>(address);
}

}  // namespace

std::mutex& mutex_of(VkQueue queue) {
  static std::array<std::mutex, 61> mutexes;
  return mutexes[reinterpret_cast<uintptr_t>(queue) % mutexes.size()];
}

uint32_t Device::count() {
  const std::lock_guard lock(process_mutex);
  return static_cast<uint32_t>(this_process().cards.size());
}

std::shared_ptr<Device> Device::open(const lamina_create_info_t& info) {
  const Options options(info);
  if (!options.items().empty()) {
    auto device = std::make_shared<Device>();
    device->adopt(options);
    return device;
  }
  const std::lock_guard lock(process_mutex);
  Process& process = this_process();
  Process::Card& card = process.cards.at(info.device);
  if (auto shared = card.device.lock()) return shared;
  auto device = std::make_shared<Device>();
  device->vk = process.vk;
  device->instance = process.instance;
  device->physical = card.physical;
  device->create();
  card.device = device;
  return device;
}

Device::~Device() {
  if (owned_ && vk.DestroyDevice != nullptr) vk.DestroyDevice(handle, nullptr);
}

// Learns what the card offers to an instance that was made for `instance_version`.
void Device::survey(uint32_t instance_version) {
  vk.GetPhysicalDeviceProperties(physical, &properties);
  if (properties.apiVersion < VK_API_VERSION_1_2) {
    throw Error(LAMINA_INCOMPATIBLE, properties.deviceName, " lacks Vulkan 1.2; update its driver");
  }
  const auto extensions = list_of<VkExtensionProperties>([&](uint32_t* count, auto* out) {
    require(vk.EnumerateDeviceExtensionProperties(physical, nullptr, count, out),
            "vkEnumerateDeviceExtensionProperties");
  });
  const auto offers = [&](std::string_view name) {
    return std::any_of(extensions.begin(), extensions.end(),
                       [&](const auto& extension) { return extension.extensionName == name; });
  };
  VkPhysicalDeviceVulkan12Features offered{VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_2_FEATURES};
  VkPhysicalDeviceFeatures2 all_features{VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_FEATURES_2, &offered};
  vk.GetPhysicalDeviceFeatures2(physical, &all_features);
  features = {.device_address = offered.bufferDeviceAddress != 0,
              .host_import = offers(VK_EXT_EXTERNAL_MEMORY_HOST_EXTENSION_NAME),
              .memory_fd = offers(VK_KHR_EXTERNAL_MEMORY_FD_EXTENSION_NAME),
              .budget = offers(VK_EXT_MEMORY_BUDGET_EXTENSION_NAME)};

  VkPhysicalDeviceExternalMemoryHostPropertiesEXT import{
      VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_EXTERNAL_MEMORY_HOST_PROPERTIES_EXT, nullptr, 1};
  VkPhysicalDeviceMaintenance4Properties buffers{
      VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_MAINTENANCE_4_PROPERTIES, nullptr, UINT64_MAX};
  VkPhysicalDeviceProperties2 all{VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_PROPERTIES_2, &identity};
  if (features.host_import) extend(all, import);
  if (std::min(instance_version, properties.apiVersion) >= VK_API_VERSION_1_3 ||
      offers(VK_KHR_MAINTENANCE_4_EXTENSION_NAME)) {
    extend(all, buffers);
  }
  vk.GetPhysicalDeviceProperties2(physical, &all);
  host_import_alignment = import.minImportedHostPointerAlignment;
  largest_buffer = std::min(identity.maxMemoryAllocationSize, buffers.maxBufferSize);

  VkPhysicalDeviceMemoryProperties2 types{VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_MEMORY_PROPERTIES_2};
  vk.GetPhysicalDeviceMemoryProperties2(physical, &types);
  memory = types.memoryProperties;
}

void Device::create() {
  survey(kOwnInstanceVersion);
  const auto families = families_of(vk, physical);
  for (uint32_t index = 0; index < families.size(); ++index) {
    const uint32_t usable = std::min(compute_queues(families[index]), kMostQueues);
    if (usable <= queue_count) continue;
    queue_family = index;
    queue_count = usable;
  }
  const std::array<float, kMostQueues> priorities{};
  const VkDeviceQueueCreateInfo queues{.sType = VK_STRUCTURE_TYPE_DEVICE_QUEUE_CREATE_INFO,
                                       .queueFamilyIndex = queue_family,
                                       .queueCount = queue_count,
                                       .pQueuePriorities = priorities.data()};
  std::vector<const char*> extensions;
  if (features.host_import) extensions.push_back(VK_EXT_EXTERNAL_MEMORY_HOST_EXTENSION_NAME);
  if (features.memory_fd) extensions.push_back(VK_KHR_EXTERNAL_MEMORY_FD_EXTENSION_NAME);
  if (features.budget) extensions.push_back(VK_EXT_MEMORY_BUDGET_EXTENSION_NAME);
  const VkPhysicalDeviceVulkan12Features wanted{
      .sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_2_FEATURES,
      .timelineSemaphore = VK_TRUE,
      .bufferDeviceAddress = features.device_address ? VK_TRUE : VK_FALSE};
  const VkDeviceCreateInfo info{.sType = VK_STRUCTURE_TYPE_DEVICE_CREATE_INFO,
                                .pNext = &wanted,
                                .queueCreateInfoCount = 1,
                                .pQueueCreateInfos = &queues,
                                .enabledExtensionCount = static_cast<uint32_t>(extensions.size()),
                                .ppEnabledExtensionNames = extensions.data()};
  require(vk.CreateDevice(physical, &info, nullptr, &handle), "vkCreateDevice");
  owned_ = true;
  vk.bind(handle);
}

void Device::adopt(const Options& options) {
  instance = read_handle<VkInstance>(options, "instance");
  physical = read_handle<VkPhysicalDevice>(options, "physical_device");
  handle = read_handle<VkDevice>(options, "logical_device");
  queue_family = static_cast<uint32_t>(options.count("queue_family", 0, UINT16_MAX));
  first_queue = static_cast<uint32_t>(options.count("first_queue", 0, UINT16_MAX));
  queue_count = static_cast<uint32_t>(options.count("queue_count", 1, UINT16_MAX));
  const bool device_address = options.flag("device_address", false);

  vk.bind(library, instance);
  const auto cards = cards_of(vk, instance);
  if (std::find(cards.begin(), cards.end(), physical) == cards.end()) {
    throw Error(LAMINA_INVALID_ARGUMENT, "option 'physical_device' is no device of that instance");
  }
  survey(VK_API_VERSION_1_2);
  const auto families = families_of(vk, physical);
  const uint32_t offered =
      queue_family < families.size() ? compute_queues(families[queue_family]) : 0;
  if (queue_count == 0 || first_queue + queue_count > offered) {
    throw Error(LAMINA_INVALID_ARGUMENT, "queue family ", queue_family, " has ", offered,
                " compute queues, and ", queue_count, " from index ", first_queue,
                " were named; correct queue_family, first_queue or queue_count");
  }
  if (device_address && !features.device_address) {
    throw Error(LAMINA_INVALID_ARGUMENT, properties.deviceName,
                " has no bufferDeviceAddress; leave out option 'device_address'");
  }
  vk.bind(handle);
  features.device_address = device_address;
  features.host_import = features.host_import && vk.GetMemoryHostPointerPropertiesEXT != nullptr;
  features.memory_fd = features.memory_fd && vk.GetMemoryFdKHR != nullptr;
}

VkQueue Device::queue(uint32_t index) const {
  VkQueue found = nullptr;
  vk.GetDeviceQueue(handle, queue_family, first_queue + index, &found);
  return found;
}

Budget Device::budget_locked(uint32_t memory_heap) const {
  const uint64_t total = memory.memoryHeaps[memory_heap].size;
  uint64_t allowed = total;
  uint64_t used = claimed_[memory_heap];
  if (features.budget) {
    VkPhysicalDeviceMemoryBudgetPropertiesEXT now{
        VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_MEMORY_BUDGET_PROPERTIES_EXT};
    VkPhysicalDeviceMemoryProperties2 query{VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_MEMORY_PROPERTIES_2,
                                            &now};
    vk.GetPhysicalDeviceMemoryProperties2(physical, &query);
    allowed = std::min(allowed, now.heapBudget[memory_heap]);
    used = std::max(used, now.heapUsage[memory_heap]);
  }
  return {excess(allowed, used), total};
}

Budget Device::budget(uint32_t memory_heap) {
  const std::lock_guard lock(mutex_);
  return budget_locked(memory_heap);
}

bool Device::claim(uint32_t memory_type, uint64_t bytes) {
  const uint32_t memory_heap = memory.memoryTypes[memory_type].heapIndex;
  const std::lock_guard lock(mutex_);
  if (allocations_ >= properties.limits.maxMemoryAllocationCount) return false;
  if (bytes > budget_locked(memory_heap).free) return false;
  ++allocations_;
  claimed_[memory_heap] += bytes;
  return true;
}

void Device::unclaim(uint32_t memory_type, uint64_t bytes) {
  const std::lock_guard lock(mutex_);
  --allocations_;
  claimed_[memory.memoryTypes[memory_type].heapIndex] -= bytes;
}

}  // namespace lamina::vulkan
