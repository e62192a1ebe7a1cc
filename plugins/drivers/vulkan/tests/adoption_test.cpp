// The driver on a device that the host made.
#include <lamina_test/stall.hpp>

#include "fixture.hpp"

namespace lamina::test {
namespace {

// One device for all tests. It has one queue and no extension.
class Adoption : public testing::Test {
 protected:
  static void SetUpTestSuite() {
    const VkApplicationInfo application{.sType = VK_STRUCTURE_TYPE_APPLICATION_INFO,
                                        .apiVersion = VK_API_VERSION_1_2};
    const VkInstanceCreateInfo instance_info{.sType = VK_STRUCTURE_TYPE_INSTANCE_CREATE_INFO,
                                             .pApplicationInfo = &application};
    ASSERT_EQ(vkCreateInstance(&instance_info, nullptr, &instance), VK_SUCCESS);
    uint32_t count = 1;
    ASSERT_GE(vkEnumeratePhysicalDevices(instance, &count, &physical), VK_SUCCESS);
    const float priority = 1;
    const VkDeviceQueueCreateInfo queues{
        VK_STRUCTURE_TYPE_DEVICE_QUEUE_CREATE_INFO, nullptr, 0, 0, 1, &priority};
    const VkPhysicalDeviceVulkan12Features features{
        .sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_2_FEATURES,
        .timelineSemaphore = VK_TRUE,
        .bufferDeviceAddress = VK_TRUE};
    const VkDeviceCreateInfo info{VK_STRUCTURE_TYPE_DEVICE_CREATE_INFO, &features, 0, 1, &queues};
    ASSERT_EQ(vkCreateDevice(physical, &info, nullptr, &device), VK_SUCCESS);
  }

  // The validation layers report here whatever the driver has left behind or destroyed.
  static void TearDownTestSuite() {
    vkDestroyDevice(device, nullptr);
    vkDestroyInstance(instance, nullptr);
  }

  static Chain adopt(const std::string& rest = "") {
    return Chain::create(spec_of({instance, physical, device}) + rest);
  }

  inline static VkInstance instance = nullptr;
  inline static VkPhysicalDevice physical = nullptr;
  inline static VkDevice device = nullptr;
};

TEST_F(Adoption, UsesTheHostsHandlesAndOnlyWhatItEnabled) {
  const Chain chain = adopt();
  const lamina_vulkan_device_t used = device_of(chain);
  EXPECT_EQ(used.instance, instance);
  EXPECT_EQ(used.physical_device, physical);
  EXPECT_EQ(used.device, device);
  EXPECT_EQ(used.queue_count, 1U);
  for (const lamina_heap_t& heap : chain.heaps()) EXPECT_EQ(heap.import_types, 0U) << heap.name;
  EXPECT_EQ(chain.allocate({.size = 1}).info().device_address, 0U);
  EXPECT_NE(adopt(",device_address=true").allocate({.size = 1}).info().device_address, 0U);
}

TEST_F(Adoption, TheHostsCommandsRunOnAStreamAndOnTheSharedQueue) {
  const Chain chain = adopt("+arena");
  const Buffer source = chain.allocate({.size = 100});
  const Buffer target = chain.allocate({.size = 100});
  const lamina_vulkan_buffer_t from = native_of(chain, source);
  const lamina_vulkan_buffer_t to = native_of(chain, target);

  const VkCommandPoolCreateInfo pool_info{VK_STRUCTURE_TYPE_COMMAND_POOL_CREATE_INFO};
  VkCommandPool pool = nullptr;
  ASSERT_EQ(vkCreateCommandPool(device, &pool_info, nullptr, &pool), VK_SUCCESS);
  const VkCommandBufferAllocateInfo one{VK_STRUCTURE_TYPE_COMMAND_BUFFER_ALLOCATE_INFO, nullptr,
                                        pool, VK_COMMAND_BUFFER_LEVEL_PRIMARY, 1};
  VkCommandBuffer copy = nullptr;
  ASSERT_EQ(vkAllocateCommandBuffers(device, &one, &copy), VK_SUCCESS);
  const VkCommandBufferBeginInfo begin{VK_STRUCTURE_TYPE_COMMAND_BUFFER_BEGIN_INFO};
  vkBeginCommandBuffer(copy, &begin);
  const VkBufferCopy region{from.offset, to.offset, 100};
  vkCmdCopyBuffer(copy, reinterpret_cast<VkBuffer>(from.buffer),
                  reinterpret_cast<VkBuffer>(to.buffer), 1, &region);
  vkEndCommandBuffer(copy);

  const auto vulkan = vulkan_of(chain);
  const Stream stream = chain.create_stream();
  Stall stall(stream.get());
  source.fill(5, stream.get());
  check(vulkan->submit(vulkan.context, copy, stream.get()));

  // Nothing of the stalled stream has reached the queue, so the host can still drain it.
  VkQueue queue = nullptr;
  vkGetDeviceQueue(device, 0, 0, &queue);
  vulkan->lock_queue(vulkan.context, queue);
  EXPECT_EQ(vkQueueWaitIdle(queue), VK_SUCCESS);
  vulkan->unlock_queue(vulkan.context, queue);
  EXPECT_FALSE(stall.expired());

  stall.release();
  stream.synchronize();
  EXPECT_EQ(read_all(target), Bytes(100, 5));
  vkDestroyCommandPool(device, pool, nullptr);
}

TEST_F(Adoption, ABlockThatWasNeverFreedGoesWithTheChain) {
  const Chain chain = adopt();
  chain.allocate_block({.size = 100});
  EXPECT_EQ(chain.statistics().device.live_bytes, 100U);
}

TEST_F(Adoption, BadOptionsNameTheirRemedy) {
  const auto make = [](const char* spec) { return [spec] { Chain::create(spec); }; };
  EXPECT_THAT(make("vulkan:queue_count=2"), fails_with("'instance' is missing"));
  EXPECT_THAT(make("vulkan:instance=mine"), fails_with("as printf's %p does"));
  EXPECT_THAT(make("vulkan:instance=0x0"), fails_with("as printf's %p does"));
  EXPECT_THAT(make("vulkan:device=99"), fails_with("no device 99"));
  for (const char* queues : {",queue_family=99", ",first_queue=999", ",queue_count=0"}) {
    EXPECT_THAT([&] { adopt(queues); }, fails_with("correct queue_family")) << queues;
  }
}

}  // namespace
}  // namespace lamina::test
